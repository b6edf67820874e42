#include "runtime/threads/thread_list.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "base/hash.h"

namespace tileweave::internal {
namespace {

std::atomic<ThreadLister> thread_lister = nullptr;

std::vector<ThreadInfo> ListKernelThreads() {
  std::map<int64_t, std::string> names;
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::string name;
    if (std::getline(std::ifstream(task.path() / "comm"), name))
      names[std::stoll(task.path().filename())] = name;
  }
  const std::string inherited = names[getpid()];
  names.erase(getpid());
  std::map<std::string, int64_t> counts;
  for (const auto& [id, name] : names) ++counts[name];
  std::vector<ThreadInfo> threads;
  for (const auto& [id, name] : names) {
    if (name == inherited || counts[name] == 1) threads.push_back({id, Hash(name), counts[name]});
  }
  // Ids grow from the process's own, and then wrap around.
  std::ranges::rotate(threads, std::ranges::upper_bound(threads, getpid(), {}, &ThreadInfo::id));
  return threads;
}

}  // namespace

void SetThreadLister(ThreadLister lister) { thread_lister = lister; }

std::vector<ThreadInfo> ListThreads() {
  const ThreadLister lister = thread_lister;
  if (lister == nullptr) return ListKernelThreads();
  for (std::vector<ThreadInfo> threads(64);;) {
    const int64_t room = std::ssize(threads);
    int64_t count = 0;
    lister(threads.data(), room, &count);
    threads.resize(count);
    if (count <= room) return threads;
  }
}

}  // namespace tileweave::internal
