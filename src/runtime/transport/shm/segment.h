#pragma once

#include <cstddef>
#include <span>

#include "base/unique_fd.h"
#include "runtime/threads/futex.h"

namespace tileweave::internal {

// One rank's heap and doorbell, mapped into this process.
//
// It is anonymous memory (memfd): it has no name that another user could open, does not count
// against /dev/shm, and is freed by the kernel when the last process that maps it ends.
class Segment {
 public:
  // A new segment, all zeros. Its pages are not allocated until Commit.
  explicit Segment(size_t heap_bytes);
  // Maps another process's segment, and closes the descriptor.
  Segment(const UniqueFd& fd, size_t heap_bytes);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  // Allocates every page now, so that a shortage is an error here and never a SIGBUS later.
  void Commit();

  // Of a new segment, for passing to peers.
  const UniqueFd& fd() const { return fd_; }

  std::span<std::byte> memory() const { return memory_; }
  std::byte* heap() const { return memory_.data() + kHeaderBytes; }
  Doorbell& doorbell() const { return *reinterpret_cast<Doorbell*>(memory_.data()); }
  // Counts what the rank gets from other hosts, for its neighbours to see.
  std::atomic<uint64_t>& traffic() const {
    return *reinterpret_cast<std::atomic<uint64_t>*>(memory_.data() + kHeaderBytes / 2);
  }

 private:
  static constexpr size_t kHeaderBytes = 4096;

  void Map(const UniqueFd& fd, size_t heap_bytes);

  UniqueFd fd_;
  std::span<std::byte> memory_;
};

}  // namespace tileweave::internal
