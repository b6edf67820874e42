#pragma once

#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

namespace tileweave::internal {

// memcpy that accepts null pointers when there is nothing to copy.
inline void CopyBytes(void* to, const void* from, size_t bytes) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

// A struct as a message, and back. All supported machines are little-endian.
template <typename T>
  requires std::has_unique_object_representations_v<T>
std::string Encode(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

// Bytes that are missing read as zero.
template <typename T>
T Decode(std::string_view bytes) {
  T value{};
  CopyBytes(&value, bytes.data(), bytes.size() < sizeof(T) ? bytes.size() : sizeof(T));
  return value;
}

}  // namespace tileweave::internal
