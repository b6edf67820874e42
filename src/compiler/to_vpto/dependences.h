// A run of ops within a vector scope that may change their order, and a model of the vector unit.
#pragma once

#include "compiler/vpto/record.h"

namespace tileweave::pto {

// Of 8 predicates, one is the machine's.
constexpr int kVectorRegisters = 32, kPredicateRegisters = 7;

// The unit issues in order. In a cycle it starts one op that computes, and two loads, or a load and
// a store.
enum class Port : uint8_t { kNone, kCompute, kLoad, kStore };

struct Pressure {
  int vectors = 0, predicates = 0;
  bool Fits() const { return vectors <= kVectorRegisters && predicates <= kPredicateRegisters; }
};

class Dependences {
 public:
  struct Edge {
    int from, latency;
    StringRef kind;
  };
  struct Node {
    Operation* op;
    Port port;
    int latency;
    SmallVector<Edge> edges;
    // The cycles from its start to the end of all that depends on it.
    int height;
  };
  using Order = std::vector<int>;

  // `ops` follow each other in one block of `scope`.
  Dependences(Operation* scope, ArrayRef<Operation*> ops);

  ArrayRef<Node> nodes() const { return nodes_; }
  Order AsWritten() const;
  // The longest path first, while registers are left.
  Order Scheduled() const;
  // The cycle in which each op of the order starts, and then that in which the last result is
  // there.
  std::vector<int> Cycles(const Order& order) const;
  Pressure Peak(const Order& order) const;

 private:
  // A register that these ops make or use, and how many of their operands it is.
  struct Life {
    int uses = 0;
    bool goes_on = false;
  };
  // Follows the lives through an op, and gives the pressure while it runs.
  static Pressure Step(Operation* op, DenseMap<Value, Life>& lives, Pressure& now);
  void FindLives(Operation* scope);

  std::vector<Node> nodes_;
  DenseMap<Value, Life> lives_;
  Pressure at_start_;
};

}  // namespace tileweave::pto
