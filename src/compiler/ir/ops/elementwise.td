// Ops that apply a scalar function to each element of the destination's valid region.
include "base.td"

class Map<string mnemonic, string summary, string function_, list<Slot> inputs, string a3, string a5,
          list<Option> options = [], bit scratch = 0>
    : TileOp<mnemonic, summary, "Elementwise",
             !listconcat(inputs, !if(scratch, [Tmp], []<Slot>), [Dst]), options> {
  let function = function_;
  let a3Types = a3;
  let a5Types = a5;
  let inPlace = !not(scratch);
}

// The loop for ops of one tile has no case for a few rows that lie too far apart for one instruction.
class SkipsColumns<string src> : Fails<A3,
    !subst("SRC", src, "dst.height <= dst.vector && dst.height > dst.pitch / dst.vector && "
    "!(dst.pitch / dst.vector > 1 && dst.pitch / dst.vector * dst.height < 4) && "
    "(dst.height > 1 || SRC.height > 1) && (SRC.pitch * SRC.size >= 8192 || SRC.height > 255) && "
    "!(dst.fixed_cols && dst.cols == dst.pitch && SRC.fixed_cols && SRC.cols == SRC.pitch) && "
    "dst.cols.most >= dst.vector"),
    "pto-isa skips columns if dst has few rows, and " # src # " has over 255, or rows 8 KiB apart">;
def SameValid : Fails<A3, ValidDiffers<"src", "dst">.s # " && dst.rows > 0 && dst.cols > 0",
                      "nothing is computed unless src has the valid shape of dst">;

class Unary<string mnemonic, string summary, string function, string a3, string a5 = a3,
            list<Option> options = [], bit scratch = 0>
    : Map<mnemonic, summary, function, [Like<"src">], a3, a5, options, scratch> {
  let common = [SkipsColumns<"src">];
}
class Binary<string mnemonic, string summary, string function, string a3 = A3Signed,
             string a5 = A5Numbers, list<Option> options = [], bit scratch = 0>
    : Map<mnemonic, summary, function, [Like<"src0">, Like<"src1">], a3, a5, options, scratch>;
class WithScalar<string mnemonic, string summary, string function, string a3 = A3Signed,
                 string a5 = A5Numbers, list<Option> options = [], bit scratch = 0>
    : Map<mnemonic, summary, function, [Like<"src">, Scalar<>], a3, a5, options, scratch> {
  let common = [SkipsColumns<"src">];
}

// Sums and products have the same bits in either sign.
class AsSigned<string slots> : PassedAs<A3, slots, "dst.Is('u16 u32')",
    "unsigned tiles are passed as signed ones", element = "s">;
class OneType<string slots> : PassedAs<Both, slots,
    TypeDiffers<"src0", "dst">.s # " || " # TypeDiffers<"src1", "dst">.s # " || dst.narrowed",
    "all tiles are passed with one C++ type", "dst dst">;
defvar OnePitch = [SamePitch<Both, "src0", "dst">, SamePitch<Both, "src1", "dst">]<Fact>;
def Pairs : Overruns<A3, "dst", "dst.rows", "dst.cols", "Align(dst.cols, 2)", "dst.size == 1",
                     "elements of 8 bits are written in pairs">;
class Filled<string slots> : PassedAs<A3, slots,
    "dst.In('vec') && If(dst.row_major, dst.fixed_cols && dst.cols < dst.pitch && dst.rows > 1, "
    "dst.fixed_rows && dst.rows < dst.height && dst.cols > 1)",
    "valid extents are passed at run time, since a constant one makes the fill ignore the gaps between rows",
    "dst dst">;
class Twin<string when = Always, string note = ""> {
  list<Fact> facts = [
    Scratch<A3, "dst", "dst.rows", "dst.cols", when, note>,
    PassedAs<A3, "tmp", "tmp.given && (tmp.element != dst.element || " # ValidDiffers<"tmp", "dst">.s # ")",
             "tmp is passed with the valid shape of dst", "dst dst", "dst">];
}

