#include "compute/reduce.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "compute/isa.h"

namespace tileweave::internal {
namespace {

using Inputs = std::span<const void* const>;

// Partial results stay in L1 between inputs.
constexpr int64_t kChunk = 1024;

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

void ReduceInOwnType(Inputs inputs, void* out, int64_t count, DType dtype, ReduceOp op) {
  const auto combine = ActiveIsa().vector->combine[Index(dtype)][static_cast<size_t>(op)];
  const int64_t width = Width(dtype);
  alignas(kCacheLine) std::array<std::byte, kChunk * 8> total;
  for (int64_t begin = 0; begin < count; begin += kChunk) {
    const int64_t size = std::min(kChunk, count - begin);
    void* result = static_cast<std::byte*>(out) + begin * width;
    const void* left = At(inputs[0], begin * width);
    for (size_t i = 1; i < inputs.size(); ++i) {
      void* to = i + 1 == inputs.size() ? result : total.data();
      combine(left, At(inputs[i], begin * width), to, size);
      left = to;
    }
    if (op != ReduceOp::kAverage) continue;
    (dtype == DType::kFp32 ? Divide<float> : Divide<double>)(result, size, inputs.size());
  }
}

}  // namespace

void ReduceInFp32(Inputs inputs, DType in_type, void* out, DType out_type, int64_t count,
                  ReduceOp op, size_t terms) {
  const VectorKernels& kernels = *ActiveIsa().vector;
  const auto widen = kernels.convert[Index(in_type)][Index(DType::kFp32)];
  const auto narrow = kernels.convert[Index(DType::kFp32)][Index(out_type)];
  const auto combine = kernels.combine[Index(DType::kFp32)][static_cast<size_t>(op)];
  alignas(kCacheLine) std::array<float, kChunk> total;
  alignas(kCacheLine) std::array<float, kChunk> next;
  for (int64_t begin = 0; begin < count; begin += kChunk) {
    const int64_t size = std::min(kChunk, count - begin);
    widen({At(inputs[0], Width(in_type) * begin), 0, total.data(), 0, 1, size, nullptr});
    for (const void* input : inputs.subspan(1)) {
      widen({At(input, Width(in_type) * begin), 0, next.data(), 0, 1, size, nullptr});
      combine(total.data(), next.data(), total.data(), size);
    }
    if (op == ReduceOp::kAverage) Divide<float>(total.data(), size, terms);
    narrow({total.data(), 0, static_cast<std::byte*>(out) + Width(out_type) * begin, 0, 1, size,
            nullptr});
  }
}

void Reduce(Inputs inputs, void* out, int64_t count, DType dtype, ReduceOp op) {
  if (count == 0) return;
  if (inputs.size() == 1) {
    if (out != inputs[0]) std::memcpy(out, inputs[0], count * SizeOf(dtype));
  } else if (op == ReduceOp::kAverage && kIntegerAverages[Index(dtype)] != nullptr) {
    kIntegerAverages[Index(dtype)](inputs, out, count);
  } else if (dtype == DType::kBf16 || dtype == DType::kFp16) {
    ReduceInFp32(inputs, dtype, out, dtype, count, op, inputs.size());
  } else {
    ReduceInOwnType(inputs, out, count, dtype, op);
  }
}

std::string_view Name(ReduceOp op) {
  constexpr std::array<std::string_view, kNumReduceOps> kNames = {
      "sum", "average", "product", "min", "max", "and", "or", "xor"};
  const auto index = static_cast<size_t>(op);
  return index < kNames.size() ? kNames[index] : "invalid";
}

}  // namespace tileweave::internal
