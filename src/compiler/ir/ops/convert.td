// Changes of element type.
include "base.td"

def TCvtOp : TileOp<"tcvt", "Converts each element", "Convert",
    [In<"src", "*">, Tmp, Out<>],
    [Pick<"rmode", "round_mode", "CAST_RINT", inside = 1>,
     Pick<"satmode", "saturation_mode", "OFF", inside = 1>]> {
  let a3Types = "i8 i16 i32 i64 f16 bf16 f32";
  let a5Types = !strconcat(a3Types, " ", Narrow);
  let check = "Convert";
  // Only these wrap by way of 32-bit integers. For any other pair, tmp would switch saturation off.
  defvar Wraps = "(op.Is('satmode', 'OFF') && src.Is('f16 f32') && dst.Is('s8 s16'))";
  defvar Words = "If(src.size == 2, 64, Max(Max(64, 64 * Min(src.cols / 64, 255)), "
                 "(Min(src.rows, 255) - 1) * src.pitch + Min(src.cols, 63)))";
  let facts = [
    FlatScratch<A3, "s32", Words, Wraps # " && op.Has('satmode')", "to wrap floats to s8 or s16">,
    FlatScratch<A3, "s32", Words, Wraps # " && !op.Has('satmode')", "to wrap floats to s8 or s16", 1>,
    CalledAs<A3, "TCVT($dst, $src, @rmode, @satmode)", "tmp.given && !" # Wraps,
             "tmp is passed only to wrap floats to s8 or s16">,
    CalledAs<A5, "TCVT($dst, $src, @rmode, SaturationMode::ON)", "src.Is('f16 bf16 f32') && dst.Is('s32 s64')",
             "floats always saturate to integers of 32 or 64 bits, as on A2/A3">,
    Fails<A3, "!src.row_major || !dst.row_major", "src and dst must be row-major; treshape turns a column into a row">,
    Fails<A5, "(!src.row_major || !dst.row_major) && !(src.row_major == dst.row_major && src.whole && dst.whole)",
          "src and dst must be row-major, or both col-major and all valid">,
    Fails<A5, "op.IsSet('satmode') && dst.Is('e4m3 e5m2 hif8 e1m2x2 e2m1x2')",
          "satmode is ignored if dst has floats of 8 or 4 bits; clamp with tmins and tmaxs">,
    NoWindow<A5, "dst", "dst.Is('e1m2x2 e2m1x2')">];
  let calls = ["TCVT($dst, $src, $tmp, @rmode, @satmode)", "TCVT($dst, $src, @rmode, @satmode)"];
}

def TQuantOp : TileOp<"tquant", "x * fp[i, 0] + offset[i, 0], rounded to 8 bits", "Quantize",
    [Like<"src">, In<"fp">, In<"offset", arity = "Optional">, Out<"dst", "i8", layout = "RowMajor">,
     Out<"tmp", "*", "Optional">], [Pick<"quant_type", "quant_type", required = 1>]> {
  let a3Types = "f32";
  let check = "Quantize";
  let facts = [
    Scratch<A3, "f32", "Align(src.all_rows, 8)", "src.pitch",
            used = "Max(src.rows * src.pitch, 8 * Align(src.rows, 8))">,
    Spoils<A3, "src">, NoWindow<A3, "src">, Apart<A3, "src tmp">, Apart<A3, "src fp offset", "tmp">,
    Fails<A5, "dst.rows.most > 1 && (fp.row_major || offset.row_major)",
          "fp and offset must be columns with blayout=col_major">,
    PassedAs<Both, "fp offset", "offset.given && " # TypeDiffers<"fp", "offset">.s,
             "fp and offset are passed with one C++ type", "fp fp">,
    PassedAs<Both, "dst", "offset.given && dst.Is('s8')", "dst is passed as unsigned for INT8_ASYM", element = "u">,
    PassedAs<Both, "dst", "!offset.given && dst.Is('u8')", "dst is passed as signed for INT8_SYM", element = "s">];
  let calls = ["TQUANT<@quant_type>($dst, $src, $fp, $tmp, &$offset)",
               "TQUANT<@quant_type>($dst, $src, $fp, $tmp)",
               "TQUANT<@quant_type>($dst, $src, $fp, &$offset)",
               "TQUANT<@quant_type>($dst, $src, $fp)"];
}