let facts = [Lacks<A5, "dst", "u8 u16 u32">] in {
  def TAbsOp : Unary<"tabs", "|x|", "abs", Floats, "i8 i16 i32 f16 f32">;
  def TReluOp : Unary<"trelu", "max(x, 0)", "relu", "s32 f16 f32", "i32 f16 f32">;
}
let facts = [Lacks<A5, "dst", "i8">] in
def TNegOp : Unary<"tneg", "-x", "neg", A3Signed, A5Numbers>;
def TExpOp : Unary<"texp", "e to the x", "exp", Floats, options = [Precise<"exp">]>;
def TLogOp : Unary<"tlog", "The natural logarithm", "log", Floats, options = [Precise<"log">]>;
def TSqrtOp : Unary<"tsqrt", "The square root", "sqrt", Floats, options = [Precise<"sqrt">]>;
def TNotOp : Unary<"tnot", "Bitwise not", "not", "i16", Integers>;
let facts = [Apart<A3, "src">, SameValid] in
def TRecipOp : Unary<"trecip", "1 / x", "recip", Floats, options = [Precise<"recip">]>;
def TRsqrtOp : Unary<"trsqrt", "1 / sqrt(x)", "rsqrt", Floats, Floats, [Precise<"rsqrt">], 1> {
  let facts = [FlatScratch<A3, "dst", "dst.block", "op.IsSet('precisionType') || tmp.given",
                           "for high precision, which a scratch tile alone also selects">];
  let calls = ["TRSQRT<@precisionType!>($dst, $src, $tmp)", "TRSQRT<@precisionType!>($dst, $src)",
               "TRSQRT($dst, $src, $tmp)", "TRSQRT($dst, $src)"];
}

let facts = [AsSigned<"dst src0 src1">] in {
  def TAddOp : Binary<"tadd", "x + y", "add", A3Numbers>;
  def TSubOp : Binary<"tsub", "x - y", "sub", A3Numbers>;
  def TMulOp : Binary<"tmul", "x * y", "mul", A3Numbers, "i16 i32 f16 bf16 f32">;
}
def TDivOp : Binary<"tdiv", "x / y", "div", Floats, A3Numbers, [Precise<"div">]>;
def TMaxOp : Binary<"tmax", "The greater of x and y", "max">;
def TMinOp : Binary<"tmin", "The lesser of x and y", "min">;
let facts = !listconcat(OnePitch, [OneType<"dst src0 src1">, Pairs]) in {
  def TAndOp : Binary<"tand", "Bitwise and", "and", Integers, Integers>;
  def TOrOp : Binary<"tor", "Bitwise or", "or", Integers, Integers>;
}
let facts = !listconcat(Twin<>.facts, [Apart<A3, "src0 src1 tmp">, Apart<A3, "src0 src1", "tmp">, Pairs]) in
def TXorOp : Binary<"txor", "Bitwise exclusive or", "xor", Integers, Integers, scratch = 1>;
let facts = [OnScalarUnit<A3>] in {
  def TShlOp : Binary<"tshl", "x << y", "shl", Integers, Integers>;
  def TShrOp : Binary<"tshr", "x >> y", "shr", Integers, Integers>;
}
def TRemOp : Binary<"trem", "The remainder, with the sign of y", "rem", "s32 f32", A3Numbers,
                    [Precise<"rem">], 1> {
  // A row of quotients, and after it a mask.
  let facts = [
    Scratch<A3, "dst", "1", "dst.pitch + Max(dst.pitch, 64)",
            used = "dst.pitch + If(dst.Is('f32'), Max(64, Units(dst.cols, 64) * 2), "
                   "Max(dst.cols, Units(dst.pitch, 64) * 2))">,
    PassedAs<A3, "tmp", "tmp.height > 1 || tmp.cols < tmp.pitch || tmp.element != dst.element",
             "tmp is passed as one row", "flat flat", "dst">,
    Apart<A3, "src0 src1 tmp">, Apart<A3, "src0 src1", "tmp">,
    Spoils<A3, "src0 src1", "dst.Is('i32')", "for integers">,
    Apart<A3, "src1", "src0", "dst.Is('i32')", "for integers">];
}
let facts = [Apart<A3, "src0 src1">] in
def TFmodOp : Binary<"tfmod", "The remainder, with the sign of x", "fmod", "f32", A3Numbers,
                     [Precise<"fmod">]>;
def TPreluOp : Binary<"tprelu", "x if it is positive, else x * y", "prelu", Floats, Floats, scratch = 1> {
  let facts = [
    Scratch<A3, "u8", "dst.rows + 1", "Units(dst.cols, 8)">,
    PassedAs<A3, "tmp", "tmp.given && (!tmp.Is('u8') || !tmp.whole)", "tmp is passed as bytes, all valid",
             "all all", "u8">,
    Apart<A3, "src0 tmp">, Apart<A3, "src0 src1", "tmp">];
}
class Powers<string inputs> {
  list<Fact> facts = !listconcat(Twin<"dst.Is('f32')", "for floats">.facts, [
    OnScalarUnit<A3>,
    Apart<A3, inputs # " tmp", "dst", "dst.Is('f32')", "for floats">,
    Apart<A3, inputs, "tmp", "dst.Is('f32')", "for floats">,
    Fails<A5, "dst.Is('bf16') && !op.IsSet('precisionType')", "bf16 needs high_precision">,
    Fails<A5, "dst.Is('f16 bf16') && (dst.rows - 1) * dst.pitch + dst.cols > 65536",
          "dst can span at most 65536 elements">]);
}
let check = "Power", facts = Powers<"src0 src1">.facts in
def TPowOp : Binary<"tpow", "x to the y", "pow", "i8 i16 i32 f32", A5Numbers, [Precise<"pow">], 1>;
let calls = ["TADD($dst, $src0, $src1); VECTOR_BARRIER; TRELU($dst, $dst)"] in
def TAddReluOp : Binary<"taddrelu", "max(x + y, 0)", "addrelu", "s16 f16 f32", "">;

