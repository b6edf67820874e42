#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <memory>

#include "runtime/team/team_state.h"

namespace tileweave::internal::schedules {

// A schedule's messages to or from the members of this host. Each pair's go one after another.
template <typename End, typename Void>
class OnHost {
 public:
  explicit OnHost(TeamState& team) : team_(team) {}

  void Add(int member, Void* data, size_t bytes, Receipt& receipt) {
    Queue& queue = queues_[member];
    queue.waiting.push_back({{member, data, bytes, DType::kUint8}, &receipt});
    if (!queue.end) Begin(queue);
  }

  bool CanStep() const {
    return std::ranges::any_of(queues_,
                               [](const auto& each) { return each.second.end->CanStep(); });
  }

  void Step() {
    for (auto entry = queues_.begin(); entry != queues_.end();) {
      auto& [waiting, end] = entry->second;
      if (end->CanStep()) end->Step();
      if (end->done()) {
        waiting.front().receipt->done = true;
        waiting.pop_front();
        end.reset();
        if (!waiting.empty()) Begin(entry->second);
      }
      entry = waiting.empty() ? queues_.erase(entry) : std::next(entry);
    }
  }

 private:
  struct Waiting {
    Channels::Transfer<Void> transfer;
    Receipt* receipt;
  };

  struct Queue {
    std::deque<Waiting> waiting;
    std::unique_ptr<End> end;
  };

  void Begin(Queue& queue) {
    queue.end = std::make_unique<End>(team_.step_channels(), queue.waiting.front().transfer);
  }

  TeamState& team_;
  std::map<int, Queue> queues_;
};

}  // namespace tileweave::internal::schedules
