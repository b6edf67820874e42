#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

namespace tileweave::internal {

// Keeps track of the blocks of this rank's heap. Thread-safe.
//
// A peer may still be reading or writing a block that this rank has finished with. So each block
// starts with a signal, to which every member adds one when it lets go, and the block is free
// once all have.
class HeapAllocator {
 public:
  // Blocks begin at multiples of this, and their data this much later. Some CPUs fetch cache
  // lines in pairs.
  static constexpr size_t kHeaderBytes = 128;

  // Manages offsets `begin` to `end` of `heap`.
  HeapAllocator(std::byte* heap, size_t begin, size_t end);

  // Takes the first free block at or after offset `from` that has room for `bytes` of data and is
  // to be shared by `members` ranks.
  std::optional<size_t> Reserve(size_t from, size_t bytes, int members);

  // Gives back a block that no peer has heard of.
  void Cancel(size_t block);

  // The most that one block could hold now.
  size_t LargestFree();

 private:
  struct Block {
    size_t end;
    uint64_t members;
  };

  void Reclaim();

  std::mutex mutex_;
  std::byte* heap_;
  size_t begin_;
  size_t end_;
  std::map<size_t, Block> blocks_;
};

}  // namespace tileweave::internal
