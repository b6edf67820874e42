// Ops that generate, pick, place or sort elements within vec.
include "base.td"

def TCiOp : TileOp<"tci", "start, start + 1, ... along the first row, or downwards", "Sequence",
    [Scalar<"start">, Tmp, Out<>], [Flag<"descending">]> {
  let a3Types = "i16 i32";
  let pipes = "S";
  let a5Pipes = "tmp:V S";
  let facts = [
    CalledAs<A3, "TCI<%dst, ^dst, @descending>($dst, $start)", "tmp.given",
             "tmp is not passed: that form counts down wrongly, and leaves the vector mask changed">,
    Guarded<A5, "dst", "tmp.given">,
    PassedAs<Both, "dst", "dst.row_major && dst.height > 1", "dst is passed as its first row", "1 own">];
  let calls = ["TCI<%dst, %tmp, ^dst, @descending>($dst, $start, $tmp)",
               "TCI<%dst, ^dst, @descending>($dst, $start)"];
}

def TTriOp : TileOp<"ttri", "1 on and below (or above) a diagonal, and 0 elsewhere", "Triangle",
    [Scalar<"diagonal">, Dst], [Int<"upperOrLower", inside = 1>]> {
  let a3Types = A3Numbers;
  let a5Types = A5Numbers;
  let check = "Triangle";
  let facts = [Overruns<A5, "dst", "dst.rows", "dst.cols",
      "Min(dst.rows + diagonal.number - op.Integer('upperOrLower'), Align(dst.cols, dst.vector))", Always,
      "where the diagonal leaves the valid columns of dst, a row is written up to it, within its last 256 bytes">];
  let calls = ["TTRI<%dst, @upperOrLower>($dst, $diagonal)"];
}

def TRandomOp : TileOp<"trandom", "Random bits from a key and a counter (Philox)", "Random",
    !listconcat(!foreach(n, ["key0", "key1", "counter0", "counter1", "counter2", "counter3"],
                         !cast<Slot>(Scalar<n>)), [Dst]), [Int<"rounds", "10", inside = 1>]> {
  let a3Types = "";
  let a5Types = "i32";
  let check = "Random";
  let calls = ["Random<@rounds>($dst, $key0, $key1, $counter0, $counter1, $counter2, $counter3)"];
}

defvar Pattern = [Pick<"maskPattern", "mask_pattern", inside = 1>, Text<"axis", "row">];

class Rows<string name> : In<name, layout = "Plain">;
class NarrowIndex<string cols> : Fails<A5,
    "dst.size < 4 && ((dst.rows - 1) * dst.pitch + " # cols # ").most > (dst.size == 1 ? 256 : 65536)",
    "src1 is placed by indices as wide as its elements, so dst can span 256 of 8 bits, or 65536 of 16">;

