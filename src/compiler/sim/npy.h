// NumPy's .npy files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/element.h"

namespace tileweave::pto {

// The kind of an array that has only its data, which has whatever type its pointer has.
constexpr char kRawBytes = 'r';

// Row-major and little-endian.
struct Array {
  // NumPy's letter: f, i, u, b, or V for types that it does not know, such as bfloat16.
  char kind = 'f';
  int64_t element_bytes = 4;
  std::vector<int64_t> shape;
  std::string data;
  // If the file names one of the floats of ml_dtypes.
  Element narrow = Element::kOther;
};

// As NumPy prints it.
std::string TypeName(const Array& array);

// Takes either byte order, and Fortran order. Throws Error, which calls the file `label`.
Array ParseNpy(std::string_view content, std::string_view label);
std::string FormatNpy(const Array& array);

}  // namespace tileweave::pto
