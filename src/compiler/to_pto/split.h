// Divides a program between an NPU's cube and vector cores.
//
// Each core gets the whole control flow with its own ops in it, and both wait for every signal.
// Tiles pass through FIFOs. Where one core writes global memory that another uses, all meet
// between.
#pragma once

#include "compiler/to_pto/instructions.h"

namespace tileweave::to_pto {

struct SplitHints {
  // Each vector core has half of the rows of every tile. Otherwise the first does all the work.
  bool is_halved = false;
  // For each signal of a put, the ops that write its data.
  DenseMap<Operation*, SmallVector<Operation*>> announcements;
  SmallVector<Operation*> last_writes;
};

void PlaceOnCores(Instructions& code, const SplitHints& hints);

// What its steps share.
bool WritesGlobal(Operation* op);
// A move between vec and the cube core's memory.
bool IsCrossing(Operation* op);
// The one core that runs it, or kAny.
pto::Core CoreFor(Operation* op, const SplitHints& hints);

// On the barriers at which all cores of a block meet.
constexpr StringRef kMeetsAttr = "tileweave.meets";

struct Meetings {
  // Whether there are any.
  bool any = false;
  // The ops that the cube core leaves out, since they follow from numbers that it does not have.
  DenseSet<Operation*> not_for_cube;
};

// Adds the meetings, and passes the numbers from vec that the cube core needs through memory.
Meetings ArrangeMeetings(Instructions& code, const SplitHints& hints);

}  // namespace tileweave::to_pto