let a3Types = A5Numbers, a5Types = !strconcat(A5Numbers, " ", Fp8) in {
  def TTransOp : TileOp<"ttrans", "The transpose", "Transpose",
                        [In<"src", layout = "Plain">, Tmp, Out<layout = "Plain">]> {
    let check = "Transpose";
    defvar Boxes = "dst.pitch % 16 == 0";
    defvar Else = "if the columns of dst are no multiple of 16";
    let facts = [
      Scratch<A3, "src", "src.all_cols", "Align(src.all_rows, 32)", Boxes, "if the columns of dst are a multiple of 16",
              "Align(src.cols, src.block) * Align(src.rows, src.size == 1 ? 32 : 16)">,
      Apart<A3, "src", "tmp", Boxes>, WholeBlocks<A3, "src.cols", "src.rows", Boxes>,
      OnScalarUnit<A3, "!(" # Boxes # ")", Else>, Apart<A3, "src", "dst", "!(" # Boxes # ")", Else>,
      Apart<A5, "src">, Guarded<A5, "src">,
      Fails<A5, "src.size <= 2 && If(src.height < src.pitch, dst.pitch * dst.height, src.pitch * src.height) > 65536",
            "with elements of 8 or 16 bits, src and dst can span at most 65536">];
  }
  def TConcatOp : TileOp<"tconcat", "The columns of src0, then those of src1", "Concat",
                         [Rows<"src0">, Rows<"src1">, Out<layout = "Plain">]> {
    let check = "Concat";
    defvar Ragged = "src0.cols % src0.block != 0";
    defvar When = "if src0 does not end at a multiple of 32 bytes";
    let facts = [Events<A3, "V>S MTE2>S", Ragged, When>, Touches<A3, "src1 dst", "V>S", Ragged, When>,
                 WholeBlocks<A3, "dst.rows", "(src0.cols + src1.cols)", "!(" # Ragged # ")">,
                 Apart<Both, "src1">, NarrowIndex<"src0.cols + src1.cols">, Lacks<A5, "dst", Fp8>];
  }
  def TConcatIdxOp : TileOp<"tconcatidx",
      "As tconcat, with each row's two lengths given, each times the bytes of an index", "Concat",
      [Rows<"src0">, Rows<"src1">, In<"src0Idx", Integers>, In<"src1Idx", Integers>, Update<layout = "Plain">]> {
    let isaName = "TCONCAT";
    let facts = [Events<A3, "V>S S>V MTE2>S S>MTE3">, Touches<Both, "src0Idx src1Idx", "S>V">,
                 Fails<Both, "src0Idx.element != src1Idx.element", "src0Idx and src1Idx must have one element type">,
                 Apart<Both, "src1">, NarrowIndex<"dst.cols">, Lacks<A5, "dst", Fp8>];
  }

  def TGatherOp : TileOp<"tgather", "Picks elements by flat index or by pattern",
      "Gather",
      [Rows<"src">, Out<"dst", "*", layout = "Plain">, Out<"cdst", "i32", "Optional">,
       In<"indices", "i16 i32", "Optional", layout = "Plain">, Tmp, Scalar<"kValue", arity = "Optional">],
      !listconcat(Pattern, [Pick<"cmpMode", "cmp", "eq">, Int<"offset">])> {
    let textOrder = "src indices kValue tmp dst cdst";
    let check = "Gather";
    defvar Across = "op.IsSet('maskPattern') && op.Is('axis', 'row')";
    defvar Picked = "(src.cols / (op.Is('maskPattern', 'P1111') ? 1 : op.Is('maskPattern', 'P0101 P1010') ? 2 : 4))";
    let facts = [
      Scratch<A3, "indices", "dst.rows", "Max(dst.pitch, indices.pitch)", "indices.given && src.size == 2",
              "for 16-bit elements by index", "(dst.rows - 1) * dst.pitch + dst.cols">,
      PassedAs<A3, "tmp", "indices.given && tmp.given && tmp.element != indices.element",
               "tmp is passed with the elements of indices", element = "indices">,
      Fails<Both, "kValue.given",
            "the search for a value is not supported: pto-isa's works beyond tmp, and rounds floats; use tcmps">,
      Apart<Both, "src", "dst", "indices.given", "by index">,
      Fails<A5, "indices.given && src.size != 2 && indices.size != Max(src.size, 2)",
            "indices must have 32 bits if the elements of src have, and 16 if those have 8">,
      Fails<Both, "op.IsSet('maskPattern') && op.Is('axis', 'col') && !op.Is('maskPattern', 'P1111')",
            "pto-isa picks as many rows as src has, beyond both tiles; use textract or tmov on windows">,
      Fails<Both, Across # " && dst.rows > 1 && dst.pitch != If(dst.rows == src.rows, " # Picked # ", dst.cols)",
            "what a pattern picks from src is packed without gaps, so it must fill the rows of dst">,
      Fails<Both, Across # " && src.rows * " # Picked # " > dst.all_rows * dst.all_cols",
            "dst must hold all that the pattern picks from src">];
    let calls = [
      "TGATHER<%dst, %src, @maskPattern!, GatherAxis::GATHER_@axis>($dst, $src)",
      "TGATHER($dst, $src, $indices, $tmp)"];
  }
  def TGatherBOp : TileOp<"tgatherb", "Picks blocks of 32 bytes by byte offset", "GatherBytes",
                          [In<"src", "*">, In<"offsets", "i32", layout = "Plain">, Dst]> {
    let facts = [
      Apart<Both, "src">, WholeBlocks<A5>, Guarded<A5, "dst">,
      Overruns<A3, "dst", "dst.rows", "dst.cols", "Align(dst.cols, dst.vector)", Always,
               "each row of dst is written up to a multiple of 256 bytes">,
      Fails<A3, "dst.cols % dst.vector != 0 && dst.rows > 1 && (offsets.pitch != 8 || dst.pitch < dst.vector)",
            "the valid bytes in a row of dst must be a multiple of 256, unless it has room for 256 and offsets has 8 columns">];
  }
  def TScatterOp : TileOp<"tscatter", "Clears dst, and places elements by flat index or spreads them out by pattern",
      "Scatter",
      [Rows<"src">, Update<layout = "Plain">, In<"indexes", "i16 i32", "Optional", layout = "Plain">], Pattern> {
    let check = "Scatter";
    defvar Moves = "!op.Is('maskPattern', 'P1111')";
    defvar Down = "op.IsSet('maskPattern') && op.Is('axis', 'col') && " # Moves;
    let facts = [
      OnScalarUnit<A3, Moves>, Apart<Both, "src indexes", "dst", Moves>, NoWindow<Both, "dst", Moves>,
      Lacks<A5, "dst", Fp8, Moves>,
      Fails<A3, Down # " && dst.size == 1", "rows of 8-bit elements cannot be spread out">,
      Fails<Both, Down # " && (dst.rows - 1) * dst.pitch >= 65536", "the rows of dst must start within 65536 elements">];
    let calls = ["TSCATTER($dst, $src, $indexes)",
                 "TSCATTER<@maskPattern, ScatterAxis::SCATTER_@axis>($dst, $src)"];
  }
}

let a3Types = Floats in {
  def TSort32Op : TileOp<"tsort32", "Sorts each 32 values, descending, into pairs of value and index",
                         "Sort", [Rows<"src">, In<"idx", "i32", layout = "Plain">, Tmp, Out<layout = "Plain">]> {
    let facts = [
      Scratch<Both, "src", "1", "Align(src.all_cols, 32)", "src.cols % 32 != 0",
              "unless the valid columns are a constant multiple of 32",
              "If(src.cols * src.size > 8160, 32, Align(src.cols, 32))">,
      PassedAs<Both, "idx", "!idx.Is('u32')", "idx is passed as unsigned", element = "u32">,
      Overruns<Both, "dst", "src.rows", "src.cols * 8 / src.size", "Align(src.cols, 32) * 8 / src.size", Always,
               "the last group of a row writes 32 pairs to dst">,
      Fails<Both, "src.rows != dst.rows", "src and dst must have as many valid rows">, Apart<Both, "src idx">];
    let calls = ["TSORT32($dst, $src, $idx, $tmp)", "TSORT32($dst, $src, $idx)"];
  }
  def TMrgSortOp : TileOp<"tmrgsort", "Merges each four runs of blockLen, or two to four whole tiles", "Merge",
      [Rows<"src0">, In<"src1", arity = "Optional">, In<"src2", arity = "Optional">,
       In<"src3", arity = "Optional">, Scalar<"blockLen", arity = "Optional">, Out<layout = "Plain">, Tmp,
       Slot<"executed", AnyVector, "Bind", arity_ = "Optional">], [Flag<"exhausted", inside = 1>]> {
    defvar Sum = "(src0.cols + src1.cols + src2.cols + src3.cols)";
    let facts = [
      Scratch<Both, "dst", "1", "Max(src0.all_cols + src1.all_cols + src2.all_cols + src3.all_cols, dst.all_cols)",
              "src1.given", "for several tiles", Sum>,
      Events<Both, "V>S", "op.IsSet('exhausted')", "with exhausted">,
      WholeBlocks<Both, when = "src1.given">, Apart<Both, "src0", "dst", "blockLen.given", "with blockLen">,
      Fails<Both, "blockLen.given && ((src0.cols > 0 && src0.cols < 4 * blockLen.number) || src0.cols >= 256 * 4 * blockLen.number)",
            "src0 must have 1 to 255 times four runs of blockLen">];
    let check = "Merge";
    let calls = !listconcat(["TMRGSORT($dst, $src0, $blockLen)"], !foreach(more,
        [["src2", "src3"], ["src2"], []<string>],
        "TMRGSORT<%dst, %tmp, %src0, %src1, " # !interleave(!foreach(m, more, "%" # m # ", "), "") #
        "@exhausted>($dst, $executed, $tmp, $src0, $src1" #
        !interleave(!foreach(m, more, ", $" # m), "") # ")"));
  }
}
