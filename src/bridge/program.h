#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tileweave/executor.h"
#include "tileweave/export.h"
#include "tileweave/matmul.h"

namespace tileweave::bridge {

// Calls that were prepared once, and are run many times within one parallel region. All that
// differs between runs is a list of numbers, the variables: how many rows there are, or where some
// memory is. A `count` names the variable that has a node's rows. If that is 0, it is skipped.
class TILEWEAVE_API Program {
 public:
  using Variables = std::span<const int64_t>;

  struct Launch {
    // A KernelCall that is not collective, and its arguments.
    std::vector<int64_t> words;
    // Each is (word, variable), and adds that variable to that word.
    std::vector<std::pair<size_t, size_t>> patches;
    // Its work is about so many operations for each unit of that variable.
    size_t work;
    int64_t cost;
  };

  // out = a · b + bias
  struct Term {
    WeightRef b;
    std::optional<ConstMatrixView> bias;
    MatrixView out;
  };

  void Add(size_t count, std::function<void(int64_t rows, Executor&)> call);
  void AddLaunch(size_t count, Launch launch);

  // They round `a` once, and their threads do not meet between two. The matrices have room for the
  // most rows.
  void AddProducts(size_t count, const ConstMatrixView& a, std::optional<Format> activations,
                   std::vector<Term> terms);

  // One at a time. The nodes run on the calling thread, and share their work with the others. It
  // pauses after the node that uses up `slice`, and then returns the `first` to go on with.
  std::optional<size_t> Run(Variables variables, Executor& threads, size_t first,
                            std::chrono::nanoseconds slice);

  // Within a node, the threads of its program. Otherwise null.
  static Executor* CurrentThreads();

 private:
  struct Node {
    size_t count;
    std::function<void(int64_t rows, Variables, Executor&)> call;
  };

  void Need(size_t variable);

  std::vector<Node> nodes_;
  size_t variables_ = 0;
};

}  // namespace tileweave::bridge
