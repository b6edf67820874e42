// Copies between ranks. A peer's memory is reached like any other, by its address.
#include "compiler/sim/core.h"

namespace tileweave::pto {

void SimCore::CopyRemote(const Instruction& op) {
  const Grid from = ViewGrid(op["src"]), to = ViewGrid(op["dst"]);
  if (ViewOf(op["src"]).shape != ViewOf(op["dst"]).shape) {
    OutOfRange("out-of-bounds", fmt::format("src is {} and dst is {}, but they must have one shape",
                                            fmt::join(ViewOf(op["src"]).shape, "x"),
                                            fmt::join(ViewOf(op["dst"]).shape, "x")));
  }
  MoveConverting(from, to, {}, false, op.IsSet("atomicType"));
  Scribble(op["ping"]);
  Scribble(op["pong"]);
}

void SimCore::Collective(const Instruction& op) {
  const ValueRange group = op.Operands("group");
  const Grid local = ViewGrid(op["src"] ? op["src"] : op["dst"]).Flat();
  const StringRef name = op_->getName().stripDialect();
  std::vector<Plane> so_far;
  for (size_t i = 0; i < group.size(); ++i) {
    // A reduction takes the root first.
    const size_t root = op["acc"] ? op.Integer("root") : 0;
    const Grid member = ViewGrid(group[i == 0 ? root : i <= root ? i - 1 : i]).Flat();
    const Grid share = name == "comm.tbroadcast"
                           ? local
                           : local.Slice(0, 1, i * member.NumCols(), member.NumCols());
    if (op["src"]) {
      Copy(share, member);
    } else if (!op["acc"]) {
      Copy(member, share);
    } else {
      so_far.push_back(Read(member));
      const StringRef function = op.Text("reduceOp") == "sum" ? "add" : op.Text("reduceOp");
      if (i > 0)
        so_far = {MapPlanes(internal::FindScalarFunction(function), member.element, 1,
                            so_far[0].cols, so_far)};
    }
  }
  if (op["acc"]) Write(local.Slice(0, 1, 0, ViewGrid(group[0]).Flat().NumCols()), so_far[0]);
  for (const char* slot : {"acc", "ping", "pong"}) Scribble(op[slot]);
}

}  // namespace tileweave::pto
