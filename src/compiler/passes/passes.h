// The compiler's passes, in the order in which they run. Each throws a Refusal for a program that
// it cannot take, and all but the first need a module that has passed Verify.
#pragma once

#include "compiler/ir/machine.h"
#include "compiler/ir/support.h"

namespace tileweave::pto {

// Turns branches between blocks, and scf.execute_region, into structured control flow.
void StructureControlFlow(ModuleOp top);

// Refuses a wait for a flag that no path sets, and a flag that is held across an op which uses its
// id. Warns of flags that only some paths balance. One that none does is refused if `strict`.
void CheckFlags(ModuleOp top, bool strict);

// Who gives tiles their addresses: the compiler (levels 1 and 2) or the file (level 3).
enum class Addresses { kPlanned, kGiven };

// Refuses what the level does not allow. With kPlanned, adds the scratch tiles that ops need, and
// assigns all addresses.
void PlanMemory(ModuleOp top, Addresses addresses);

// Declares that no two arguments of a kernel name the same memory, if it is written.
void DeclareArgumentsDistinct(ModuleOp top);

struct SyncOptions {
  // Event ids for each pair of pipes.
  int event_ids = kNumEventIds;
  // Says which hazard each flag is for, as a remark and in the attribute kReasonAttr.
  bool explain = false;
  // Drains all pipes after every instruction instead, to rule out sync when hunting a bug.
  bool drain_always = false;
};

// Makes concurrent pipes give the result of program order. A function's own flags and barriers
// stay, and only what they leave unordered gets more.
void InsertSync(ModuleOp top, const SyncOptions& options);

}  // namespace tileweave::pto
