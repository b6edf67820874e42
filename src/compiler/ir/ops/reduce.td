// Reductions and broadcasts, along rows and along columns.
include "base.td"

let a3Types = A3Signed, a5Types = A5Numbers, check = "Reduce" in {
  class RowReduce<string name, string function_, string summary>
      : TileOp<"trow" # name, summary # " of each row", "RowReduce",
               [In<"src", layout = "Plain">, Tmp, Out<>]> {
    let function = function_;
  }
  class ColReduce<string name, string function_, string summary, list<Slot> tmp = [],
                  list<Option> options = []>
      : TileOp<"tcol" # name, summary # " of each column", "ColReduce",
               !listconcat([In<"src", layout = "Plain">], tmp, [Out<layout = "Plain">]), options> {
    let function = function_;
    let common = [WholeBlocks<A3, "1", "src.cols">];
  }
  class ArgReduce<string axis, string name, string summary>
      : TileOp<"t" # !tolower(axis) # "arg" # name, summary, axis # "ArgReduce",
               [In<"src", layout = "Plain">, Tmp, Out<"dst", "i32">]> {
    let function = name;
  }
}

// Floats are folded into `cols` columns of tmp. Integers end in one block, which the scalar unit reduces.
class Folded<string cols> {
  list<Fact> facts = [
    Scratch<A3, "src", "src.all_rows", "src.all_cols", "src.Is('f16 f32') && src.cols > src.vector",
            "for floats, in rows of over 256 bytes", "src.rows * " # cols>,
    Fails<A3, "src.Is('f16 f32') && src.cols > src.vector && tmp.given && "
              "(tmp.all_rows < src.rows || tmp.all_cols < " # cols # " || tmp.size != src.size)",
          "tmp needs the valid rows of src, and room in each for 256 bytes, or for half of a sum's terms">,
    FlatScratch<A3, "src", "src.block", "src.Is('i16 i32')", "for integers">,
    OnScalarUnit<A3, "src.Is('i16 i32')", "for integers">];
}
defvar NoSums = Lacks<A5, "src", "i8 u16 u32 bf16">;
let facts = !listconcat(Folded<"src.vector * Max(src.cols / (2 * src.vector), 1)">.facts, [NoSums]) in
def TRowSumOp : RowReduce<"sum", "add", "The sum">;
let facts = [FlatScratch<A3, "src", "src.block">, OnScalarUnit<A3>, NoSums] in
def TRowProdOp : RowReduce<"prod", "mul", "The product">;
let facts = !listconcat(Folded<"src.vector">.facts, [Lacks<A5, "src", "u16 u32 bf16">]) in {
  def TRowMaxOp : RowReduce<"max", "max", "The maximum">;
  def TRowMinOp : RowReduce<"min", "min", "The minimum">;
}
def TColSumOp : ColReduce<"sum", "add", "The sum", [Tmp], [Flag<"isBinary", inside = 1>]> {
  let facts = [Scratch<Both, "src", "Max(src.rows / 2, 1)", "src.cols", "op.IsSet('isBinary')", "with isBinary">];
  let calls = ["TCOLSUM($dst, $src, $tmp, @isBinary)", "TCOLSUM($dst, $src)"];
}
let facts = [Lacks<A5, "src", "i8">] in
def TColProdOp : ColReduce<"prod", "mul", "The product">;
def TColMaxOp : ColReduce<"max", "max", "The maximum">;
def TColMinOp : ColReduce<"min", "min", "The minimum">;
// The winner of each vector of a row with its index, and then those indices.
class Vectors { string s = "Units(src.cols, src.vector)"; }
let facts = [
    Scratch<A3, "src", "src.rows", "Align(2 * " # Vectors<>.s # ", src.block) + Align(" # Vectors<>.s # ", src.block)",
            "src.cols > src.vector", "in rows of over 256 bytes">,
    OnScalarUnit<A3, "src.cols > src.vector", "in rows of over 256 bytes">] in {
  def TRowArgMaxOp : ArgReduce<"Row", "max", "The column of each row's maximum">;
  def TRowArgMinOp : ArgReduce<"Row", "min", "The column of each row's minimum">;
}
let a3Types = Floats, facts = [
    FlatScratch<A3, "src", "(src.size == 4 ? 2 : 3) * Min(src.vector, Align(src.cols, src.block))">,
    PassedAs<A3, "tmp", "tmp.given && tmp.element != src.element", "tmp is passed with the elements of src",
             element = "src">,
    Fails<A3, "src.size == 2 && src.rows.most > 2049", "the index passes through f16, so src can have at most 2049 rows">] in {
  def TColArgMaxOp : ArgReduce<"Col", "max", "The row of each column's maximum">;
  def TColArgMinOp : ArgReduce<"Col", "min", "The row of each column's minimum">;
}

def THistogramOp : TileOp<"thistogram",
    "Each row's running counts of one byte's values, where the higher bytes equal idx",
    "Histogram", [In<"src", layout = "Plain">, In<"idx", "u8">, Out<"dst", "u32", layout = "Plain">],
    [Int<"byte", "1">]> {
  let a3Types = "";
  let a5Types = "u16 u32";
  let check = "Histogram";
  let facts = [
    Fails<A5, "dst.pitch != 256 && dst.rows.most > 1", "the rows of dst must be 256 elements apart">,
    Fails<A5, "src.size == 4 && op.Integer('byte') < 3 && (idx.height != 3 - op.Integer('byte') || idx.pitch != src.pitch)",
          "idx must have just one row for each higher byte, and the columns of src">];
  let calls = ["THISTOGRAM<HistByte::BYTE_@byte>($dst, $src, $idx)"];
}

