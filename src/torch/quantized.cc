#include "quantized.h"

namespace tileweave::adapter {
namespace {

int64_t RowsOf(at::IntArrayRef sizes) {
  return c10::multiply_integers(sizes.begin(), sizes.end() - 1);
}

// An Int8Tensor has typed codes and scales. All others are bytes.
bool IsTyped(Format format) { return format == Format::kInt8; }
at::ScalarType CodeType(Format format) { return IsTyped(format) ? at::kChar : at::kByte; }
at::ScalarType ScaleType(Format format) { return IsTyped(format) ? at::kFloat : at::kByte; }
int64_t ScalesIn(Format format, int64_t depth) {
  return IsTyped(format) ? 1 : ScaleBytes(format, depth);
}

template <typename T>
std::span<T> ElementsOf(const at::Tensor& dense) {
  return {static_cast<T*>(const_cast<void*>(dense.const_data_ptr())),
          static_cast<size_t>(dense.numel())};
}

}  // namespace

Format QuantizedFormatNamed(std::string_view text) {
  const std::optional<Format> format = FormatNamed(text);
  TORCH_CHECK(format && TraitsOf(*format).codes != CodeKind::kFloat, "format is '", text,
              "', which is no quantized format");
  return *format;
}

InputArgument::InputArgument(std::string_view name, const at::Tensor& values,
                             const Quantization& quantization)
    : values_(values),
      scales_(quantization.scales.value_or(at::Tensor())),
      depth_(quantization.depth) {
  if (quantization.format) {
    format_ = scales_.defined()
                  ? QuantizedFormatNamed(*quantization.format)
                  : bridge::ParseActivationFormat("activations", *quantization.format);
  }
  if (!scales_.defined()) {
    CheckMatmulInput(name, values);
    depth_ = values.size(-1);
    return;
  }
  CheckDense(name, values_);
  CheckDense(name, scales_);
  const Format format = format_.value_or(Format::kFp32);
  TORCH_CHECK(
      format_ && depth_ >= 0 && values_.dim() > 0 &&
          values_.size(-1) == CodeBytes(format, depth_) &&
          scales_.sizes() == at::IntArrayRef(WithLast(values_.sizes(), ScalesIn(format, depth_))) &&
          values_.scalar_type() == CodeType(format) && scales_.scalar_type() == ScaleType(format),
      name, " has ", TypeName(values_), " data of shape ", values_.sizes(), " and ",
      TypeName(scales_), " scales of shape ", scales_.sizes(), ", which are no rows of ", depth_,
      " ", Name(format), " values");
}

void InputArgument::MoveToFront(int64_t dim) {
  values_ = values_.movedim(dim, 0);
  if (scales_.defined()) scales_ = scales_.movedim(dim, 0);
}

FloatOrQuantized InputArgument::Rows() {
  if (!format_ || !scales_.defined()) return InputRows(values_);
  values_ = values_.contiguous();
  scales_ = scales_.contiguous();
  return ConstQuantizedView::RowMajor(values_.const_data_ptr(), scales_.const_data_ptr(), *format_,
                                      RowsOf(values_.sizes()), depth_);
}

QuantizedResult::QuantizedResult(at::IntArrayRef sizes, Format format)
    : codes(NewTensor(WithLast(sizes, CodeBytes(format, sizes.back())), CodeType(format))),
      scales(NewTensor(WithLast(sizes, ScalesIn(format, sizes.back())), ScaleType(format))),
      view(QuantizedView::RowMajor(codes.mutable_data_ptr(), scales.mutable_data_ptr(), format,
                                   RowsOf(sizes), sizes.back())) {}

std::tuple<at::Tensor, at::Tensor> QuantizeTensor(const at::Tensor& x, std::string_view format,
                                                  bool rceil) {
  CheckMatmulInput("x", x);
  at::Tensor rows = x;
  const QuantizedResult result(x.sizes(), QuantizedFormatNamed(format));
  Quantize(InputRows(rows), result.view, rceil ? ScaleRule::kRceil : ScaleRule::kFloor);
  return {result.codes, result.scales};
}

at::Tensor DequantizeTensor(const at::Tensor& codes, const at::Tensor& scales,
                            std::string_view format, int64_t depth, at::ScalarType dtype) {
  InputArgument input("the tensor", codes, {scales, format, depth});
  at::Tensor out = NewTensor(input.sizes(), dtype);
  CheckMatmulInput("dtype", out);
  Dequantize(std::get<ConstQuantizedView>(input.Rows()), OutputRows(out));
  return out;
}

at::Tensor EncodeTensor(const at::Tensor& x, int64_t code, bool saturate) {
  CheckMatmulInput("x", x.dim() == 0 ? x.unsqueeze(0) : x);
  const at::Tensor values = x.to(at::kFloat).contiguous();
  at::Tensor codes = NewTensor(x.sizes(), at::kByte);
  Encode(ElementsOf<const float>(values), static_cast<Code>(code), ElementsOf<uint8_t>(codes),
         saturate);
  return codes;
}

at::Tensor DecodeTensor(const at::Tensor& codes, int64_t code) {
  CheckDense("codes", codes);
  TORCH_CHECK(codes.scalar_type() == at::kByte, "codes is ", TypeName(codes), "; it must be uint8");
  const at::Tensor dense = codes.contiguous();
  at::Tensor values = NewTensor(codes.sizes(), at::kFloat);
  Decode(ElementsOf<const uint8_t>(dense), static_cast<Code>(code), ElementsOf<float>(values));
  return values;
}

}  // namespace tileweave::adapter
