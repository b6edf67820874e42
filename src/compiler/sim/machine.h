// All that the cores of a launch share.
#pragma once

#include <deque>

#include "compiler/ir/effects.h"
#include "compiler/ir/fifo.h"
#include "compiler/sim/findings.h"
#include "compiler/sim/signal_log.h"
#include "compiler/sim/timeline.h"
#include "compiler/sim/values.h"
#include "compiler/vpto/record.h"
#include "llvm/ADT/SetVector.h"

namespace tileweave::pto {

class SimCore;
struct Machine;

// An address in global memory has its rank and its argument in these bits. So every argument is a
// window at the same offset on each rank, and no offset leads from one argument into another.
constexpr int kRankShift = 50, kArgumentShift = 40;
constexpr int64_t GlobalAddress(int64_t rank, int64_t argument) {
  return (rank + 1) << kRankShift | (argument + 1) << kArgumentShift;
}

// One direction of a FIFO, between the cube core and one vector core.
struct FifoLane {
  struct Entry {
    Operation* op;
    Epoch epoch;
    // Before the push, and after it.
    Clock started, complete;
    // The tile, if it is one.
    std::shared_ptr<Memory> payload;
    Element element;
    int64_t rows, cols;
    // The columns of the pushed tile's C++ type.
    int64_t pitch;
  };

  std::deque<Entry> entries;
  std::deque<Clock> frees;
  int64_t claimed = 0, pushed = 0, popped = 0, freed = 0;
  Operation* last_pop = nullptr;
};

// The cores that have come to one `syncall`.
struct Meeting {
  int64_t arrived = 0;
  Clock clock;
};

// The facts of an op's record that may hold.
struct LibraryFacts {
  explicit LibraryFacts(const Instruction& op);

  Claims claims;
  // Null if constants decide them. Otherwise those of its last run, and the numbers behind them.
  std::unique_ptr<Shapes> shapes;
  SmallVector<int64_t, 16> numbers;
};

// What is looked up in an op once, however often it runs.
struct DecodedOp {
  DecodedOp(Operation* op, const Machine& machine);

  enum class Kind : uint8_t {
    kTerminator,
    kBranch,
    kScalar,
    kInstruction,
    kRegister,
    kFlag,
    kOther
  };
  Kind kind = Kind::kOther;
  // It changes nothing that a loop which spins could be waiting for.
  bool only_looks = false;
  int64_t runs = 0;
  Instruction instruction;
  RegisterOp on_registers;
  mutable LibraryFacts facts{instruction};
  Route route = {};
  Core needed_core = Core::kAny;
  FlagUse flag = {};
};

struct Machine {
  Machine(ModuleOp top, const SimOptions& options_in)
      : options(options_in),
        functions(top),
        fifos(top),
        has_data(!options.outputs.empty() ||
                 llvm::any_of(options.arguments,
                              [](const auto& entry) { return entry.second[0].array.has_value(); })),
        has_signals(llvm::any_of(Descendants(top), [](Operation* op) {
          return Instruction(op) && Instruction(op).Is(Family::kAwait);
        })) {}

  const SimOptions& options;
  Functions functions;
  Fifos fifos;
  Arch arch = Arch::kA3;
  // Otherwise only sync is checked.
  bool has_data;
  bool has_signals;
  // For each block.
  int cube_cores = 0, vector_cores = 0;
  // Sync alone is checked, and the ranks that would notify may not be running.
  bool signals_come = false;
  // No core can go on, so the next to be released takes its signal to have come.
  bool stuck = false;
  // Ops that have run: all, and those that did more than look.
  int64_t steps = 0, changes = 0;
  // Notifies, `twait`s that have ended, and `ttest`s that a core has not run before.
  int64_t news = 0;
  // About signals, by line.
  std::set<std::pair<unsigned, std::string_view>> caveats;
  // Waits, each with a core whose being slow might change it: one of which it learnt something that
  // a later notify would not have told, or its own if a later notify has undone the comparison.
  llvm::SetVector<std::pair<Operation*, int>> lucky;
  // The index of a core that notifies, and passes signals, only when no other can go on; or -1.
  int slow_core = -1;
  // From 1 on, the made-up integers are those of VariedInteger.
  int variation = 0;

  // For the operands of a product, so that they are not cleared each time.
  std::array<std::vector<float>, 3> floats;
  DenseMap<Operation*, DecodedOp> decoded;
  Findings findings;
  Timeline timeline;
  std::deque<SimCore*> cores;
  // By rank and argument.
  std::map<std::pair<int64_t, int64_t>, Memory> global;
  // The shape of the first tensor that was made at an address, which an output then has.
  std::map<int64_t, SmallVector<int64_t, 5>> tensor_shapes;
  std::map<std::pair<Memory*, int64_t>, SignalLog> signals;
  // By the rank and the kind of core; or, for some of the cores only, by the workspace's address.
  struct Barrier {
    std::shared_ptr<Meeting> last, next;
  };
  std::map<std::pair<int64_t, Core>, Barrier> barriers;
  // By the block's first core, the FIFO's number, the direction and the vector core.
  std::map<std::array<int, 4>, FifoLane> lanes;
};

}  // namespace tileweave::pto
