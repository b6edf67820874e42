#pragma once

#include <ATen/core/Tensor.h>

// Whether dense tensors share memory. The answers are exact, so views that only interleave, such as
// a matrix's columns, are apart.
namespace tileweave::adapter {

// Whether two elements, of one of these tensors or of two, are one in memory.
bool AnyOverlap(at::TensorList tensors);

// Whether an element of `x` is one of `y`.
bool Overlap(const at::Tensor& x, const at::Tensor& y);

}  // namespace tileweave::adapter
