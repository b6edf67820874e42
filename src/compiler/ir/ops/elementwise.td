// Ops that apply a scalar function to each element of the destination's valid region.
include "base.td"

class Map<string mnemonic, string summary, string function_, list<Slot> inputs, string a3, string a5,
          list<Option> options = [], string scratch_ = "">
    : TileOp<mnemonic, summary, "Elementwise",
             !listconcat(inputs, !if(!empty(scratch_), []<Slot>, [Tmp]), [Dst]), options> {
  let function = function_;
  let a3Types = a3;
  let a5Types = a5;
  let scratch = scratch_;
  let inPlace = !empty(scratch_);
}
class Unary<string mnemonic, string summary, string function, string a3, string a5 = a3,
            list<Option> options = [], string scratch = "">
    : Map<mnemonic, summary, function, [Like<"src">], a3, a5, options, scratch>;
class Binary<string mnemonic, string summary, string function, string a3 = A3Numbers,
             string a5 = A5Numbers, list<Option> options = [], string scratch = "">
    : Map<mnemonic, summary, function, [Like<"src0">, Like<"src1">], a3, a5, options, scratch>;
class WithScalar<string mnemonic, string summary, string function, string a3 = A3Numbers,
                 string a5 = A5Numbers, list<Option> options = [], string scratch = "">
    : Map<mnemonic, summary, function, [Like<"src">, Scalar<>], a3, a5, options, scratch>;

def TAbsOp : Unary<"tabs", "|x|", "abs", Floats, "i8 i16 i32 f16 f32">;
def TNegOp : Unary<"tneg", "-x", "neg", A3Numbers, A5Numbers>;
def TExpOp : Unary<"texp", "e to the x", "exp", Floats, options = [Precise<"exp">]>;
def TLogOp : Unary<"tlog", "The natural logarithm", "log", Floats, options = [Precise<"log">]>;
def TSqrtOp : Unary<"tsqrt", "The square root", "sqrt", Floats, options = [Precise<"sqrt">]>;
def TReluOp : Unary<"trelu", "max(x, 0)", "relu", "i32 f16 f32">;
def TNotOp : Unary<"tnot", "Bitwise not", "not", "i16", Integers>;
let inPlace = 0 in
def TRecipOp : Unary<"trecip", "1 / x", "recip", Floats, options = [Precise<"recip">]>;
def TRsqrtOp : Unary<"trsqrt", "1 / sqrt(x)", "rsqrt", Floats, Floats, [Precise<"rsqrt">], "Precise"> {
  let calls = ["TRSQRT<@precisionType!>($dst, $src, $tmp)", "TRSQRT($dst, $src, $tmp)",
               "TRSQRT($dst, $src)"];
}

def TAddOp : Binary<"tadd", "x + y", "add">;
def TSubOp : Binary<"tsub", "x - y", "sub">;
def TMulOp : Binary<"tmul", "x * y", "mul", a5 = "i16 i32 f16 bf16 f32">;
def TDivOp : Binary<"tdiv", "x / y", "div", Floats, A3Numbers, [Precise<"div">]>;
def TMaxOp : Binary<"tmax", "The greater of x and y", "max">;
def TMinOp : Binary<"tmin", "The lesser of x and y", "min">;
def TAndOp : Binary<"tand", "Bitwise and", "and", Integers, Integers>;
def TOrOp : Binary<"tor", "Bitwise or", "or", Integers, Integers>;
def TXorOp : Binary<"txor", "Bitwise exclusive or", "xor", Integers, Integers, scratch = "Twin">;
def TShlOp : Binary<"tshl", "x << y", "shl", Integers, Integers>;
def TShrOp : Binary<"tshr", "x >> y", "shr", Integers, Integers>;
def TRemOp : Binary<"trem", "The remainder, with the sign of y", "rem", "i32 f32", A3Numbers,
                    [Precise<"rem">], "Remainder">;
let inPlace = 0 in
def TFmodOp : Binary<"tfmod", "The remainder, with the sign of x", "fmod", A3Numbers, A3Numbers,
                     [Precise<"fmod">]>;
def TPreluOp : Binary<"tprelu", "x if it is positive, else x * y", "prelu", Floats, Floats,
                      scratch = "Mask">;
let check = "Power" in
def TPowOp : Binary<"tpow", "x to the y", "pow", "i8 i16 i32 f32", A5Numbers, [Precise<"pow">], "Power">;
let calls = ["TADD($dst, $src0, $src1); VECTOR_BARRIER; TRELU($dst, $dst)"] in
def TAddReluOp : Binary<"taddrelu", "max(x + y, 0)", "addrelu", "i16 f16 f32", "">;

def TAddSOp : WithScalar<"tadds", "x + k", "add">;
def TSubSOp : WithScalar<"tsubs", "x - k", "sub">;
def TMulSOp : WithScalar<"tmuls", "x * k", "mul">;
def TMaxSOp : WithScalar<"tmaxs", "The greater of x and k", "max">;
def TMinSOp : WithScalar<"tmins", "The lesser of x and k", "min">;
def TShlSOp : WithScalar<"tshls", "x << k", "shl", "i16 i32", Integers>;
def TShrSOp : WithScalar<"tshrs", "x >> k", "shr", "i16 i32", Integers>;
def TLReluOp : WithScalar<"tlrelu", "x if it is positive, else x * k", "prelu", Floats, Floats>;
def TXorSOp : WithScalar<"txors", "Bitwise exclusive or with k", "xor", Integers, Integers,
                         scratch = "Twin">;
