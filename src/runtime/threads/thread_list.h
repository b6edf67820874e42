#pragma once

#include <cstdint>
#include <vector>

namespace tileweave::internal {

// One of the application's threads, described so that another process can find its counterpart.
struct ThreadInfo {
  int64_t id;  // The kernel's.
  // What the thread is for. Threads of one kind are told apart by their order.
  uint64_t kind;
  // Where kinds say little, the order counts only between processes that agree on this number.
  int64_t crowd;
};

// Writes up to `room` threads, and sets `count` to how many there are.
using ThreadLister = void (*)(ThreadInfo* threads, int64_t room, int64_t* count);

// For a language whose threads the kernel knows less of than its interpreter does.
void SetThreadLister(ThreadLister lister);

// This process's threads, oldest first. It leaves out the main thread, and the workers of a pool,
// any of which may stand in for another. Without a lister, a thread's kind is its name, and a pool
// is threads that have been given one name.
std::vector<ThreadInfo> ListThreads();

}  // namespace tileweave::internal
