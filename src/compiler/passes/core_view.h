// What the ops of one function do on one kind of core, as far as sync is concerned.
#pragma once

#include "compiler/passes/block_sync.h"
#include "compiler/passes/check_flags.h"

namespace tileweave::pto {

struct CallEffect {
  // It uses other pipes than S, or flags, or notifies. Then the caller drains its pipes first.
  bool uses_pipes = true;
  // Otherwise: it stores scalars; it makes pointers of its own.
  bool stores = false, strays = false;
};

struct SyncedProgram {
  explicit SyncedProgram(ModuleOp top);

  CallEffect EffectOf(func::CallOp call) const;

  Functions functions;
  Fifos fifos;
  DenseSet<Operation*> called;
  // Of the flags that the file has of its own.
  DenseMap<Operation*, FlagsAround> flags;
  // Of the functions that have been synced.
  DenseMap<Operation*, CallEffect> effects;
};

// With Core::kAny, the function has no sections.
class CoreView {
 public:
  CoreView(const SyncedProgram& program, func::FuncOp function, Core core);

  const SyncedProgram& program() const { return program_; }
  func::FuncOp function() const { return function_; }
  Places& places() { return places_; }

  // Of an op in a block that this core runs.
  bool Runs(Operation* op) const;
  // All that this core runs, in the order of the text.
  std::vector<Operation*> Ops() const;
  // For an op without regions. Null if it is no instruction, call, barrier or fence.
  std::optional<Summary> Describe(Operation* op);

 private:
  std::optional<Pipe> PipeOfSlots(const Instruction& op) const;
  void Touch(Summary& summary, Operation* op, const MemoryUse& use, ArrayRef<int> places) const;
  Summary Describe(const Instruction& op);
  Summary Describe(func::CallOp call);

  const SyncedProgram& program_;
  func::FuncOp function_;
  Core core_;
  Arch arch_;
  Places places_;
};

}  // namespace tileweave::pto
