// Matrix products on the cube core.
include "base.td"

defvar Sum = Out<"dst", "i32 f32", spaces = "acc">;
defvar Addend = In<"acc", "i32 f32", spaces = "acc">;
defvar Bias = In<"bias", "i32 f32", spaces = "bias">;
defvar Plain = [In<"lhs", spaces = "left">, In<"rhs", "*", spaces = "right">];
defvar Scaled = [In<"lhs", spaces = "left">, In<"lhsScale", "*", spaces = "scaling">,
                 In<"rhs", "*", spaces = "right">, In<"rhsScale", "*", spaces = "scaling">];

class Product<string mnemonic, string summary, list<Slot> inputs, string check_, bit scaled>
    : TileOp<mnemonic, summary, "Matrix", !listconcat(inputs, [Sum]),
             [Pick<"accPhase", "acc_phase", "unspecified">]> {
  let pipes = "M";
  let check = check_;
  let a3Types = !if(scaled, "", "i8 f16 bf16 f32");
  let a5Types = !if(scaled, "e4m3 e5m2 e1m2x2 e2m1x2", !strconcat("i8 f16 bf16 f32 ", Fp8));
}

multiclass Products<string mnemonic, string summary, string check, bit scaled> {
  defvar factors = !if(scaled, Scaled, Plain);
  defvar isa = !toupper(!subst(".", "_", mnemonic));
  let isaName = isa in
  def Op : Product<mnemonic, summary, factors, check, scaled>;
  let isaName = !if(scaled, isa, isa # "_ACC") in
  def AccOp : Product<mnemonic # ".acc", "acc + " # summary, !listconcat([Addend], factors), check, scaled>;
  let isaName = !if(scaled, isa, isa # "_BIAS") in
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
