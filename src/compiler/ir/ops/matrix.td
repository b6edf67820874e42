// Matrix products on the cube core.
include "base.td"

defvar Sum = Out<"dst", "s32 f32", spaces = "acc">;
defvar Addend = In<"acc", "s32 f32", spaces = "acc">;
defvar Bias = In<"bias", "s32 f32", spaces = "bias">;
defvar Plain = [In<"lhs", spaces = "left">, In<"rhs", "*", spaces = "right">];
defvar Scaled = [In<"lhs", spaces = "left">, In<"lhsScale", "*", spaces = "scaling">,
                 In<"rhs", "*", spaces = "right">, In<"rhsScale", "*", spaces = "scaling">];

class Product<string mnemonic, string summary, list<Slot> inputs, string check_, bit scaled>
    : TileOp<mnemonic, summary, "Matrix", !listconcat(inputs, [Sum]),
             [Pick<"accPhase", "acc_phase", "unspecified">]> {
  let pipes = "M";
  let check = check_;
  let a3Types = !if(scaled, "", "s8 f16 bf16 f32");
  let a5Types = !if(scaled, "e4m3 e5m2 e1m2x2 e2m1x2", !strconcat("s8 f16 bf16 f32 ", Fp8));
}

// The cube is told M, K and N, and takes the strides between boxes to follow from them. A move lays
// a tile out by all of its extents, unless it is compact. A greater M or N only fills padding.
class FewRows { string s = "(Align(lhs.rows, 16) != Align(lhs.all_rows, 16))"; }
defvar Strides = [
  Fails<Both, "lhs.height < 16", "lhs must have at least 16 rows; tgemv is for one">,
  Fact<"Compact", A3, "!lhs.compact && lhs.all_rows > 16 && Align(lhs.cols, lhs.block) != lhs.pitch && lhs.cols > 0",
       "lhs needs compact=normal if it has over 16 rows, and a column of boxes that is not valid", "lhs">,
  PassedAs<Both, "lhs", "!dst.compact && " # FewRows<>.s, "if a row of boxes is not valid, M is all the rows of lhs",
           "all own">,
  Fails<A5, "lhs.compact != dst.compact && " # FewRows<>.s # " && lhs.cols > lhs.block",
        "if a row of boxes is not valid, both or neither of lhs and dst must have compact=normal">,
  Fails<Both, "dst.narrowed && !dst.compact && rhs.cols > 16", "dst cannot be a window of fewer rows than its source">];
defvar Wide = PassedAs<Both, "rhs", "!rhs.compact && Align(rhs.cols, 16) != rhs.all_cols && rhs.all_rows > rhs.block",
                       "if a column of boxes is not valid, N is all the columns of rhs", "own all">;
defvar ScalesBeside = [Tied<A5, "lhsScale", "lhs", "16">, Tied<A5, "rhsScale", "rhs", "16">,
    Fails<A5, "lhs.Is('e1m2x2 e2m1x2') && lhsScale.all_cols != rhs.all_rows / 16",
          "the extents of FP4 count pairs, so lhsScale must have a column for each 16 rows of rhs">]<Fact>;

multiclass Products<string mnemonic, string summary, string check, bit scaled> {
  defvar factors = !if(scaled, Scaled, Plain);
  defvar isa = !toupper(!subst(".", "_", mnemonic));
  defvar shared = !listconcat([Wide]<Fact>, !if(scaled, ScalesBeside, []<Fact>), !cond(
      !eq(check, "Matmul"): Strides, scaled: []<Fact>,
      true: [Fails<Both, "lhs.cols != rhs.rows", "K is taken from rhs, so its valid rows must be the valid columns of lhs">]<Fact>));
  let isaName = isa, common = shared in
  def Op : Product<mnemonic, summary, factors, check, scaled>;
  let isaName = !if(scaled, isa, isa # "_ACC"), common = shared, facts = [Tied<Both, "acc", "dst">] in
  def AccOp : Product<mnemonic # ".acc", "acc + " # summary, !listconcat([Addend], factors), check, scaled>;
  let isaName = !if(scaled, isa, isa # "_BIAS"), common = shared in
  def BiasOp : Product<mnemonic # ".bias", "bias + " # summary, !listconcat(factors, [Bias]), check, scaled>;
}
defm TMatmul : Products<"tmatmul", "lhs × rhs", "Matmul", 0>;
defm TGemv : Products<"tgemv", "lhs × rhs, for one row", "Gemv", 0>;
defm TMatmulMx : Products<"tmatmul.mx", "lhs × rhs, with a scale for each 32 of K", "Matmul", 1>;
defm TGemvMx : Products<"tgemv.mx", "lhs × rhs, for one row, with a scale for each 32 of K", "Gemv", 1>;

def TGetScaleAddrOp : TileOp<"tget_scale_addr", "Points dst at the scales that belong to src", "Bind",
    [Slot<"src", Tile, "Value">, Slot<"dst", Tile, "Bind", spaces_ = "scaling">]> {
  let a3Types = "";
  let a5Types = "*";
  let pipes = "S";
  let calls = ["TGET_SCALE_ADDR($dst, $src)"];
}
