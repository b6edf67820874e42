// Reductions and broadcasts, along rows and along columns.
include "base.td"

let a3Types = A3Numbers, a5Types = A5Numbers in {
  class RowReduce<string name, string function_, string summary>
      : TileOp<"trow" # name, summary # " of each row", "RowReduce",
               [In<"src", layout = "Plain">, Tmp, Out<>]> {
    let function = function_;
    let scratch = "Source";
    let check = "Reduce";
  }
  class ColReduce<string name, string function_, string summary, list<Slot> tmp = [],
                  list<Option> options = []>
      : TileOp<"tcol" # name, summary # " of each column", "ColReduce",
               !listconcat([In<"src", layout = "Plain">], tmp, [Out<layout = "Plain">]), options> {
    let function = function_;
    let check = "Reduce";
  }
  class ArgReduce<string axis, string name, string summary>
      : TileOp<"t" # !tolower(axis) # "arg" # name, summary, axis # "ArgReduce",
               [In<"src", layout = "Plain">, Tmp, Out<"dst", "i32">]> {
    let function = name;
    let scratch = "ArgReduce";
    let check = "Reduce";
  }
}
def TRowSumOp : RowReduce<"sum", "add", "The sum">;
def TRowProdOp : RowReduce<"prod", "mul", "The product">;
def TRowMaxOp : RowReduce<"max", "max", "The maximum">;
def TRowMinOp : RowReduce<"min", "min", "The minimum">;
def TColSumOp : ColReduce<"sum", "add", "The sum", [Tmp], [Flag<"isBinary", inside = 1>]> {
  let scratch = "Tree";
  let calls = ["TCOLSUM($dst, $src, $tmp, @isBinary)", "TCOLSUM($dst, $src)"];
}
def TColProdOp : ColReduce<"prod", "mul", "The product">;
def TColMaxOp : ColReduce<"max", "max", "The maximum">;
def TColMinOp : ColReduce<"min", "min", "The minimum">;
def TRowArgMaxOp : ArgReduce<"Row", "max", "The column of each row's maximum">;
def TRowArgMinOp : ArgReduce<"Row", "min", "The column of each row's minimum">;
def TColArgMaxOp : ArgReduce<"Col", "max", "The row of each column's maximum">;
def TColArgMinOp : ArgReduce<"Col", "min", "The row of each column's minimum">;

def THistogramOp : TileOp<"thistogram",
    "Each row's running counts of one byte's values, where the higher bytes equal idx",
    "Histogram", [In<"src", layout = "Plain">, In<"idx", "u8">, Out<"dst", "u32", layout = "Plain">],
    [Int<"byte", "1">]> {
  let a3Types = "";
  let a5Types = "u16 u32";
  let check = "Histogram";
  let calls = ["THISTOGRAM<HistByte::BYTE_@byte>($dst, $src, $idx)"];
}

let function = "copy", a3Types = A5Numbers, check = "Broadcast" in {
  def TRowExpandOp : TileOp<"trowexpand", "x[i, 0] across each row", "RowBroadcast",
                            [In<"src">, Out<layout = "Plain">]>;
  def TColExpandOp : TileOp<"tcolexpand", "x[0, j] down each column", "ColBroadcast",
                            [In<"src", layout = "Plain">, Out<layout = "Plain">]>;
}

multiclass Broadcast<string name, string summary, string a3 = A3Numbers, string a5 = A5Numbers,
                     list<Option> options = []> {
  let function = name, a3Types = a3, a5Types = a5, check = "Broadcast" in {
    def TRowExpand # NAME : TileOp<"trowexpand" # name, !subst("y", "y[i, 0]", summary),
                                   "RowBroadcast", [In<"src0">, In<"src1">, Tmp, Dst], options> {
      let scratch = "Broadcast";
      let calls = !listconcat(
          !if(!empty(options), []<string>, [isaName # "<@precisionType!>" # callArguments]),
          [isaName # callArguments, isaName # "($dst, $src0, $src1)"]);
    }
    def TColExpand # NAME : TileOp<"tcolexpand" # name, !subst("y", "y[0, j]", summary),
        "ColBroadcast", [Like<"src0">, In<"src1", layout = "RowMajor">, Dst], options>;
  }
}
defm AddOp : Broadcast<"add", "x + y">;
defm SubOp : Broadcast<"sub", "x - y">;
defm MulOp : Broadcast<"mul", "x * y">;
defm DivOp : Broadcast<"div", "x / y", Floats, A5Numbers, [Precise<"div">]>;
defm MaxOp : Broadcast<"max", "The greater of x and y">;
defm MinOp : Broadcast<"min", "The lesser of x and y">;
defm ExpDifOp : Broadcast<"expdif", "exp(x - y)", Floats, Floats>;
