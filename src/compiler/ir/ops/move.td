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

// A tile without boxes moves in runs: its rows, or if it is col-major its columns. Their length is
// the tile's and their number the window's, and the stride within one is not looked at.
class Runs<string tile, string view> {
  defvar Moves = "!T.boxed && !V.boxed && T.rows > 0 && T.cols > 0 && ";
  list<string> when = !foreach(w, [
      Moves # "If(T.row_major, T.cols > 1 && V.cols > 1 && V.step != 1, T.rows > 1 && V.rows > 1 && V.pitch != 1)",
      Moves # "V.rows * V.cols == T.rows * T.cols && V.cols != T.cols && If(T.row_major, V.rows, V.cols) > 1",
      Moves # "If(T.row_major, V.rows > 1 && V.cols != T.cols, V.cols > 1 && V.layers == 1 && V.rows != T.rows)",
      Moves # "If(T.row_major, V.rows / V.layers, V.cols) > 4095",
      Moves # "T.In('mat') && T.row_major && T.rows > 1 && (T.cols % T.block != 0 || V.pitch % T.block != 0)"],
      !subst("T.", tile # ".", !subst("V.", view # ".", w)));
  list<Fact> facts = [
    Fails<Both, when[0], view # " must have a stride of 1 along the rows of " # tile # ", or along its columns if it is col-major">,
    Fails<Both, when[1], "a transfer does not reshape, so " # view # " must have the valid columns of " # tile>,
    Fails<A3, when[2], "with several rows, " # view # " must be as wide as the valid part of " # tile>,
    Fails<A3, when[3], view # " can have at most 4095 rows">,
    Fails<A3, when[4], "in mat, the rows of " # tile # " and the stride of " # view # " must be multiples of 32 bytes">];
}

class Scaled { string s = "(fp.In('scaling') || preQuantScalar.given)"; }
def ScalesAligned : Fails<Both, "fp.In('scaling') && fp.address % 128 != 0", "fp must lie at a multiple of 128 bytes">;
defvar FromAcc = [
  ScalesAligned,
  Fails<A3, "src.In('acc') && (!dst.nz || !(" # Scaled<>.s # " ? dst.Is(src.Is('f32') ? 's8' : 'i8 f16') : src.Is('f32') && dst.size == 2))",
        "from src in acc, dst must be col_major with row_major boxes; f32 becomes f16, bf16 or scaled s8, and i32 scaled i8 or f16">,
  Fails<A5, "src.In('acc') && (" # Scaled<>.s # " ? dst.Is('f32 i16 e5m2') || (dst.Is('e4m3') && !fp.given) : src.Is('i32') && !dst.Is('i32'))",
        "from src in acc, dst cannot be a scaled f32, i16 or e5m2, nor e4m3 by one scale, and i32 needs a scale to change its type">,
  Fails<A5, "op.Is('accToVecMode', 'dual_mode_split_m dual_mode_split_n') && (src.element != dst.element || (!dst.row_major && !dst.boxed))",
        "what is split between the vector cores keeps its type, and dst cannot be col-major">];
defvar InVec = "src.In('vec') && dst.In('vec') && !fp.given";
defvar ToMat = "src.In('vec') && dst.In('mat')";
class Alike { string s = "((src.plain && dst.plain) || (src.nz && dst.nz))"; }
def NoLayoutChange : Fails<A5, ToMat # " && !" # Alike<>.s,
    "the way from vec to mat changes no layout, so src must have that of dst; tmov within vec makes boxes">;
class OneRunToMat<string boxes> : Fails<A5,
    ToMat # " && If(src.plain, dst.rows > 1 && (src.cols != src.pitch || dst.cols != dst.pitch), "
            "dst.cols > dst.block && " # boxes # ")",
    "from vec to mat, all columns of a plain src and dst must be valid, and boxes must lie as far apart in both">;
class Fp4AsBytes<string slots, string valid = "own own", string when = Always> : PassedAs<A5, slots,
    "src.In('vec') && src.Is('e1m2x2 e2m1x2') && " # when, "from vec, pairs of FP4 are passed as bytes", valid, "s8">;
class Offsets<string part> {
  string single = !subst("PART", part, "(PART.fixed_rows && PART.fixed_cols && PART.rows == 1 && PART.cols == 1)");
  list<Fact> facts = [
    OnScalarUnit<Both, InVec # " && " # single, "for one element within vec">,
    Fails<Both, InVec # " && !" # Alike<>.s, "within vec, src and dst must both be row-major, or both have the boxes of mat">,
    Fails<A3, InVec # " && !" # single # " && (col.number % src.block != 0 || (src.nz && row.number % 16 != 0))",
          "within vec, col must come to a multiple of 32 bytes, and with boxes row must be a multiple of 16">,
    Lacks<A5, "src", "u8 i16 u32 i64", "src.In('vec')">, NoLayoutChange, Fp4AsBytes<"src dst">];
}

let a3Types = A3Stored, a5Types = A5Stored in {
  let pipes = "MTE2", check = "Load" in {
    def TLoadOp : TileOp<"tload",
        "Copies a window of global memory into a tile's valid region, padding to 32 bytes", "Load",
        [ViewIn<"src", "*">, Out<spaces = "vec mat">], [Pick<"layout", "layout">]> {
      defvar Boxing = "dst.In('mat') && dst.boxed && !src.boxed && dst.rows > 0 && dst.cols > 0";
      let common = Runs<"dst", "src">.facts;
      let facts = [
        Fails<A3, Boxing # " && If(dst.nz, src.pitch, src.step) > 65535 && If(dst.nz, src.rows, src.cols) > 1",
              "into boxes, the rows of src can be at most 65535 elements apart">,
        Fails<A3, Boxing # " && src.layers == 1 && (src.rows > dst.all_rows || src.cols > dst.all_cols)",
              "into boxes, all of src is moved, so dst must have room for it">,
        Fails<A5, Boxing # " && src.layers == 1 && If(dst.nz, src.rows > dst.all_rows, src.cols > dst.all_cols)",
              "into boxes, all rows of src are moved, or for col_major boxes all columns, so dst must have room for them">,
        Fails<A5, Boxing # " && src.layers == 1 && src.rows > 0 && src.cols > 0 && If(dst.nz, src.cols < dst.cols, src.rows < dst.rows)",
              "into boxes, all valid columns of dst are read, or for col_major boxes all valid rows, so src must have them">,
        WholeBlocks<A5, when = "dst.In('mat') && dst.plain && dst.pad == Pad::kNull">];
    }
    def TPrefetchOp : TileOp<"tprefetch", "Loads a window, only to warm the cache", "Load",
        [ViewIn<"src", "*">, Out<>]> {
      let facts = [Spoils<Both, "dst">, NoWindow<Both, "dst">];
    }
  }

  def TStoreOp : TileOp<"tstore", "Copies or adds a tile's valid region to global memory", "Store",
      [In<"src", spaces = "vec mat acc">, ViewOut<"dst", "*">, Scales<>, Scale<",">],
      [Pick<"stPhase", "st_phase", "unspecified">, Pick<"atomicType", "atomic_type", "atomic_none">,
       Relu, Pick<"layout", "layout">]> {
    let pipes = "acc>gm:FIX MTE3";
    let check = "Store";
    let common = Runs<"src", "dst">.facts;
    let facts = [
      ScalesAligned,
      Fails<Both, "src.In('acc') && !dst.boxed && (dst.layers > 1 || (dst.cols > 1 && dst.step != 1))",
            "from acc, dst must be one row-major matrix">,
      Fails<Both, "src.In('acc') && src.Is('i32') && !dst.Is('i32') && !" # Scaled<>.s,
            "src needs a scale to become the type of dst">,
      Fails<A3, Scaled<>.s # " && !dst.Is(src.Is('f32') ? 'i8' : 'i8 f16')",
            "with a scale, dst must have 8-bit integers, or f16 if src has integers">,
      Fails<Both, "op.IsSet('atomicType') && !dst.Is('s8 s16 s32 f16 bf16 f32')",
            "to be added to, dst must have floats or signed integers of up to 32 bits">,
      Fails<Both, "fp.given && op.IsSet('stPhase')", "stPhase cannot go with fp">];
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
    let common = FromAcc;
    defvar Boxing = "(src.plain && (dst.nz || dst.zn))";
    defvar Twins = "(src.row_major == dst.row_major && src.nz == dst.nz && src.zn == dst.zn && "
                   "(dst.pitch == 1 || (dst.cols == dst.pitch && dst.rows == dst.height)))";
    defvar Common = "Min(src.cols, dst.cols)";
    let facts = [
      Fails<A3, InVec # " && !(src.plain && dst.plain) && !" # Twins,
            "within vec no layout is changed, so src and dst must be row-major, or alike and all valid, or columns">,
      Fails<A5, InVec # " && !(src.plain && dst.plain) && !" # Boxing # " && !" # Twins,
            "within vec, src must be row-major, and dst row-major or in boxes; or they are alike and all valid, or columns">,
      Overruns<A3, "dst", "Min(src.rows, dst.rows)", Common,
               "If(dst.fixed_cols && dst.cols == dst.pitch, dst.cols, Align(" # Common # ", dst.block))",
               InVec # " && dst.plain", "within vec, each row of dst is written up to a multiple of 32 bytes">,
      Fp4AsBytes<"dst", "all own", "dst.nz">, Fp4AsBytes<"src dst">,
      PassedAs<A5, "dst", InVec # " && src.plain && dst.nz && !dst.narrowed && dst.height % 16 == 0 && Align(dst.rows, 16) != dst.height",
               "to be given boxes, dst is passed with all its rows valid, from which their stride is taken", "all own">,
      Fails<A5, InVec # " && src.plain && dst.nz && dst.cols > dst.block && (dst.spare_rows > 0 || dst.height % 16 != 0) && "
                "Align(dst.rows, 16) + dst.spare_rows != dst.height",
            "to be given boxes, dst must have a multiple of 16 rows, or with compact=row_plus_one one more than its valid rows rounded up to that">,
      Fails<A5, InVec # " && src.plain && dst.zn && dst.cols != src.pitch",
            "to be given col_major boxes, dst must have as many valid columns as src has columns">,
      PassedAs<A5, "dst", ToMat # " && dst.nz && Align(dst.rows, 16) != dst.height",
               "from vec to boxes in mat, all rows are moved, since they go in one run", "all own">,
      NoLayoutChange, OneRunToMat<"(dst.narrowed || src.height < dst.height)">, NoWindow<Both, "src", "src.In('acc')">,
      NoWindow<Both, "dst", "src.In('acc') && dst.nz">,
      Fact<"Overruns", A5, "fp.In('vec') && op.Is('grpAxis', 'axis1') && src.rows % 16 != 0",
           "where it packs MX scales along axis1, it clears the rows of src up to a multiple of 16", "src">,
      Spoils<A5, "fp", "fp.In('vec') && op.Is('grpAxis', 'axis1')", "where it packs MX scales along axis1">,
      Fails<Both, "dst.In('bias') && (dst.height != 1 || dst.pitch * dst.size % 64 != 0 || dst.Is('f16 bf16') || "
                  "src.Is('i32') != dst.Is('i32'))",
            "in bias, dst must be one row of a multiple of 64 bytes: i32 from i32, or f32 from the floats of src">];
    let calls = Conversions<"TMOV", "">.calls;
  }

  def TExtractOp : TileOp<"textract", "dst[i, j] = src[i + row, j + col]", "Extract",
      [In<"src", spaces = Anywhere>, Scalar<"row", Index>, Scalar<"col", Index>,
       Out<"dst", "*", spaces = Anywhere>, Scales<>, Scale<"">], [ToVec, Relu]> {
    let pipes = "mat>left:MTE1 mat>right:MTE1 vec>vec:V acc>mat:FIX";
    let a5Pipes = pipes # " mat>scales:MTE1 vec>mat:MTE3 acc>vec:FIX";
    let common = !listconcat(FromAcc, Offsets<"dst">.facts);
    let facts = [
      Touches<A5, "src dst", "FIX", ToMat, "from vec to mat">,
      OneRunToMat<"Align(dst.rows, 16) != dst.height">,
      Fails<Both, "dst.In('left right') && src.height > 1 && "
                  "(row.number % If(dst.In('left'), 16, dst.block) != 0 || col.number % If(dst.In('left'), dst.block, 16) != 0)",
            "into left or right, row and col must be at the corner of a box of dst">,
      Fails<A3, "((dst.In('left') && src.zn) || (dst.In('right') && src.nz)) && "
                "(row.number % Max(dst.block, 16) != 0 || col.number % Max(dst.block, 16) != 0)",
            "to transpose boxes, row and col must be multiples of 16, or of 32 for 8-bit elements">,
      Fails<A5, "op.Is('accToVecMode', 'dual_mode_split_m dual_mode_split_n') && "
                "(row.number != 0 || col.number != 0 || src.rows * src.cols != 2 * dst.rows * dst.cols)",
            "all that is valid of src is split between the vector cores, so row and col must be 0, and dst a half">,
      Fails<Both, "dst.In('scaling') && (row.number % (dst.row_major ? 16 : 2) != 0 || col.number % (dst.row_major ? 2 : 16) != 0)",
            "for MX scales, row and col must be at the corner of a box of dst">,
      NoWindow<Both, "dst", "dst.In('left right')">, Lacks<Both, "src", "u8 i16 i32 i64", "dst.In('left right')">,
      Fails<Both, "fp.given && col.number % 16 != 0", "the scales are read from fp[col] on, so col must be a multiple of 16">,
      Fails<A5, "src.In('acc') && (dst.In('mat') ? !dst.nz : !dst.plain)",
            "from acc, dst must be row-major in vec, and col_major with row_major boxes in mat">,
      WholeBlocks<A5, when = "src.In('acc') && dst.In('vec')">,
      CalledAs<A5, "TEXTRACT<%dst, %src, AccToVecMode::SingleModeVec0, @reluPreMode>($dst, $src, $row, $col)",
               "dst.In('vec') && op.IsSet('reluPreMode') && !op.IsSet('accToVecMode') && !" # Scaled<>.s,
               "to vec it is told which core, without which pto-isa drops the ReLU">];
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
    let common = !listconcat(FromAcc, Offsets<"src">.facts);
    let facts = [
      Fails<A5, ToMat # " && src.plain && src.rows > 1 && src.cols % src.block != 0",
            "from vec to mat, the valid rows of a plain src must be multiples of 32 bytes">,
      Fails<Both, "src.In('acc') && dst.nz && (row.number + src.height > dst.all_rows || col.number % dst.block != 0)",
            "from acc into boxes, all rows of src are written, valid or not: they must fit in dst from row on, and col must be at a box">,
      NoWindow<Both, "src", "src.In('acc')">];
    let calls = !listconcat(["TINSERT<@tinsertMode!>($dst, $src, $row, $col)"],
                            Conversions<"TINSERT", ", $row, $col">.calls);
  }
}

def TFillPadOp : TileOp<"tfillpad", "Copies the valid region, and fills the rest of dst's valid rows with its pad value",
    "FillPad", [In<"src", spaces = "vec mat">, Out<"dst", "*", spaces = "vec mat">],
    [Pick<"padValue", "pad_value">]> {
  let a3Types = A5Numbers;
  let a5Types = !strconcat(A5Numbers, " ", Narrow);
  let pipes = "vec>vec:V mat>mat:MTE2";
  defvar Bytes = "dst.In('vec') && dst.size == 1";
  let facts = [
    Touches<Both, "dst", "MTE1", "dst.In('mat')", "in mat">, Tied<Both, "src", "dst", "1", "dst.In('mat')", "in mat">,
    Events<A3, "V>S", Bytes, "for 8-bit elements">, Touches<A3, "dst", "V>S", Bytes, "for 8-bit elements">,
    PassedAs<A3, "src", "dst.In('vec') && src.pad == dst.pad",
             "src is passed without a pad value, or pto-isa would take its last block to be padded already">,
    Fails<Both, "dst.In('vec') && (!src.plain || !dst.plain || dst.rows < src.rows)",
          "in vec, src and dst must be row-major, and dst must have no fewer valid rows">,
    Fails<Both, "dst.In('mat') && (!dst.nz || dst.pad != Pad::kZero)",
          "in mat, dst must be col_major with row_major boxes, and padded with zero">,
    NoWindow<Both, "dst">, Lacks<A5, "dst", "e1m2x2 e2m1x2", "dst.In('vec')">];
  let check = "FillPad";
  let calls = ["TFILLPAD<%dst, @padValue!>($dst, $src)", "TFILLPAD($dst, $src)"];
}

// The scalar unit and A5's threads reach global memory through a cache that transfers pass by.
defvar Refresh = "dcci(static_cast<__gm__ void*>(nullptr), cache_line_t::ENTIRE_DATA_CACHE); ";
defvar Drain = "pipe_barrier(PIPE_ALL); ";
class CachedScatter<string on, string more, string when> : CalledAs<on,
    !strconcat(Drain, Refresh, "MSCATTER<@coalesce, @scatterAtomicOp, @scatterOob", more, ">($mem, $src, $idx); ",
               Drain, Refresh, "dsb(DSB_DDR)"), when,
    !if(!eq(on, A3), "for elements, ", "") # "the pipes are drained and the data cache is written back, before and after">;
class CachedGather<string on, string first, string more, string when, string note> : CalledAs<on,
    !strconcat(first, Refresh, "MGATHER<@coalesce, @gatherOob>($dst, $mem, $idx", more, ")"), when, note>;

class Indexed<string tile> {
  defvar Rows = "(op.Is('coalesce', 'row') || (!op.Has('coalesce') && " # ValidDiffers<"idx", tile>.s # "))";
  string rows = Rows;
  string single = !subst("TILE", tile, "(TILE.fixed_rows && TILE.fixed_cols && TILE.rows == 1 && TILE.cols == 1 && !") # Rows # ")";
  list<Fact> facts = [
    // Threads need a cache of 32 KiB, beside the 8 that the runtime keeps.
    Fact<"Limits", A5, tile # ".In('vec') && !" # single,
         "it runs as threads, which leave a kernel 216 KiB of vec, and only 128 KiB unless its launch gives dynUBufSize",
         cols = "128 * 1024", bound = "216 * 1024">,
    OnScalarUnit<A5, tile # ".In('vec') && " # single, "for one element">,
    Fails<Both, "(mem.cols > 1 && mem.step != 1) || !mem.even || (!" # Rows # " && mem.rows > 1 && mem.pitch != mem.cols)",
          "mem cannot have gaps, except evenly between rows that are indexed whole">,
    Fails<Both, Rows # " && mem.cols < " # tile # ".cols", "mem must have all the valid columns of " # tile>,
    Fails<A5, Rows # " && " # tile # ".In('vec') && " # tile # ".cols > 0 && mem.rows > 1 && (mem.pitch != " # tile # ".cols || mem.layers > 1)",
          "the rows of mem are taken to lie as far apart as " # tile # " has valid columns">,
    Fails<A3, "idx.In('vec') && (!idx.plain || (" # Rows # " && idx.rows > 1))",
          "idx must be row-major, and for whole rows one row">,
    Fails<A5, Rows # " && idx.In('vec') && idx.row_major && idx.rows > 1", "for whole rows, idx must be one row, or a col-major column">];
}

let a3Types = A5Numbers, a5Types = !strconcat(A5Numbers, " ", Fp8), check = "Indexed" in {
  def MGatherOp : TileOp<"mgather", "Loads rows or elements of global memory by index", "GlobalGather",
      [ViewIn<"mem">, Slot<"idx", TileOrView, "Read", "i32", spaces_ = "vec">, Out<spaces = "vec mat">,
       Slot<"scratch", View, "Scratch", "", "Optional">],
      [Pick<"coalesce", "coalesce", required = 1>, Pick<"gatherOob", "gather_oob", "undefined">]> {
    let pipes = "MTE2";
    let a5Pipes = "vec:V mat:MTE2";
    let common = Indexed<"dst">.facts;
    let facts = [
      Events<A3, "V>S MTE3>S S>V S>MTE2 S>MTE3 MTE2>S MTE2>V MTE2>MTE3", "dst.In('vec')", "into vec">,
      Touches<A3, "idx", "S V MTE3", "dst.In('vec') && op.Is('coalesce', 'row')", "for rows into vec">,
      Events<Both, "S>MTE2", "dst.In('mat')", "into mat">, Touches<Both, "idx scratch", "S>MTE2", "dst.In('mat')", "into mat">,
      Touches<Both, "mem", "S", "scratch.given", "for elements into mat">, NoWindow<Both, "dst", "dst.In('mat')">,
      Fails<Both, "scratch.given && scratch.rows * scratch.cols < dst.pitch * dst.height", "scratch must hold all of dst, valid or not">,
      CachedGather<A3, "", "", "dst.In('vec') && op.Is('coalesce', 'elem')", "for elements, the data cache is emptied first">,
      CachedGather<A5, Drain, "", "dst.In('vec')", "into vec, the pipes are drained and the data cache is emptied first">,
      CachedGather<Both, "", "", "dst.In('mat') && !scratch.given", "into mat, the data cache is emptied first">,
      CachedGather<Both, "", ", $scratch", "scratch.given", "into mat, the data cache is emptied first">];
    let calls = ["MGATHER<@coalesce, @gatherOob>($dst, $mem, $idx, $scratch)",
                 "MGATHER<@coalesce, @gatherOob>($dst, $mem, $idx)"];
  }
  def MScatterOp : TileOp<"mscatter", "Stores rows or elements to global memory by index", "GlobalScatter",
      [In<"src", layout = "Plain">, In<"idx", "i32">, ViewOut<"mem">],
      [Pick<"coalesce", "coalesce">, Pick<"scatterAtomicOp", "scatter_atomic_op", "none">,
       Pick<"scatterOob", "scatter_oob", "undefined">, Pick<"scatterConflict", "scatter_conflict">]> {
    let pipes = "MTE3";
    let a5Pipes = "V";
    let common = Indexed<"src">.facts;
    let facts = [
      Events<A3, "V>S MTE2>S MTE3>S S>V S>MTE2 S>MTE3 MTE3>V MTE3>MTE2">,
      Touches<A3, "idx", "S V MTE2", Indexed<"src">.rows, "for rows">,
      Fails<A3, "op.IsSet('scatterAtomicOp') && (!op.Is('scatterAtomicOp', 'add') || src.Is('u8 u16 u32'))",
            "the only atomic op is add, on a src of floats or signed integers">,
      Fails<A5, "op.IsSet('scatterAtomicOp') && !src.Is(op.Is('scatterAtomicOp', 'add') ? 'i32 f16 bf16 f32' : 'i32 f32')",
            "an atomic op needs a src of i32 or f32, or for add of 16-bit floats">,
      CalledAs<A3, "MSCATTER<@coalesce, @scatterAtomicOp, @scatterOob>($mem, $src, $idx)", "op.Has('scatterConflict')",
               "scatterConflict is not passed, as the last element always wins">,
      CachedScatter<A3, "", "!" # Indexed<"src">.rows>,
      CachedScatter<A5, "", "!op.IsSet('scatterConflict')">,
      CachedScatter<A5, ", @scatterConflict", "op.IsSet('scatterConflict')">];
    let calls = [
      "MSCATTER<@coalesce, @scatterAtomicOp, @scatterOob, @scatterConflict!>($mem, $src, $idx)",
      "MSCATTER<@coalesce, @scatterAtomicOp, @scatterOob>($mem, $src, $idx)"];
  }
}
