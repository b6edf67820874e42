#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

namespace tileweave::internal {

// Uninitialised private memory, aligned to a cache line, and on huge pages when it is large.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }

  // Room for `count` elements. Growing discards the contents.
  template <typename T>
  T* Reserve(size_t count) {
    if (count * sizeof(T) > size_) *this = Buffer(count * sizeof(T));
    return reinterpret_cast<T*>(data());
  }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  std::unique_ptr<std::byte, Free> data_;
  size_t size_ = 0;
};

}  // namespace tileweave::internal
