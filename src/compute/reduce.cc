#include "compute/reduce.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "compute/isa.h"

namespace tileweave::internal {
namespace {

using Inputs = std::span<const void* const>;

// Partial results stay in L1 between inputs.
constexpr int64_t kChunkBytes = 4096;

const void* At(const void* base, int64_t bytes) {
  return static_cast<const std::byte*>(base) + bytes;
}

template <typename T>
void Divide(void* values, int64_t count, size_t divisor) {
  auto* typed = static_cast<T*>(values);
  for (int64_t i = 0; i < count; ++i) typed[i] /= static_cast<T>(divisor);
}

template <typename T>
void AverageIntegers(Inputs inputs, void* out, int64_t count) {
  __extension__ using Wide = std::conditional_t < sizeof(T) == 8, __int128, int64_t > ;
  for (int64_t i = 0; i < count; ++i) {
    Wide sum = 0;
    for (const void* input : inputs) sum += static_cast<const T*>(input)[i];
    static_cast<T*>(out)[i] = static_cast<T>(sum / static_cast<Wide>(inputs.size()));
  }
}

constexpr std::array<void (*)(Inputs, void*, int64_t), kNumDTypes> kIntegerAverages = {
    nullptr,
    nullptr,
    nullptr,
    nullptr,
    &AverageIntegers<int8_t>,
    &AverageIntegers<uint8_t>,
    &AverageIntegers<int16_t>,
    &AverageIntegers<uint16_t>,
    &AverageIntegers<int32_t>,
    &AverageIntegers<uint32_t>,
    &AverageIntegers<int64_t>,
    &AverageIntegers<uint64_t>,
};

// One chunk of the inputs at a time, in FP32 if they are narrower floats.
class MixedChunks {
 public:
  MixedChunks(DType out_type, ReduceOp op)
      : wide_(IsMatmulType(out_type) ? DType::kFp32 : out_type),
        out_type_(out_type),
        op_(op),
        combine_(kernels_.combine[Index(wide_)][static_cast<size_t>(op)]) {}

  template <typename Input>
  void Run(const Input& input, size_t inputs, ReduceOrder order, void* out, int64_t count,
           size_t terms) {
    Room total;
    const int64_t chunk = kChunkBytes / Width(wide_);
    for (begin_ = 0; begin_ < count; begin_ += chunk) {
      size_ = std::min(chunk, count - begin_);
      void* place = static_cast<std::byte*>(out) + begin_ * Width(out_type_);
      void* last = wide_ == out_type_ ? place : total.data();
      const size_t groups = std::bit_floor(inputs);
      const void* result = order == ReduceOrder::kChain || groups < 4
                               ? Chain(input, 0, inputs, total.data(), last)
                               : Tree(input, 0, groups, inputs - groups, total.data(), last);
      if (result != last) std::memcpy(last, result, size_ * Width(wide_));
      if (op_ == ReduceOp::kAverage && terms > 1)
        (wide_ == DType::kFp32 ? Divide<float> : Divide<double>)(last, size_, terms);
      if (last != place) Convert({last, wide_}, place, out_type_);
    }
  }

 private:
  struct alignas(kCacheLine) Room : std::array<std::byte, kChunkBytes> {};

  void Convert(Addend from, void* to, DType dtype) const {
    kernels_.convert[Index(from.dtype)][Index(dtype)]({from.data, 0, to, 0, 1, size_, nullptr});
  }

  const void* Load(Addend input, void* room) const {
    input.data = At(input.data, begin_ * Width(input.dtype));
    if (input.dtype == wide_) return input.data;
    Convert(input, room, wide_);
    return room;
  }

  // These two write `last` only with their last operation, since it may be an input.
  template <typename Input>
  const void* Chain(const Input& input, size_t first, size_t end, void* room, void* last) const {
    Room next;
    const void* left = Load(input(first), room);
    for (size_t i = first + 1; i < end; ++i) {
      void* to = i + 1 == end ? last : room;
      combine_(left, Load(input(i), next.data()), to, size_);
      left = to;
    }
    return left;
  }

  template <typename Input>
  const void* Tree(const Input& input, size_t first, size_t groups, size_t pairs, void* room,
                   void* last) const {
    const auto start = [&](size_t group) { return group + std::min(group, pairs); };
    if (groups == 1) return Chain(input, start(first), start(first + 1), room, last);
    Room next;
    const void* left = Tree(input, first, groups / 2, pairs, room, room);
    combine_(left, Tree(input, first + groups / 2, groups / 2, pairs, next.data(), next.data()),
             last, size_);
    return last;
  }

  const VectorKernels& kernels_ = *ActiveIsa().vector;
  DType wide_;
  DType out_type_;
  ReduceOp op_;
  VectorKernels::Combine combine_;
  int64_t begin_ = 0;
  int64_t size_ = 0;
};

}  // namespace

void ReduceMixed(std::span<const Addend> inputs, ReduceOrder order, void* out, DType out_type,
                 int64_t count, ReduceOp op, size_t terms) {
  MixedChunks(out_type, op)
      .Run([&](size_t i) { return inputs[i]; }, inputs.size(), order, out, count, terms);
}

void Reduce(Inputs inputs, void* out, int64_t count, DType dtype, ReduceOp op) {
  if (count == 0) return;
  if (inputs.size() == 1) {
    if (out != inputs[0]) std::memcpy(out, inputs[0], count * SizeOf(dtype));
  } else if (op == ReduceOp::kAverage && kIntegerAverages[Index(dtype)] != nullptr) {
    kIntegerAverages[Index(dtype)](inputs, out, count);
  } else {
    const auto input = [&](size_t i) { return Addend{inputs[i], dtype}; };
    MixedChunks(dtype, op).Run(input, inputs.size(), ReduceOrder::kChain, out, count,
                               inputs.size());
  }
}

std::string_view Name(ReduceOp op) {
  constexpr std::array<std::string_view, kNumReduceOps> kNames = {
      "sum", "average", "product", "min", "max", "and", "or", "xor"};
  const auto index = static_cast<size_t>(op);
  return index < kNames.size() ? kNames[index] : "invalid";
}

}  // namespace tileweave::internal