let facts = [AsSigned<"dst src">, SameValid] in
def TAddSOp : WithScalar<"tadds", "x + k", "add", A3Numbers>;
def TSubSOp : WithScalar<"tsubs", "x - k", "sub", A3Numbers> {
  let facts = [AsSigned<"dst src">, SameValid,
    CalledAs<A3, "TADDS($dst, $src, static_cast<int32_t>(-static_cast<int64_t>($scalar)))", "dst.Is('i32')",
             "a 32-bit integer is negated and added, since pto-isa would round it to f32">];
}
let facts = [AsSigned<"dst src">, Lacks<A5, "dst", "i8">] in
def TMulSOp : WithScalar<"tmuls", "x * k", "mul", A3Numbers>;
def TMaxSOp : WithScalar<"tmaxs", "The greater of x and k", "max">;
def TMinSOp : WithScalar<"tmins", "The lesser of x and k", "min">;
def TShlSOp : WithScalar<"tshls", "x << k", "shl", "i16 i32", Integers>;
def TShrSOp : WithScalar<"tshrs", "x >> k", "shr", "i16 i32", Integers>;
def TLReluOp : WithScalar<"tlrelu", "x if it is positive, else x * k", "prelu", Floats, Floats>;
def TXorSOp : WithScalar<"txors", "Bitwise exclusive or with k", "xor", Integers, Integers, scratch = 1> {
  let facts = [Scratch<A3, "dst", "dst.rows", "dst.cols">, Filled<"dst src">,
               PassedAs<A3, "tmp", Always, "tmp is passed with the valid shape of dst", "dst dst", "dst">,
               Apart<A3, "src tmp">, Apart<A3, "src", "tmp">, Pairs];
}
def TRemSOp : WithScalar<"trems", "The remainder, with the sign of k", "rem", "s32 f32", A3Numbers, scratch = 1> {
  let common = [];
  let facts = [
    FlatScratch<A3, "dst", "dst.cols">,
    PassedAs<A3, "tmp", "tmp.given && (tmp.cols < dst.cols || tmp.element != dst.element)",
             "tmp is passed as one row", "flat flat", "dst">,
    Apart<A3, "src tmp">, Apart<A3, "src", "tmp">, Spoils<A3, "src", "dst.Is('i32')", "for integers">];
}
let check = "Power", facts = Powers<"src">.facts in
def TPowSOp : WithScalar<"tpows", "x to the k", "pow", "i8 i16 i32 f32", A5Numbers, [Precise<"pow">], 1>;
let common = [Apart<A3, "src">, Filled<"dst src">, Pairs] in {
  def TAndSOp : WithScalar<"tands", "Bitwise and with k", "and", Integers, Integers>;
  def TOrSOp : WithScalar<"tors", "Bitwise or with k", "or", Integers, Integers>;
}
let common = [Apart<A3, "src">] in
def TFmodSOp : WithScalar<"tfmods", "The remainder, with the sign of x", "fmod", "f32", A3Numbers>;

class Either<string name> : Slot<name, TileOrNumber, "Read", "", "One", "vec", "RowMajor", 1>;
def TDivSOp : Map<"tdivs", "x / k, or k / x", "div", [Either<"src">, Either<"scalar">], A3Signed,
                  A5Numbers, [Precise<"div">]> {
  let check = "OneScalar";
  defvar Whole = "dst.Is('i16 i32')";
  let facts = [
    Apart<A3, "scalar", "dst", "dst.Is('f16 f32')", "for k / x of floats">,
    Apart<A3, "src", "dst", "dst.Is('f16 f32')", "for x / k of floats, which in place becomes a product", 1>,
    OnScalarUnit<A3, Whole, "for integers">,
    Events<A5, "V>S", Whole, "for integers">, Touches<A5, "src scalar dst", "V>S", Whole, "for integers">,
    Fails<A3, "src.In('vec') && dst.rows > 0 && dst.cols > 0 && " # ValidDiffers<"src", "dst">.s,
          "nothing is computed unless src has the valid shape of dst">,
    Fails<A3, "scalar.In('vec') && dst.rows > 0 && dst.cols > 0 && " # ValidDiffers<"scalar", "dst">.s,
          "nothing is computed unless scalar has the valid shape of dst">,
    SkipsColumns<"src">, SkipsColumns<"scalar">, Lacks<A5, "dst", "i8 bf16", "src.In('vec')">];
}

