// Transfers between global memory and tiles, and between tiles.
include "base.td"

defvar A3Stored = "i8 i16 i32 i64 f16 bf16 f32";
defvar A5Stored = !strconcat(A3Stored, " ", Narrow);
defvar Relu = Pick<"reluPreMode", "relu_pre_mode", "no_relu">;
defvar ToVec = Pick<"accToVecMode", "acc_to_vec_mode">;
defvar Anywhere = "vec mat left right acc bias scaling";

// What an accumulator is multiplied by as it leaves: a value for each column, or one for all.
class Scales<string keyword = "fp", string spaces = "scaling">
    : In<"fp", "*", "Optional", spaces, keyword = keyword>;
class Scale<string keyword> : Scalar<"preQuantScalar", I64, "Optional", keyword>;

// The calls of an op that can convert an accumulator. `at` is the offsets, if it has any.
class Conversions<string isa, string at> {
  list<string> calls = [
    isa # "<%dst, %src, %fp, @accToVecMode!, @reluPreMode>($dst, $src, $fp" # at # ")",
    isa # "_FP<%dst, %src, %fp, @reluPreMode>($dst, $src, $fp" # at # ")",
    isa # "<%dst, %src, @accToVecMode!, @reluPreMode>($dst, $src, $preQuantScalar" # at # ")",
    isa # "<%dst, %src, @reluPreMode>($dst, $src, $preQuantScalar" # at # ")",
    isa # "<%dst, %src, @accToVecMode!, @reluPreMode>($dst, $src" # at # ")",
    isa # "<%dst, %src, @reluPreMode!>($dst, $src" # at # ")",
    isa # "($dst, $src" # at # ")"];
}

let a3Types = A3Stored, a5Types = A5Stored in {
  let pipes = "MTE2", check = "Load" in {
    def TLoadOp : TileOp<"tload", "Copies a window of global memory into a tile's valid region", "Load",
        [ViewIn<"src", "*">, Out<spaces = "vec mat">], [Pick<"layout", "layout">]>;
    def TPrefetchOp : TileOp<"tprefetch", "As tload, to warm the cache", "Load",
        [ViewIn<"src", "*">, Out<spaces = "vec mat">]>;
  }

  def TStoreOp : TileOp<"tstore", "Copies or adds a tile's valid region to global memory", "Store",
      [In<"src", spaces = "vec mat acc">, ViewOut<"dst", "*">, Scales<>, Scale<",">],
      [Pick<"stPhase", "st_phase", "unspecified">, Pick<"atomicType", "atomic_type", "atomic_none">,
       Relu, Pick<"layout", "layout">]> {
    let pipes = "acc>gm:FIX MTE3";
    let check = "Store";
    let calls = [
      "TSTORE_FP<%src, %dst, %fp, @atomicType, @reluPreMode>($dst, $src, $fp)",
      "TSTORE<@stPhase!, %src, %dst, @atomicType, @reluPreMode>($dst, $src, $preQuantScalar)",
      "TSTORE<%src, %dst, @atomicType, @reluPreMode>($dst, $src, $preQuantScalar)",
      "TSTORE<@stPhase!, %src, %dst, @atomicType, @reluPreMode!>($dst, $src)",
      "TSTORE<%src, %dst, @atomicType, @reluPreMode!>($dst, $src)",
      "TSTORE<@stPhase!, %src, %dst, @atomicType>($dst, $src)",
      "TSTORE<%src, %dst, @atomicType!>($dst, $src)",
      "TSTORE($dst, $src)"];
  }

  def TMovOp : TileOp<"tmov",
      "Copies a tile, to another space or layout. With a third in vec, packs MX scales",
      "Move", [In<"src", spaces = Anywhere>, Out<"dst", "*", spaces = Anywhere>,
               Scales<",", "scaling vec">, Scale<",">],
      [ToVec, Relu, Pick<"grpAxis", "mx_group_axis", "axis1">]> {
    let pipes = "mat>left:MTE1 mat>right:MTE1 mat>bias:MTE1 mat>scales:MTE1 mat>scaling:FIX "
                "vec>vec:V vec>mat:MTE3 acc>mat:FIX acc>vec:FIX";
    let check = "Move";
    let calls = Conversions<"TMOV", "">.calls;
  }

  def TExtractOp : TileOp<"textract", "dst[i, j] = src[i + row, j + col]", "Extract",
      [In<"src", spaces = Anywhere>, Scalar<"row", Index>, Scalar<"col", Index>,
       Out<"dst", "*", spaces = Anywhere>, Scales<>, Scale<"">], [ToVec, Relu]> {
    let pipes = "mat>left:MTE1 mat>right:MTE1 vec>vec:V acc>mat:FIX";
    let a5Pipes = pipes # " mat>scaling:MTE1 mat>scales:MTE1 vec>mat:FIX+MTE3 acc>vec:FIX";
    let check = "Move";
    let calls = Conversions<"TEXTRACT", ", $row, $col">.calls;
  }

  def TInsertOp : TileOp<"tinsert", "dst[i + row, j + col] = src[i, j]", "Insert",
      [In<"src", spaces = Anywhere>, Scalar<"row", Index>, Scalar<"col", Index>,
       Update<"dst", "*", Anywhere>, Scales<>, Scale<"pre_quant">],
      [ToVec, Relu, Pick<"tinsertMode", "tinsert_mode">]> {
    let pipes = "vec>vec:V acc>mat:FIX";
    let a5Pipes = pipes # " vec>mat:MTE3 acc>vec:FIX";
    let check = "Move";
    let calls = !listconcat(["TINSERT<@tinsertMode!>($dst, $src, $row, $col)"],
                            Conversions<"TINSERT", ", $row, $col">.calls);
  }
}

def TFillPadOp : TileOp<"tfillpad", "Copies the valid region, and fills the rest of dst with its pad value",
    "FillPad", [In<"src", spaces = "vec mat">, Out<"dst", "*", spaces = "vec mat">],
    [Pick<"padValue", "pad_value">]> {
  let a3Types = A5Numbers;
  let a5Types = !strconcat(A5Numbers, " ", Narrow);
  let pipes = "vec>vec:V mat>mat:MTE1+MTE2";
  let check = "FillPad";
  let calls = ["TFILLPAD<%dst, @padValue!>($dst, $src)", "TFILLPAD($dst, $src)"];
}

let a3Types = A5Numbers, a5Types = !strconcat(A5Numbers, " ", Fp8), check = "Indexed" in {
  def MGatherOp : TileOp<"mgather", "Loads rows or elements of global memory by index", "GlobalGather",
      [ViewIn<"mem">, Slot<"idx", TileOrView, "Read", "i32", spaces_ = "vec">, Out<spaces = "vec mat">,
       Slot<"scratch", View, "Scratch", "", "Optional">],
      [Pick<"coalesce", "coalesce", required = 1>, Pick<"gatherOob", "gather_oob", "undefined">]> {
    let pipes = "MTE2+S";
    let a5Pipes = "vec:V mat:MTE2+S";
    let calls = ["MGATHER<@coalesce, @gatherOob>($dst, $mem, $idx, $scratch)",
                 "MGATHER<@coalesce, @gatherOob>($dst, $mem, $idx)"];
  }
  def MScatterOp : TileOp<"mscatter", "Stores rows or elements to global memory by index", "GlobalScatter",
      [In<"src", layout = "Plain">, In<"idx", "i32">, ViewOut<"mem">],
      [Pick<"coalesce", "coalesce">, Pick<"scatterAtomicOp", "scatter_atomic_op", "none">,
       Pick<"scatterOob", "scatter_oob", "undefined">, Pick<"scatterConflict", "scatter_conflict">]> {
    let pipes = "MTE3+S";
    let a5Pipes = "V";
    let calls = [
      "MSCATTER<@coalesce, @scatterAtomicOp, @scatterOob, @scatterConflict!>($mem, $src, $idx)",
      "MSCATTER<@coalesce, @scatterAtomicOp, @scatterOob>($mem, $src, $idx)"];
  }
}
