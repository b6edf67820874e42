// Ops that generate, pick, place or sort elements within vec.
include "base.td"

def TCiOp : TileOp<"tci", "start, start + 1, ... along the first row, or downwards", "Sequence",
    [Scalar<"start">, Tmp, Out<>], [Flag<"descending">]> {
  let a3Types = "i16 i32";
  let pipes = "tmp:V+S S";
  
  let scratch = "Sequence";
  let calls = ["TCI<%dst, %tmp, ^dst, @descending>($dst, $start, $tmp)",
               "TCI<%dst, ^dst, @descending>($dst, $start)"];
}

def TTriOp : TileOp<"ttri", "1 on and below (or above) a diagonal, and 0 elsewhere", "Triangle",
    [Scalar<"diagonal">, Dst], [Int<"upperOrLower", inside = 1>]> {
  let a3Types = A3Numbers;
  let a5Types = A5Numbers;
  let check = "Triangle";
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

let a3Types = A5Numbers, a5Types = !strconcat(A5Numbers, " ", Fp8) in {
  def TTransOp : TileOp<"ttrans", "The transpose", "Transpose", [In<"src">, Tmp, Out<>]> {
    let scratch = "Transpose";
    let check = "Transpose";
  }
  def TConcatOp : TileOp<"tconcat", "The columns of src0, then those of src1", "Concat",
                         [In<"src0">, In<"src1">, Out<>]> {
    let check = "Concat";
  }
  def TConcatIdxOp : TileOp<"tconcatidx", "As tconcat, with each row's two lengths given in bytes", "Concat",
      [In<"src0">, In<"src1">, In<"src0Idx", Integers>, In<"src1Idx", Integers>, Update<>]> {
    let isaName = "TCONCAT";
    let pipes = "V+S";
  }

  def TGatherOp : TileOp<"tgather", "Picks elements by flat index or by pattern, or finds those that compare true",
      "Gather",
      [In<"src">, Out<"dst", "*">, Out<"cdst", "i32", "Optional">, In<"indices", "i16 i32", "Optional">,
       Tmp, Scalar<"kValue", arity = "Optional">],
      !listconcat(Pattern, [Pick<"cmpMode", "cmp", "eq">, Int<"offset">])> {
    let textOrder = "src indices kValue tmp dst cdst";
    let pipes = "kValue:V+S V";
    let scratch = "Gather";
    let check = "Gather";
    let calls = [
      "TGATHER<%dst, %src, @maskPattern!, GatherAxis::GATHER_@axis>($dst, $src)",
      "TGATHER($dst, $src, $indices, $tmp)",
      "TGATHER<%dst, %src, ^src, %cdst, %tmp, @cmpMode>($dst, $src, $kValue, $cdst, $tmp, @offset)"];
  }
  def TGatherBOp : TileOp<"tgatherb", "Picks blocks of 32 bytes by byte offset", "GatherBytes",
                          [In<"src", "*">, In<"offsets", "i32">, Dst]>;
  def TScatterOp : TileOp<"tscatter", "Places elements by flat index, or spreads them out by pattern", "Scatter",
      [In<"src">, Update<>, In<"indexes", "i16 i32", "Optional">], Pattern> {
    let pipes = "indexes:V+S V";
    let a5Pipes = "V";
    let check = "Scatter";
    let calls = ["TSCATTER($dst, $src, $indexes)",
                 "TSCATTER<@maskPattern, ScatterAxis::SCATTER_@axis>($dst, $src)"];
  }
}

let a3Types = Floats in {
  def TSort32Op : TileOp<"tsort32", "Sorts each 32 values, descending, into pairs of value and index",
                         "Sort", [In<"src">, In<"idx", "i32">, Tmp, Out<>]> {
    let scratch = "Sort";
    let calls = ["TSORT32($dst, $src, $idx, $tmp)", "TSORT32($dst, $src, $idx)"];
  }
  def TMrgSortOp : TileOp<"tmrgsort", "Merges each four runs of blockLen, or two to four whole tiles", "Merge",
      [In<"src0">, In<"src1", arity = "Optional">, In<"src2", arity = "Optional">,
       In<"src3", arity = "Optional">, Scalar<"blockLen", arity = "Optional">, Out<>, Tmp,
       Slot<"executed", AnyVector, "Bind", arity_ = "Optional">], [Flag<"exhausted", inside = 1>]> {
    let scratch = "Merge";
    let check = "Merge";
    let calls = !listconcat(["TMRGSORT($dst, $src0, $blockLen)"], !foreach(more,
        [["src2", "src3"], ["src2"], []<string>],
        "TMRGSORT<%dst, %tmp, %src0, %src1, " # !interleave(!foreach(m, more, "%" # m # ", "), "") #
        "@exhausted>($dst, $executed, $tmp, $src0, $src1" #
        !interleave(!foreach(m, more, ", $" # m), "") # ")"));
  }
}
