#include "runtime/team/callers.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/hash.h"

namespace tileweave::internal {
namespace {

// The main thread's is 0.
constexpr uint32_t kAnyLabel = 1;

uint32_t ThreadLabel(uint64_t kind, uint64_t place) {
  return 2 + Mix(Mix(kind) + place) % ((uint32_t{1} << Callers::kLabelBits) - 2);
}

uint64_t ThreadSerial() {
  static std::atomic<uint64_t> threads = 0;
  thread_local const uint64_t serial = ++threads;
  return serial;
}

}  // namespace

const CallerPtr& Callers::Anyone() {
  static const auto* const anyone = new CallerPtr(new Caller{.label = kAnyLabel, .settled = true});
  return *anyone;
}

CallerPtr Callers::FindCurrent() {
  std::unique_lock lock(mutex_);
  if (const auto found = known_.find(ThreadSerial()); found != known_.end()) return found->second;
  const int64_t id = gettid();
  if (id == getpid()) {
    main_ = pthread_self();
    return nullptr;
  }
  lock.unlock();  // A lister may wait for an interpreter's lock.
  const std::vector<ThreadInfo> threads = ListThreads();
  const auto own = std::ranges::find(threads, id, &ThreadInfo::id);
  lock.lock();
  std::erase_if(known_, [&](const auto& entry) {
    const auto& [serial, caller] = entry;
    return caller->id == id || (caller.use_count() == 1 && tgkill(getpid(), caller->id, 0) != 0);
  });
  const bool listed = own != threads.end();
  const CallerPtr caller(listed ? new Caller{id, own->kind, LabelsOf(threads).at(id), false}
                                : new Caller{id, 0, kAnyLabel, true});
  return known_[ThreadSerial()] = caller;
}

uint32_t Callers::BeginCall(Caller& caller, uint64_t number) {
  if (caller.settled) return caller.label;
  caller.settled = true;
  return caller.label.exchange(ThreadLabel(~caller.kind, number));
}

std::map<int64_t, uint32_t> Callers::LabelsOf(std::span<const ThreadInfo> threads) const {
  std::map<int64_t, uint32_t> labels;
  for (const auto& [serial, caller] : known_) {
    if (caller.use_count() > 1 || std::ranges::count(threads, caller->id, &ThreadInfo::id) > 0)
      labels[caller->id] = caller->label;
  }
  std::map<uint64_t, uint64_t> places;
  for (const ThreadInfo& thread : threads) {
    if (labels.contains(thread.id)) continue;
    labels[thread.id] = ThreadLabel(thread.kind + thread.crowd, places[thread.kind]++);
  }
  return labels;
}

bool Callers::AreNew(std::span<const uint32_t> labels) {
  uint64_t hash = 1;
  std::optional<uint32_t> common;
  bool differ = false;
  for (const uint32_t label : labels) {
    hash = Mix(hash + label);
    if (label == kAnyLabel) continue;
    differ |= label != common.value_or(label);
    common = label;
  }
  return differ && std::exchange(compared_, hash) != hash;
}

std::optional<int> Callers::FindCrossing(std::span<const uint32_t> labels, int own) {
  if (labels[own] == kAnyLabel) return std::nullopt;
  const std::vector<ThreadInfo> threads = ListThreads();
  const std::lock_guard lock(mutex_);
  for (const auto& [id, label] : LabelsOf(threads)) {
    if (label == labels[own] || label == kAnyLabel) continue;
    const auto member = std::ranges::find(labels, label);
    if (member != labels.end()) return static_cast<int>(member - labels.begin());
  }
  return std::nullopt;
}

}  // namespace tileweave::internal
