// Decides the flags and barriers of one block, whose nested blocks have theirs already.
//
// A set and its wait always stand in the same block, between its statements, so they balance on
// every path. A loop or a branch is one statement, known by a Summary of what it touches and of
// what its own flags order.
#pragma once

#include "compiler/ir/effects.h"
#include "compiler/passes/places.h"

namespace tileweave::pto {

// A flag spans at most this many iterations, at one event id for each.
constexpr int kMaxDistance = 4;

struct Access {
  int place;
  // It starts after what `first` has waited for, and is complete when `last` is.
  Pipe first, last;
  bool writes;
  // The pipes whose work before the statement is complete when it starts, and those that know it to
  // be complete when the statement ends. Both hold whenever it runs at all.
  PipeSet after = 0, before = 0;
  // For explanations.
  Operation* op = nullptr;
  Value handle = {};
};

struct Summary {
  SmallVector<Access, 4> accesses;
  // For each pipe, those whose work before the statement it has waited for by the end, on every
  // path.
  std::array<PipeSet, kNumPipes> waited = {};
  // The ids that it uses.
  EventIds ids = {};
};

struct Hazard {
  Access earlier, later;
};

// Statements are numbered from 1. A flag is set after statement `set_after`, and waited for before
// `wait_before`, `distance` iterations later. If its pipes are the same, it is a barrier there.
struct Edge {
  Pipe from, to;
  int set_after, wait_before;
  int distance = 0;
  // One, or one for each iteration of the distance, which then take turns.
  SmallVector<int, 2> ids = {};
  SmallVector<Hazard, 1> hazards = {};
};

struct Statement {
  // The op, or for a loop the first and last of the flags around it.
  Operation *first, *last;
  Summary summary;
  // For one of the function's own waits whose set is an earlier statement: that flag.
  std::optional<Edge> own_flag = {};
};

// What a function's own sync leaves to be ordered.
struct OpenHazards {
  // The earlier op, the later one, and the body of the outermost loop around both that goes round
  // in between, or null.
  DenseSet<std::tuple<Operation*, Operation*, Block*>> pairs;
  DenseSet<Operation*> ops;
  // The sets that may find their flag set already, and so order nothing.
  DenseSet<Operation*> repeated_sets;
  // Work may still be running at the return.
  bool leaves_work = false;
};

struct BlockSync {
  std::vector<Edge> edges;
  // Of one run of the block; for a loop's body, with the sets before and the waits after the loop.
  Summary summary;
};

// With `repeats`, the block is the body of a loop. If `open` is not null, only those hazards count.
// Where no id is usable between two pipes, all pipes are drained instead.
BlockSync SyncBlock(Block* block, ArrayRef<Statement> statements, bool repeats,
                    const EventIds& usable, const OpenHazards* open, Places& places);

// Gives each flag its ids. Where they do not suffice, flags are merged or shortened, which orders
// no less than before.
void AssignEventIds(std::vector<Edge>& edges, ArrayRef<Statement> statements,
                    const EventIds& usable);

}  // namespace tileweave::pto