def TDequantOp : TileOp<"tdequant", "(x - offset[i, 0]) * scale[i, 0]", "Dequantize",
    [In<"src", "s8 s16", layout = "RowMajor", sameValid = 1>, In<"scale">, In<"offset">, Dst]> {
  let a3Types = "f32";
  let facts = [
    OnScalarUnit<A3>,
    Overruns<A5, "dst", "dst.rows", "dst.cols", "Align(dst.cols, 64)", "dst.cols > 64",
             "a row of dst of over 64 elements is written up to a multiple of 64">,
    Fails<Both, "scale.row_major != offset.row_major || scale.pitch != offset.pitch",
          "scale and offset must have one layout and as many columns">,
    PassedAs<Both, "scale offset", TypeDiffers<"scale", "offset">.s, "scale and offset are passed with one C++ type",
             "scale scale">];
}

def TQuantMxOp : TileOp<"tquant.mx",
    "Quantizes groups of 32, and gives each one's exponent, maximum and reciprocal scale", "QuantizeMx",
    [In<"src">, Out<"dst", "i8 e4m3 e2m1x2">, Out<"exp", "i8 e8m0">, Out<"max">, Out<"scaling">,
     Out<"exp_zz", "i8 e8m0", "Optional">],
    [Pick<"quant_type", "quant_type", required = 1>, Pick<"quantScaleAlg", "quant_scale_alg", "ocp">,
     Pick<"grpAxis", "mx_group_axis", "axis1">, Flag<"interleave">,
     Pick<"storeMode", "vec_store_mode", "nz">]> {
  let a3Types = "";
  let a5Types = "f16 bf16 f32";
  let check = "QuantizeMx";
  defvar Along = "op.Is('grpAxis', 'axis1') && src.size == 4";
  defvar Groups = "(src.rows * src.cols / 32)";
  let facts = [
    NoWindow<A5, "src">, NoWindow<A5, "dst">, NoWindow<A5, "exp">, NoWindow<A5, "max">, NoWindow<A5, "scaling">,
    Overruns<A5, "src", "src.rows", "src.cols", "src.pitch", "op.Is('grpAxis', 'axis0') && src.size == 2",
             "along axis0, the other columns of a 16-bit src are cleared">,
    Spoils<A5, "max scaling", "src.Is('f16')", "from f16">,
    Spoils<A5, "scaling", Along # " && exp.height == 1 && src.pitch * src.height > 1024 && src.rows * src.pitch % 256 == 0",
           "from over 1024 f32, with one row of exponents">,
    Fails<A5, Along # " && exp.height == 1 && " # Groups # " > 64 && src.rows * src.pitch % 256 != 0 && "
              "exp.all_cols < Align(" # Groups # ", 64)",
          "over 64 exponents are written to exp in steps of 64">,
    Fails<A5, Along # " && exp.height > 1 && src.cols / 32 % 2 == 1 && max.all_rows * max.all_cols <= " # Groups,
          "with an odd number of groups in a row of src, max needs one element to spare">];
  // Only pto-isa's CPU mode has the first. The others overwrite the core's control register.
  let calls = [
    "TQUANT<@quant_type, @storeMode>($dst, $src, &$exp, &$max, &$scaling, &$exp_zz)",
    "TQUANT<@grpAxis, MX_ALGORITHM, @interleave!>($dst, $src, &$exp, &$max, &$scaling); set_ctrl(CONTROL)",
    "TQUANT<@grpAxis, MX_ALGORITHM>($dst, $src, &$exp, &$max, &$scaling); set_ctrl(CONTROL)"];
}
