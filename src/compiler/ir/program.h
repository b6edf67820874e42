// Questions about a program as a whole: its target, its functions, and where values come from.
#pragma once

#include "compiler/ir/ops.h"

namespace tileweave::pto {

// On a module that has all its addresses, so that it can be compiled again.
constexpr StringRef kPlannedAttr = "tileweave.planned";

// On an inserted flag or barrier: the hazard that it is for. On a trap: what went wrong.
constexpr StringRef kReasonAttr = "tileweave.reason";

// On a print: the next one goes on with the same line.
constexpr StringRef kContinuesAttr = "tileweave.continues";

std::optional<Arch> ParseArch(StringRef name);
// From the nearest module that names one; A2/A3 by default.
Arch TargetOf(Operation* op);
// From the nearest section, function or module that names one, `op` included.
Core CoreOf(Operation* op);
// Whether a vector scope holds it.
bool InVectorScope(Operation* op);
// Whether the host can launch it.
bool IsEntry(func::FuncOp function);

// Finds functions in a module and its nested ones.
class Functions {
 public:
  explicit Functions(ModuleOp top);

  // With bodies, and each after those that it calls. Refuses recursion.
  std::vector<func::FuncOp> CalleesFirst() const;
  // The one in the module of `from`. If that has no body, the one public definition elsewhere.
  func::FuncOp Find(Operation* from, StringRef name) const;
  func::FuncOp Callee(func::CallOp call) const { return Find(call, call.getCallee()); }
  const std::vector<func::FuncOp>& all() const { return all_; }

 private:
  std::vector<func::FuncOp> all_;
  llvm::StringMap<SmallVector<func::FuncOp, 1>> by_name_;
};

// The values that a branch, a loop or a select may pass to `value`; none for any other value.
SmallVector<Value, 2> Incoming(Value value);
// Follows Incoming to its ends, the nearest first, until it has `most` of them.
SmallVector<Value, 2> Origins(Value value, size_t most = SIZE_MAX);
// The handle whose memory `value` is a part or another reading of; null if there is none.
Value Parent(Value value);
// Incoming and Parent together: the handles whose memory `value` may name.
SmallVector<Value, 2> Sources(Value value);

// The format by whose strides a tile's elements lie: a subview has those of its source.
TileFormat StorageFormat(Value tile);

// A set_flag or a wait_flag, in any spelling.
struct FlagUse {
  bool sets;
  Pipe from, to;
  // Null if it is not constant. Then `dynamic_id` has it.
  std::optional<int> id;
  Value dynamic_id;
};
std::optional<FlagUse> FlagUseOf(Operation* op);
// The pipe of a barrier, in any spelling.
std::optional<Pipe> BarrierOf(Operation* op);

}  // namespace tileweave::pto
