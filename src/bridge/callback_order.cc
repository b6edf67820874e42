#include "bridge/callback_order.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace tileweave::internal {
namespace {

// Bounds what a call costs while many are waiting. A list stays open for this many later ones.
constexpr size_t kMostWatched = 64;

using CallbackList = std::shared_ptr<const bridge::AttachCallback>;

struct Watched {
  std::mutex mutex;
  std::vector<CallbackList> lists;
};

Watched& GetWatched() {
  static auto* const watched = new Watched;  // Calls are still made while the process exits.
  return *watched;
}

std::atomic<Moment> latest_moment = 0;
std::atomic<bool> watching = false;
thread_local std::optional<Moment> callback_place;
thread_local std::optional<Moment> callback_start;

bool Mark(const bridge::AttachCallback& attach, Moment moment) {
  return attach([moment] { CallbackScope::Pass(moment); });
}

// Attaching may release a framework's objects, and so take its locks; none of ours is held.
void MarkAll(Moment moment) {
  Watched& watched = GetWatched();
  std::unique_lock lock(watched.mutex);
  std::vector<CallbackList> closed = watched.lists;
  lock.unlock();
  std::erase_if(closed, [&](const CallbackList& list) { return Mark(*list, moment); });
  lock.lock();
  for (const CallbackList& list : closed) std::erase(watched.lists, list);
  watching = !watched.lists.empty();
}

}  // namespace

Moment TakeMoment() {
  if (callback_place) return *callback_place;
  const Moment moment = latest_moment.fetch_add(1, std::memory_order_relaxed) + 1;
  if (watching.load(std::memory_order_relaxed)) MarkAll(moment);
  return moment;
}

Moment WatchCallbacks(bridge::AttachCallback attach) {
  const Moment moment = TakeMoment();
  if (!Mark(attach, moment)) return moment;
  Watched& watched = GetWatched();
  const std::lock_guard lock(watched.mutex);
  if (watched.lists.size() == kMostWatched) watched.lists.erase(watched.lists.begin());
  watched.lists.push_back(std::make_shared<const bridge::AttachCallback>(std::move(attach)));
  watching = true;
  return moment;
}

CallbackScope::CallbackScope(Moment place)
    : outer_place_(std::exchange(callback_place, place)),
      outer_start_(std::exchange(callback_start, place)) {}

CallbackScope::~CallbackScope() {
  callback_place = outer_place_;
  callback_start = outer_start_;
}

std::optional<Moment> CallbackScope::Start() { return callback_start; }

std::optional<Moment> CallbackScope::Place() { return callback_place; }

void CallbackScope::Pass(Moment moment) {
  if (callback_place) callback_place = std::max(*callback_place, moment);
}

}  // namespace tileweave::internal
