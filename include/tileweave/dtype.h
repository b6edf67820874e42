#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tileweave/export.h"

namespace tileweave {

enum class DType : uint8_t {
  kFp32,
  kBf16,
  kFp16,
  kFp64,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
};

TILEWEAVE_API size_t SizeOf(DType dtype);

// "fp32", "bf16", "uint8" and so on.
TILEWEAVE_API std::string_view Name(DType dtype);

}  // namespace tileweave
