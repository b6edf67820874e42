// Where a kernel's doubles come from, and which of them FP32 would spoil.
//
// Products and quotients lose little in FP32. A difference can lose everything, as in `1 - beta`,
// and so can a comparison, a logarithm, an angle, or a constant beyond FP32's range.
#pragma once

#include <set>

#include "compiler/tile/dialect.h"

namespace tileweave::tile {

// On a comparison that only guards a range, so that its operands need no precision.
constexpr StringRef kRoughAttr = "tile.rough";

class Doubles {
 public:
  struct Origin {
    // The positions of the function's doubles that it depends on.
    std::set<unsigned> arguments;
    // How a host would compute it, in Python. Empty if it cannot.
    std::string recipe;
    // A loop has made it.
    bool is_carried = false;
  };

  explicit Doubles(FuncOp function);

  const Origin& OriginOf(Value value) { return origins_[value]; }
  // In the order of the program.
  const std::vector<Operation*>& delicate() const { return delicate_; }
  std::set<unsigned> DelicateArguments();

 private:
  void Join(Value value, ValueRange sources);
  void Visit(Block& block);
  void VisitScalar(Operation* op);

  DenseMap<Value, Origin> origins_;
  std::vector<Operation*> delicate_;
};

}  // namespace tileweave::tile
