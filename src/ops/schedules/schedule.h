#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "compute/reduce.h"
#include "tileweave/dtype.h"

// One rank's part in a collective across hosts. It is plain data, so an algorithm can be checked
// and counted without a network.
namespace tileweave::internal::schedules {

enum class Area : uint8_t { kIn, kOut, kScratch };

struct Spot {
  Area area = Area::kIn;
  size_t offset = 0;

  Spot operator+(size_t bytes) const { return {area, offset + bytes}; }
};

// Between two members, the n-th send meets the n-th receive.
struct Message {
  int member;
  Spot spot = {};
  size_t bytes = 0;
};

struct Copy {
  Spot from;
  Spot to;
  size_t bytes;
};

struct Elements {
  Spot spot;
  DType dtype;

  Elements From(int64_t index) const { return {spot + index * SizeOf(dtype), dtype}; }
};

struct Fold {
  std::vector<Elements> inputs;
  ReduceOrder order;
  Elements result;
  int64_t count;
  bool is_complete;  // It has every member's part, so an average is divided.
};

// Its messages and copies go on at once. The folds follow when all those are complete.
struct Step {
  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<Copy> copies;
  std::vector<Fold> folds;

  bool empty() const {
    return sends.empty() && receives.empty() && copies.empty() && folds.empty();
  }
};

// Ranks that disagree have different schedules, and must all find that out before any has finished.
// Every message bears the call's label, and each schedule keeps these rules:
//  1. No rank finishes before it has heard from every host, directly or through others. Its own
//     host's members have compared their labels before the first step.
//  2. That happens first, either along the Hops, which are the same for all calls, or by messages
//     between the first members of all hosts.
//  3. Until then no message to another host waits for its receive, and only the first step, which
//     stays within the host, has messages for its members.
struct Schedule {
  std::vector<Step> steps = {{}};
  size_t scratch_bytes = 0;
};

}  // namespace tileweave::internal::schedules