// The device library has no such instructions, so each is two.
class Ternary<string mnemonic, string summary, string function, Slot middle, string first>
    : Map<mnemonic, summary, function, [Like<"src0">, middle, Like<"src2">], A3Signed, A5Numbers> {
  let calls = [first # "($dst, $src0, $src1); VECTOR_BARRIER; TADD($dst, $dst, $src2)"];
  let inPlace = 0;
  let check = "LastIsApart";
}
def TAddCOp : Ternary<"taddc", "x + y + z", "addadd", Like<"src1">, "TADD">;
def TSubCOp : Ternary<"tsubc", "x - y + z", "subadd", Like<"src1">, "TSUB">;
let common = [SkipsColumns<"src0">] in {
  def TAddSCOp : Ternary<"taddsc", "x + k + z", "addadd", Scalar<"src1">, "TADDS">;
  let facts = [Fails<A3, "dst.Is('i32') && (src1.number > 1 << 24 || src1.number < -(1 << 24))",
                     "src1 is rounded to f32, so it must be within 2^24">] in
  def TSubSCOp : Ternary<"tsubsc", "x - k + z", "subadd", Scalar<"src1">, "TSUBS">;
}

def TAxpyOp : TileOp<"taxpy", "dst + x * k", "Elementwise",
    [In<"src", Floats, layout = "RowMajor", sameValid = 1>, Scalar<>, Update<layout = "RowMajor">]> {
  let function = "muladd";
  let a3Types = Floats;
  let check = "Axpy";
  let facts = [SkipsColumns<"src">, SameValid];
}
def TExpandSOp : TileOp<"texpands", "k everywhere; in mat, also outside the valid region", "Elementwise",
                        [Scalar<>, Out<spaces = "vec mat">]> {
  let function = "copy";
  let a3Types = "i16 i32 f16 bf16 f32";
  let a5Types = A5Numbers;
  let pipes = "vec:V mat:MTE2";
  let facts = [Filled<"dst">, NoWindow<Both, "dst", "dst.In('mat')">];
}

defvar Unequal = ValidDiffers<"src0", "src1">.s;
class CopiedWhole<string dst, string a, string b> : Overruns<A3, dst, "dst.rows", "dst.cols",
    !subst("DST", dst, "If(" # a # ".pitch == DST.pitch || " # b # ".pitch == DST.pitch, DST.pitch, "
                       "Align(dst.cols, DST.block))"),
    Unequal, "if the inputs differ in valid shape, whole rows are copied to " # dst>;
let check = "Partial", common = [
    Fails<Both, ValidDiffers<"src0", "dst">.s # " && " # ValidDiffers<"src1", "dst">.s #
                " && dst.rows > 0 && dst.cols > 0",
          "src0 or src1 must have the valid shape of dst">,
    Apart<A3, "src0", "dst", ValidDiffers<"src0", "dst">.s, "if it is the smaller input">,
    Apart<A3, "src1", "dst", ValidDiffers<"src1", "dst">.s, "if it is the smaller input">,
    CopiedWhole<"dst", "src0", "src1">] in {
  class Partial<string name>
      : TileOp<"tpart" # name, "The " # name # " where both inputs are valid, else the one that is",
               "Partial", [In<"src0">, In<"src1">, Out<>]> {
    let function = name;
    let a3Types = A3Signed;
    let a5Types = A5Numbers;
    defvar Rows = "(src0.row_major && src1.row_major && dst.row_major)";
    let facts = [Fails<A3, "!" # Rows, "src0, src1 and dst must be row-major">,
                 Fails<A5, "!" # Rows # " && !(src0.whole && !" # TypeDiffers<"src0", "dst">.s # " && !" #
                           TypeDiffers<"src1", "dst">.s # ")",
                       "src0, src1 and dst must be row-major, or of one type and all valid">];
  }
  class PartialArg<string name>
      : TileOp<"tpartarg" # name, "As tpart" # name # ", and the index that goes with the winner, or with src0",
               "Partial",
               [In<"src0", layout = "RowMajor">, In<"src1", layout = "RowMajor">,
                In<"src0Idx", "i16 i32", layout = "RowMajor">, In<"src1Idx", "i16 i32", layout = "RowMajor">,
                Dst, Out<"dstIdx", "i16 i32", layout = "RowMajor">]> {
    let function = name;
    let a3Types = Floats;
    let calls = [isaName # "($dst, $src0, $src1, $dstIdx, $src0Idx, $src1Idx)"];
    let facts = [
      Fails<Both, "dst.size > dstIdx.size", "for f32, dstIdx must have 32 bits">,
      Fails<A3, "dst.size < dstIdx.size && Min(src0.cols, src1.cols).most > 64",
            "for f16 with 32-bit indices, src0 and src1 can share at most 64 valid columns">,
      Apart<A3, "src0Idx src1Idx", "dstIdx", Unequal, "if the inputs differ in valid shape">,
      CopiedWhole<"dstIdx", "src0Idx", "src1Idx">];
  }
}
def TPartAddOp : Partial<"add">;
def TPartMulOp : Partial<"mul">;
def TPartMaxOp : Partial<"max">;
def TPartMinOp : Partial<"min">;
def TPartArgMaxOp : PartialArg<"max">;
def TPartArgMinOp : PartialArg<"min">;

defvar MaskBytes = "Units(Units(src0.cols, 8), dst.size)";
class Compare<string mnemonic, string summary, Slot second, string a3>
    : TileOp<mnemonic, summary # ", into a mask of one bit for each element", "Compare",
             [In<"src0", layout = "RowMajor">, second, Out<"dst", Integers, layout = "RowMajor">],
             [Pick<"cmpMode", "cmp", "eq", inside = 1>]> {
  let a3Types = a3;
  let a5Types = A5Numbers;
  let check = "Mask";
  let calls = [isaName # "($dst, $src0, $src1, @cmpMode)"];
  let common = [
    Fails<A3, "src0.Is('i32') && !op.Is('cmpMode', 'eq ne')", "integers can be compared only with eq and ne">,
    Overruns<A3, "dst", "src0.rows", MaskBytes,
             "If(op.Is('cmpMode', 'ne'), dst.pitch, Align(src0.cols, src0.vector) / 8 / dst.size)", Always,
             "dst gets the bits of whole vectors, and with ne all of each row is inverted">,
    Overruns<A5, "dst", "src0.rows", MaskBytes,
             "Align(Units(src0.cols, 8), src0.size == 1 ? 32 : 16) / dst.size", Always,
             "each row of dst is written up to a multiple of 16 bytes, or 32 for 8-bit elements">];
}
let facts = [SamePitch<A5, "src1", "src0", "src0.size == 4 && src0.rows.most > 1">] in
def TCmpOp : Compare<"tcmp", "Compares x with y", In<"src1", layout = "RowMajor">, "s32 f16 f32">;
def TCmpSOp : Compare<"tcmps", "Compares x with k", Scalar<"src1">, "i16 s32 f16 f32"> {
  let facts = [
    Fails<A3, "src0.Is('i16') && !(op.Is('cmpMode', 'eq ne') && src1.number.least >= 1 && src1.number.most <= 31744)",
          "16-bit integers are compared as f16, so only with eq and ne, and a constant from 1 to 31744">,
    PassedAs<A3, "dst", "!dst.Is('u8') && !src0.Is('i32')", "dst is passed as bytes", element = "u8">];
}

let a3Types = "i16 i32 f16 bf16 f32", a5Types = A5Numbers, check = "Mask" in {
  defvar Mask = In<"mask", "*", layout = "RowMajor">;
  def TSelOp : TileOp<"tsel", "x where the mask's bit is set, else y", "Select",
                      [Mask, Like<"src0">, Like<"src1">, Tmp, Dst]> {
    let facts = !listconcat(OnePitch, [
      Scratch<A3, "s32", "1", "16", used = "4">, OneType<"dst src0 src1">,
      PassedAs<A5, "mask", "mask.size > 1", "the mask is passed as bytes", element = "u8">,
      Fails<A5, "dst.size == 1 && dst.cols.most > 256", "with 8-bit elements, dst can have at most 256 valid columns">]);
  }
  def TSelSOp : TileOp<"tsels", "x where the mask's bit is set, else k", "Select",
                       [Mask, Like<"src0">, Tmp, Scalar<"src1">, Dst]> {
    let facts = [Scratch<A3, "dst", "1", "dst.block", used = "16 / dst.size">, Touches<A3, "tmp", "S>V">,
                 Events<A3, "S>V">, Apart<A3, "mask src0 dst", "tmp">, Lacks<A5, "dst", "bf16">];
  }
}
