// The paths of one core through one function. A loop's body stands in it once for each kind of trip
// that its event ids, its slots and its branches tell apart: the first few, the last few, and those
// in between by their number modulo a period. So `i % 2` and `i > 0` are constants in each copy.
#pragma once

#include <deque>

#include "compiler/passes/core_view.h"

namespace tileweave::pto {

struct FlowNode {
  enum class Kind : uint8_t {
    kJoint,
    // An op with a Summary.
    kWork,
    kSet,
    kWait,
    // rls_buf and get_buf.
    kGiveToken,
    kTakeToken,
    // The loop `op` goes round, or ends.
    kAgain,
    kLeave,
  };

  Kind kind = Kind::kJoint;
  Operation* op = nullptr;
  Pipe from = {}, to = {};
  // A bit for each event id or token that it may name.
  uint32_t ids = 0;
  const Summary* summary = nullptr;
  // Those of the summary that take place in this kind of trip.
  SmallVector<const Access*, 3> accesses = {};
  SmallVector<int, 2> next = {};
  int predecessors = 0;
};

struct FlowGraph {
  // In the order of the text, from the entry to the return.
  std::vector<FlowNode> nodes;
  std::deque<Summary> summaries;
};

FlowGraph BuildFlowGraph(CoreView& core);

}  // namespace tileweave::pto
