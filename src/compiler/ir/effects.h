// All that an instruction does which sync must know of.
#pragma once

#include "compiler/ir/facts.h"

namespace tileweave::pto {

// For each ordered pair of pipes, a set of event ids: bit i stands for id i.
using EventIds = std::array<std::array<uint8_t, kNumPipes>, kNumPipes>;

struct ByteRange {
  int64_t begin, end;
};

struct MemoryUse {
  // A tile, a view or a pointer. If it is null, these are bytes of vec that the library takes.
  Value handle;
  ByteRange bytes;
  bool writes;
  // It starts after what `first` has waited for, and is complete when `last` is. With kAll, the op
  // drains all pipes.
  Pipe first, last;
  // The pipes whose earlier work the library itself waits for.
  PipeSet after = 0;
};

struct Effects {
  // A handle comes more than once if several pipes touch it. A FIFO's result counts as written.
  SmallVector<MemoryUse, 4> uses;
  // The flags that it sets and waits for itself, which must be free while it runs.
  EventIds ids = {};
};

// Whether it is a copy that goes on after the op. On A5 a put runs on the pipes, which are drained.
bool RunsOnDma(const Instruction& op, Arch arch);

// The tile in which an op's DMA session works; null if there is none, or it is not known.
Value SessionScratch(const Instruction& op);

// For a verified op.
Effects EffectsOf(const Instruction& op, Arch arch);

// Adds what one claim of kind kEvents, kTouches or kBorrows says.
void AddEffects(const Instruction& op, const Claim& claim, Route route, Effects& effects);

}  // namespace tileweave::pto
