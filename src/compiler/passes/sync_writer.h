// Turns decisions about sync into ops.
#pragma once

#include "compiler/passes/block_sync.h"

namespace tileweave::pto {

// Why each flag and barrier is there, by line.
using Remarks = std::multimap<int, std::pair<Location, std::string>>;

class SyncWriter {
 public:
  // Ops that would stand outside a section are put into one for `core`, unless that is kAny.
  // `remarks` may be null.
  SyncWriter(Core core, Remarks* remarks, const Places& places)
      : core_(core), remarks_(remarks), places_(places) {}

  // The ops for a block's edges. Those of a loop's body also stand before and after the loop.
  void Write(Block* block, ArrayRef<Statement> statements, ArrayRef<Edge> edges) const;

  // Each puts an op before `next`.
  void Barrier(Operation* next, Pipe pipe, StringRef reason) const;
  void Fence(Operation* next, StringRef reason) const;
  void FlagPair(Operation* next, Pipe from, Pipe to, StringRef reason) const;

 private:
  OpBuilder BuilderAt(Block* block, Block::iterator position) const;
  Operation* Flag(OpBuilder& builder, const Edge& edge, bool sets, int id) const;
  Operation* RotatingFlag(OpBuilder& builder, const Edge& edge, bool sets, Value id) const;
  Value IdOfIteration(Block* body, const Edge& edge) const;
  std::string Reason(const Edge& edge) const;
  void Explain(Operation* op, StringRef what, StringRef reason) const;

  Core core_;
  Remarks* remarks_;
  const Places& places_;
};

}  // namespace tileweave::pto
