// Runs a kernel on simulated cores, and finds its races, deadlocks and bad accesses.
//
// Each core runs its program in order, so the results are those of a correct kernel. Concurrency is
// in the clocks: two accesses race if no flag, barrier, FIFO or signal orders them, whatever the
// order in which the cores happened to run. Nothing here is shared with the pass that inserts sync.
#pragma once

#include <map>
#include <set>

#include "compiler/ir/ops.h"
#include "compiler/ir/support.h"
#include "compiler/sim/npy.h"
#include "compiler/sim/values.h"

namespace tileweave::pto {

// What an argument is on one rank: nothing, the text of a number, or an array.
struct Argument {
  std::optional<std::string> number;
  std::optional<Array> array;
};

struct SimOptions {
  // Which function to run, if the file has several kernels.
  std::string kernel;
  int ranks = 1, blocks = 1;
  // Ops that all cores together may run.
  int64_t max_steps = 50'000'000;
  // By position, with one entry for each rank. Without arrays and outputs, tiles hold no values.
  std::map<size_t, std::vector<Argument>> arguments;
  std::vector<size_t> outputs;
  bool trace = false;
  // Without arrays, it runs again with other made-up numbers until it has reached all ops.
  bool varies = true;
};

struct PipeLoad {
  std::string core;
  std::string_view pipe;
  double busy_share;
};

// What a launch has needed, by the position of the argument.
struct Probe {
  func::FuncOp main, cube, vector;
  int vector_cores = 0;
  // The bytes that any rank has touched, of each pointer with memory of its own but the contexts.
  std::map<size_t, int64_t> reach;
  std::set<size_t> contexts, signals;
  // For each rank; and the text of those that were not given.
  std::map<size_t, std::vector<Datum>> scalars;
  std::map<size_t, std::string> made_up;
};

struct SimResult {
  // They have been reported as diagnostics.
  int findings = 0;
  // Every core reached its end, so the outputs are whole.
  bool finished = true;
  // An error that is no finding has been reported, such as the step limit.
  bool refused = false;
  // What was run, and what was made up.
  std::vector<std::string> remarks;
  // By position, with one entry for each rank.
  std::map<size_t, std::vector<Array>> outputs;
  // With `trace`: the timeline, and the cost model's estimates.
  std::string timeline;
  double microseconds = 0;
  std::vector<PipeLoad> loads;
  std::vector<Probe> probes;
};

// For a verified module whose tiles have addresses. Throws Error for arguments that do not fit.
SimResult Simulate(ModuleOp top, const SimOptions& options);

}  // namespace tileweave::pto
