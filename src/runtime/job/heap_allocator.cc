#include "runtime/job/heap_allocator.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "runtime/transport/transport.h"

namespace tileweave::internal {

HeapAllocator::HeapAllocator(std::byte* heap, size_t begin, size_t end)
    : heap_(heap), begin_(RoundUp(begin, kHeaderBytes)), end_(RoundDown(end, kHeaderBytes)) {}

void HeapAllocator::Reclaim() {
  std::erase_if(blocks_, [&](const auto& entry) {
    return LoadSignal(heap_ + entry.first) >= entry.second.members;
  });
}

std::optional<size_t> HeapAllocator::Reserve(size_t from, size_t bytes, int members) {
  if (bytes > end_) return std::nullopt;
  const size_t span = kHeaderBytes + RoundUp(bytes, kHeaderBytes);
  const std::lock_guard lock(mutex_);
  Reclaim();
  size_t start = std::max(from, begin_);
  for (const auto& [offset, block] : blocks_) {
    if (start + span <= offset) break;
    start = std::max(start, block.end);
  }
  if (start + span > end_) return std::nullopt;
  SignalAt(heap_ + start).store(0);
  blocks_[start] = {start + span, static_cast<uint64_t>(members)};
  return start;
}

void HeapAllocator::Cancel(size_t block) {
  const std::lock_guard lock(mutex_);
  blocks_.erase(block);
}

size_t HeapAllocator::LargestFree() {
  const std::lock_guard lock(mutex_);
  Reclaim();
  size_t largest = 0;
  size_t start = begin_;
  for (const auto& [offset, block] : blocks_) {
    largest = std::max(largest, offset - start);
    start = block.end;
  }
  return std::max({largest, end_ - start, kHeaderBytes}) - kHeaderBytes;
}

}  // namespace tileweave::internal
