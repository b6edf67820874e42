#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "bridge/packed.h"
#include "tileweave/dtype.h"
#include "tileweave/matmul.h"
#include "tileweave/matrix.h"

// Tensors as Tileweave sees them. A check throws c10::Error, and calls the argument `name`.
namespace tileweave::adapter {

std::optional<DType> ToDType(at::ScalarType type);

using OptionalTensor = std::optional<at::Tensor>;

// As Python shows it: "float32".
std::string_view TypeName(const at::Tensor& tensor);

// An ordinary CPU tensor.
void CheckDense(std::string_view name, const at::Tensor& tensor);

// The same, and no two of its elements are one in memory.
void CheckWritable(std::string_view name, const at::Tensor& tensor);

// CheckDense, in FP32, BF16 or FP16.
void CheckMatmulInput(std::string_view name, const at::Tensor& tensor);

// Contiguous, and with its values in its memory rather than conjugated or negated on reading.
at::Tensor Plain(const at::Tensor& tensor);

// Tells autograd of a write, so that it refuses to use what it had saved of the tensor.
void NoteWrite(const at::Tensor& tensor);

at::Tensor NewTensor(at::IntArrayRef sizes, at::ScalarType type);

// `sizes` with another last one.
at::DimVector WithLast(at::IntArrayRef sizes, int64_t last);

// A checked tensor as rows of its last dimension. If they do not lie at one stride, `tensor` is
// replaced by a copy in which they do.
ConstMatrixView InputRows(at::Tensor& tensor);

// The same for a tensor from NewTensor.
MatrixView OutputRows(const at::Tensor& tensor);

// The `b` of a matmul with `depth` columns of `a`: a matrix, or the bytes of a packed weight, which
// are a uint8 tensor with one row for each of the weight's columns.
class WeightArgument {
 public:
  WeightArgument(const at::Tensor& b, int64_t depth, std::string_view name = "b");

  int64_t cols() const { return cols_; }
  WeightRef ref() const { return packed_ ? packed_->ref() : WeightRef(view_); }
  const bridge::PackedView& packed() const;

 private:
  int64_t cols_;
  ConstMatrixView view_;
  std::optional<bridge::PackedView> packed_;
};

// A tensor's memory as the elements of a collective. Types that Tileweave lacks count as bytes.
struct Elements {
  void* data;
  size_t count;
  DType dtype;
};

DType ElementType(const at::Tensor& tensor);

// The tensor must be Plain.
Elements InputElements(const at::Tensor& tensor);
Elements OutputElements(const at::Tensor& tensor);

// A Plain stand-in for a tensor that is to be written: itself, if it is one.
class Staged {
 public:
  explicit Staged(const at::Tensor& target) : target_(target), dense_(Plain(target)) {}

  Elements elements() const { return OutputElements(dense_); }
  void WriteBack() const;

 private:
  at::Tensor target_;
  at::Tensor dense_;
};

}  // namespace tileweave::adapter