def TRemSOp : WithScalar<"trems", "The remainder, with the sign of k", "rem", "i32 f32", A3Numbers,
                         scratch = "Remainder">;
let check = "Power" in
def TPowSOp : WithScalar<"tpows", "x to the k", "pow", "i8 i16 i32 f32", A5Numbers,
                         [Precise<"pow">], "Power">;
let inPlace = 0 in {
  def TAndSOp : WithScalar<"tands", "Bitwise and with k", "and", Integers, Integers>;
  def TOrSOp : WithScalar<"tors", "Bitwise or with k", "or", Integers, Integers>;
  def TFmodSOp : WithScalar<"tfmods", "The remainder, with the sign of x", "fmod", A3Numbers, A3Numbers>;
}
class Either<string name> : Slot<name, TileOrNumber, "Read", "", "One", "vec", "RowMajor", 1>;
let check = "OneScalar" in
def TDivSOp : Map<"tdivs", "x / k, or k / x", "div", [Either<"src">, Either<"scalar">], A3Numbers,
                  A5Numbers, [Precise<"div">]>;

// The device library has no such instructions, so each is two.
class Ternary<string mnemonic, string summary, string function, Slot middle, string first>
    : Map<mnemonic, summary, function, [Like<"src0">, middle, Like<"src2">], A3Numbers, A5Numbers> {
  let calls = [first # "($dst, $src0, $src1); VECTOR_BARRIER; TADD($dst, $dst, $src2)"];
  let inPlace = 0;
  let check = "LastIsApart";
}
def TAddCOp : Ternary<"taddc", "x + y + z", "addadd", Like<"src1">, "TADD">;
def TSubCOp : Ternary<"tsubc", "x - y + z", "subadd", Like<"src1">, "TSUB">;
def TAddSCOp : Ternary<"taddsc", "x + k + z", "addadd", Scalar<"src1">, "TADDS">;
def TSubSCOp : Ternary<"tsubsc", "x - k + z", "subadd", Scalar<"src1">, "TSUBS">;

def TAxpyOp : TileOp<"taxpy", "dst + x * k", "Elementwise",
    [In<"src", "f16 bf16 f32", layout = "RowMajor", sameValid = 1>, Scalar<>, Update<layout = "RowMajor">]> {
  let function = "muladd";
  let a3Types = Floats;
  let a5Types = "f16 bf16 f32";
  let check = "Axpy";
}
def TExpandSOp : TileOp<"texpands", "k everywhere", "Elementwise", [Scalar<>, Out<spaces = "vec mat">]> {
  let function = "copy";
  let a3Types = "i16 i32 f16 bf16 f32";
  let a5Types = A5Numbers;
  let pipes = "vec:V mat:MTE2";
}

let a3Types = A3Numbers, a5Types = A5Numbers, check = "Partial" in {
  class Partial<string name>
      : TileOp<"tpart" # name, "The " # name # " where both inputs are valid, else the one that is",
               "Partial", [In<"src0">, In<"src1">, Out<>]> {
    let function = name;
  }
  class PartialArg<string name>
      : TileOp<"tpartarg" # name, "As tpart" # name # ", and the index that goes with the winner", "Partial",
               [In<"src0">, In<"src1">, In<"src0Idx", "i16 i32">, In<"src1Idx", "i16 i32">, Out<>,
                Out<"dstIdx", "i16 i32">]> {
    let function = name;
    let calls = [isaName # "($dst, $src0, $src1, $dstIdx, $src0Idx, $src1Idx)"];
  }
}
def TPartAddOp : Partial<"add">;
def TPartMulOp : Partial<"mul">;
def TPartMaxOp : Partial<"max">;
def TPartMinOp : Partial<"min">;
def TPartArgMaxOp : PartialArg<"max">;
def TPartArgMinOp : PartialArg<"min">;

class Compare<string mnemonic, string summary, Slot second, string a3>
    : TileOp<mnemonic, summary # ", into a mask of one bit for each element", "Compare",
             [In<"src0">, second, Out<"dst", Integers>], [Pick<"cmpMode", "cmp", "eq", inside = 1>]> {
  let a3Types = a3;
  let a5Types = A5Numbers;
  let check = "Mask";
  let calls = [isaName # "($dst, $src0, $src1, @cmpMode)"];
}
def TCmpOp : Compare<"tcmp", "Compares x with y", In<"src1">, "i32 f16 f32">;
def TCmpSOp : Compare<"tcmps", "Compares x with k", Scalar<"src1">, A3Numbers>;

let a3Types = "i16 i32 f16 bf16 f32", a5Types = A5Numbers, scratch = "Select", check = "Mask" in {
  def TSelOp : TileOp<"tsel", "x where the mask's bit is set, else y", "Select",
                      [In<"mask", "*">, Like<"src0">, Like<"src1">, Tmp, Dst]>;
  def TSelSOp : TileOp<"tsels", "x where the mask's bit is set, else k", "Select",
                       [In<"mask", "*">, Like<"src0">, Tmp, Scalar<"src1">, Dst]>;
}
