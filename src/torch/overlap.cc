#include "overlap.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "tensors.h"

namespace tileweave::adapter {
namespace {

// The addresses from a tensor's first byte to past its last. Strides are never negative.
struct Extent {
  explicit Extent(const at::Tensor& of)
      : tensor(&of), begin(reinterpret_cast<uintptr_t>(of.const_data_ptr())), end(begin) {
    if (of.numel() == 0) return;
    end += of.itemsize();
    for (int64_t dim = 0; dim < of.dim(); ++dim)
      end += (of.size(dim) - 1) * of.stride(dim) * of.itemsize();
  }

  const at::Tensor* tensor;
  uintptr_t begin;
  uintptr_t end;
};

// Whether each stride steps over all that the smaller ones reach, which rules out an overlap.
bool StridesNest(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return true;
  std::vector<std::pair<int64_t, int64_t>> steps;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) steps.emplace_back(tensor.stride(dim), tensor.size(dim));
  }
  std::ranges::sort(steps);
  int64_t reach = 1;
  for (const auto& [stride, size] : steps) {
    if (stride < reach) return false;
    reach += stride * (size - 1);
  }
  return true;
}

// How many bytes belong to at least one of the tensors, found by marking them.
size_t CoveredBytes(std::span<const Extent> extents) {
  const uintptr_t begin = std::ranges::min(extents, {}, &Extent::begin).begin;
  const uintptr_t end = std::ranges::max(extents, {}, &Extent::end).end;
  size_t unit = 0;
  for (const Extent& extent : extents)
    unit = std::gcd(unit, std::gcd<size_t>(extent.tensor->itemsize(), extent.begin - begin));
  const at::Tensor marks = NewTensor({static_cast<int64_t>((end - begin) / unit)}, at::kByte);
  marks.zero_();
  for (const Extent& extent : extents) {
    const auto width = static_cast<int64_t>(extent.tensor->itemsize() / unit);
    at::DimVector sizes = {width};
    at::DimVector strides = {1};
    for (int64_t dim = 0; dim < extent.tensor->dim(); ++dim) {
      if (extent.tensor->stride(dim) == 0) continue;
      sizes.push_back(extent.tensor->size(dim));
      strides.push_back(extent.tensor->stride(dim) * width);
    }
    marks.as_strided(sizes, strides, (extent.begin - begin) / unit).fill_(1);
  }
  return marks.count_nonzero().item<int64_t>() * unit;
}

}  // namespace

bool AnyOverlap(at::TensorList tensors) {
  if (tensors.size() == 1 && StridesNest(tensors[0])) return false;
  std::vector<Extent> extents;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.layout() == at::kStrided && tensor.numel() > 0) extents.emplace_back(tensor);
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  for (auto first = extents.begin(), last = first; first != extents.end(); first = last) {
    size_t bytes = 0;
    for (uintptr_t end = first->end; last != extents.end() && last->begin < end; ++last) {
      end = std::max(end, last->end);
      bytes += last->tensor->nbytes();
    }
    if (last - first == 1 && StridesNest(*first->tensor)) continue;
    if (CoveredBytes({first, last}) < bytes) return true;
  }
  return false;
}

bool Overlap(const at::Tensor& x, const at::Tensor& y) {
  if (x.numel() == 0 || y.numel() == 0) return false;
  const std::vector<Extent> both = {Extent(x), Extent(y)};
  if (both[0].end <= both[1].begin || both[1].end <= both[0].begin) return false;
  return CoveredBytes(both) < CoveredBytes({&both[0], 1}) + CoveredBytes({&both[1], 1});
}

}  // namespace tileweave::adapter
