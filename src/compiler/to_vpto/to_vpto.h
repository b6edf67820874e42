// From VMI and the tile level to VPTO, and the order of that.
#pragma once

#include "compiler/ir/support.h"

namespace tileweave::pto {

// Every logical vector becomes registers that hold its lanes in order. Refuses what it cannot
// lower.
void LowerVmi(ModuleOp top);

// For a module with its addresses and sync. An op that has no lowering stays, with a warning. With
// `fuses`, a chain of ops is one loop, and what only that chain reads is never stored.
void LowerTiles(ModuleOp top, bool fuses);

// Merges equal ops that have no effect, and drops unused ones.
void Simplify(ModuleOp top);

struct ScheduleOptions {
  bool recomputes = true;
  // The report also has each op and dependence.
  bool traces = false;
};
// Gives the report, which is the same for the same module.
std::string Schedule(ModuleOp top, const ScheduleOptions& options);

}  // namespace tileweave::pto