let function = "copy", a3Types = A5Numbers, check = "Broadcast" in {
  def TRowExpandOp : TileOp<"trowexpand", "x[i, 0] across each row", "RowBroadcast",
                            [In<"src">, Out<layout = "Plain">]> {
    let facts = [
      OnScalarUnit<A3, "!(src.size > 1 && src.whole && dst.whole && !src.row_major && dst.pitch == dst.block)",
                   "unless a whole column becomes a whole tile of 32 bytes a row">,
      Overruns<A3, "dst", "dst.rows", "dst.cols", "Align(dst.cols, 2)", "dst.size == 1",
               "elements of 8 bits are written in pairs">,
      Fails<Both, "src.boxed", "src cannot have boxes">,
      PassedAs<A5, "src", "src.fixed_cols && src.cols > 1", "src is passed with one valid column", "own 1">];
  }
  let facts = [WholeBlocks<A3>] in
  def TColExpandOp : TileOp<"tcolexpand", "x[0, j] down each column", "ColBroadcast",
                            [In<"src", layout = "Plain">, Out<layout = "Plain">]>;
}

class IsBlock<string y> {
  string s = !subst("Y", y, "(Y.cols == Y.block && (Y.pitch == Y.block || Y.rows.most <= 1))");
}
class Upright { string s = "(!src0.row_major || !src1.row_major)"; }
// Each element of a column is first spread over a block.
defvar Spread = "Min(Align(dst.rows, 8) * 32, 8192)";
defvar Gapless = "dst.fixed_cols && dst.cols == dst.pitch && dst.height > 1";
defvar RowFacts = [
  FlatScratch<A3, "dst", Spread # " / dst.size", "tmp.given || (src0.row_major && !src1.row_major)",
              "for a col-major column", 1>,
  Borrows<A3, "188416", Spread, "!tmp.given && " # Upright<>.s,
          "without a scratch tile, a col-major column is spread out from byte 188416 of vec on, at 32 bytes a row">,
  Fails<Both, "!" # Upright<>.s # " && dst.rows.most > 0 && !" # IsBlock<"src0">.s # " && !" # IsBlock<"src1">.s,
        "src0 or src1 must be a column with blayout=col_major, or have just 32 bytes in each row, all valid, "
        "which are repeated across dst">,
  Fails<A3, "tmp.given && !src0.row_major && dst.cols == 1", "with tmp and one valid column in dst, src1 must be the column">,
  Fails<A5, "!src0.row_major && dst.cols == 1", "with one valid column in dst, src1 must be the column">,
  Fails<A3, Upright<>.s # " && dst.rows >= 256 && dst.rows % 240 > 232", "dst cannot have 233 to 239 valid rows beyond a multiple of 240">,
  PassedAs<A5, "dst", Gapless # " && dst.pitch < dst.vector && Max(src0.pitch, src1.pitch) > dst.pitch",
           "the valid extents of dst are passed at run time, if constant ones would make it ignore an input's pitch">];

multiclass Broadcast<string name, string summary, string a3 = A3Signed, string a5 = A5Numbers,
                     list<Option> options = []> {
  let function = name, a3Types = a3, a5Types = a5, check = "Broadcast" in {
    def TRowExpand # NAME : TileOp<"trowexpand" # name, !subst("y", "y[i, 0]", summary),
                                   "RowBroadcast", [In<"src0">, In<"src1">, Tmp, Dst], options> {
      let facts = RowFacts;
      let calls = !listconcat(
          !if(!empty(options), []<string>,
              [isaName # "<@precisionType!>" # callArguments, isaName # "<@precisionType!>($dst, $src0, $src1)"]),
          [isaName # callArguments, isaName # "($dst, $src0, $src1)"]);
    }
    def TColExpand # NAME : TileOp<"tcolexpand" # name, !subst("y", "y[0, j]", summary),
        "ColBroadcast", [Like<"src0">, In<"src1", layout = "RowMajor">, Dst], options> {
      let facts = [PassedAs<A3, "dst", Gapless # " && (dst.rows > 255 || Max(dst.pitch, src0.pitch) * dst.size >= 8192)",
          "the valid extents of dst are passed at run time, if constant ones would cut a count or a stride to 8 bits">,
          Apart<Both, "src1", "dst", "dst.rows > 1", "for several rows">];
    }
  }
}
defm AddOp : Broadcast<"add", "x + y">;
defm SubOp : Broadcast<"sub", "x - y">;
defm MulOp : Broadcast<"mul", "x * y">;
defm DivOp : Broadcast<"div", "x / y", Floats, A5Numbers, [Precise<"div">]>;
defm MaxOp : Broadcast<"max", "The greater of x and y">;
defm MinOp : Broadcast<"min", "The lesser of x and y">;
defm ExpDifOp : Broadcast<"expdif", "exp(x - y)", Floats, Floats>;
