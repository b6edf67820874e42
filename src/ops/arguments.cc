#include "ops/arguments.h"

#include "base/check.h"
#include "base/dtype.h"

namespace tileweave::internal {

Memory CheckBuffer(std::string_view name, const void* data, size_t count, DType dtype,
                   size_t parts) {
  Require(IsValid(dtype), "dtype is {}, which is no DType", Index(dtype));
  Require(count <= (size_t{1} << 48), "the count of {} is {}; it must be at most 2^48", name,
          count);
  const size_t width = SizeOf(dtype);
  if (count == 0) return {};
  Require(data != nullptr, "{} is null, but must hold {} elements", name, count * parts);
  Require((reinterpret_cast<uintptr_t>(data) & (width - 1)) == 0,
          "{} is at {}; {} data must be aligned to {} bytes", name, data, Name(dtype), width);
  return {static_cast<const std::byte*>(data), count * parts * width};
}

void CheckApart(Memory in, Memory out) {
  const auto in_begin = reinterpret_cast<uintptr_t>(in.data);
  const auto out_begin = reinterpret_cast<uintptr_t>(out.data);
  Require(
      in_begin + in.bytes <= out_begin || out_begin + out.bytes <= in_begin,
      "in ({} bytes at {:#x}) overlaps out ({} bytes at {:#x}), and not as an in-place call may",
      in.bytes, in_begin, out.bytes, out_begin);
}

void CheckApartOrInPlace(Memory in, Memory out, int part) {
  const Memory& small = in.bytes < out.bytes ? in : out;
  const Memory& large = in.bytes < out.bytes ? out : in;
  if (small.data != large.data + part * small.bytes) CheckApart(in, out);
}

}  // namespace tileweave::internal
