// An estimate of when each pipe works. The model is documented in docs/simulator.md.
#pragma once

#include "compiler/ir/instruction.h"
#include "compiler/sim/clock.h"
#include "compiler/sim/simulate.h"

namespace tileweave::pto {

constexpr double kCyclesPerMicrosecond = 1800;

// Of an op on `lane` whose largest operand has `bytes`, and that does `products` multiplications.
double EstimateMicroseconds(Pipe lane, int64_t bytes, int64_t products);

class Timeline {
 public:
  void Add(int core, Pipe lane, Operation* op, double start, double end);
  // Fills in the result's timeline and estimates. `cores` has the rank and the name of each.
  void Finish(ArrayRef<std::pair<int, std::string>> cores, SimResult& result) const;

 private:
  struct Span {
    int core;
    Pipe lane;
    Operation* op;
    double start, end;
  };

  std::vector<Span> spans_;
  std::map<std::pair<int, Pipe>, double> busy_;
  double end_ = 0;
};

std::string_view LaneName(Pipe lane);

}  // namespace tileweave::pto
