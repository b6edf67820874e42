// Changes of element type.
include "base.td"

def TCvtOp : TileOp<"tcvt", "Converts each element", "Convert",
    [In<"src", "*">, Tmp, Out<>],
    [Pick<"rmode", "round_mode", "CAST_RINT", inside = 1>,
     Pick<"satmode", "saturation_mode", "OFF", inside = 1>]> {
  let a3Types = "i8 i16 i32 i64 f16 bf16 f32";
  let a5Types = !strconcat(a3Types, " ", Narrow);
  let check = "Convert";
  let scratch = "Narrowing";
  let calls = ["TCVT($dst, $src, $tmp, @rmode, @satmode)", "TCVT($dst, $src, @rmode, @satmode)"];
}

def TQuantOp : TileOp<"tquant", "x * fp[i, 0] + offset[i, 0], rounded to 8 bits", "Quantize",
    [In<"src", sameValid = 1>, In<"fp">, In<"offset", arity = "Optional">, Out<"dst", "i8">,
     Out<"tmp", "*", "Optional">], [Pick<"quant_type", "quant_type", required = 1>]> {
  let a3Types = "f32";
  let check = "Quantize";
  let calls = ["TQUANT<@quant_type>($dst, $src, $fp, $tmp, &$offset)",
               "TQUANT<@quant_type>($dst, $src, $fp, $tmp)",
               "TQUANT<@quant_type>($dst, $src, $fp, &$offset)",
               "TQUANT<@quant_type>($dst, $src, $fp)"];
}

def TDequantOp : TileOp<"tdequant", "(x - offset[i, 0]) * scale[i, 0]", "Dequantize",
    [In<"src", "i8 i16", sameValid = 1>, In<"scale">, In<"offset">, Dst]> {
  let a3Types = "f32";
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
  let calls = [
    "TQUANT<@quant_type, @storeMode>($dst, $src, &$exp, &$max, &$scaling, &$exp_zz)",
    "TQUANT<@grpAxis, MX_ALGORITHM, @interleave!>($dst, $src, &$exp, &$max, &$scaling)",
    "TQUANT<@grpAxis, MX_ALGORITHM>($dst, $src, &$exp, &$max, &$scaling)"];
}
