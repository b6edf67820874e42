// What is known of the flags that a program has of its own.
#pragma once

#include <bitset>

#include "compiler/ir/effects.h"
#include "compiler/ir/program.h"
#include "compiler/passes/index_analysis.h"

namespace tileweave::pto {

// A bit for each event id of each ordered pair of pipes.
using FlagSet = std::bitset<size_t{kNumPipes} * kNumPipes * kNumEventIds>;

constexpr unsigned kAnyEventId = (1U << kNumEventIds) - 1;

// Bit i of `ids` stands for id i.
FlagSet FlagsOf(Pipe from, Pipe to, unsigned ids);
FlagSet FlagsOf(const EventIds& ids);
// Those that a set or a wait may have.
unsigned PossibleIds(const FlagUse& use, IndexAnalysis& indices);

// Refuses an op whose library code uses one of the `held` flags.
void RefuseHeldFlags(Operation* op, const FlagSet& held);

// The flags that may be set when a function is called, and when it returns.
struct FlagsAround {
  FlagSet entry, exit;
};
DenseMap<Operation*, FlagsAround> FlagsAroundCalls(const Functions& functions);

}  // namespace tileweave::pto
