#include "compiler/sim/simulate.h"

#include "compiler/sim/core.h"
#include "compiler/sim/launch.h"
#include "compiler/sim/leftovers.h"
#include "compiler/sim/schedule.h"
#include "compiler/sim/variation.h"

namespace tileweave::pto {
namespace {

constexpr size_t kMaxReruns = 4;
// The steps of one run with other made-up numbers, and of all.
constexpr int64_t kStepsOfVariation = 50'000, kStepsOfVariations = 1'000'000;
constexpr int kMaxVariations = 48;

LogicalResult IsNoError(mlir::Diagnostic& said) {
  return success(said.getSeverity() != mlir::DiagnosticSeverity::Error);
}

std::deque<SimCore> MakeCores(Machine& machine, const Launch& launch,
                              std::vector<std::string>& remarks) {
  std::vector<std::tuple<func::FuncOp, Core, int>> in_block;
  if (launch.any) in_block.emplace_back(launch.any, Core::kAny, 0);
  if (launch.cube) in_block.emplace_back(launch.cube, Core::kCube, 0);
  for (int subblock = 0; subblock < launch.vector_cores; ++subblock)
    in_block.emplace_back(launch.vector, Core::kVector, subblock);
  machine.arch = TargetOf(launch.main());
  machine.cube_cores = launch.cube ? 1 : 0;
  machine.vector_cores = launch.vector_cores;
  std::deque<SimCore> cores;
  for (int rank = 0; rank < machine.options.ranks; ++rank) {
    for (int block = 0; block < machine.options.blocks; ++block) {
      const int block_start = cores.size();
      for (const auto& [function, kind, subblock] : in_block) {
        const bool speaks = block_start == 0 && subblock == 0 && function == launch.main() &&
                            (kind != Core::kVector || launch.cube != function);
        const SmallVector<Datum> arguments =
            BindArguments(machine, function, rank, block, subblock, speaks ? &remarks : nullptr);
        const SimCore::Identity identity = {
            static_cast<int>(cores.size()), block_start, rank, block, kind, subblock};
        machine.cores.push_back(&cores.emplace_back(machine, identity, function, arguments));
      }
    }
  }
  return cores;
}

// Such numbers may be none that the kernel is meant for, so only a race counts, and any other fault
// just ends that run.
void RunWithOtherNumbers(ModuleOp top, const Machine& first, const Launch& launch,
                         SimResult& result) {
  const std::vector<Operation*> ops =
      Reachable(first.functions, {launch.cube, launch.vector, launch.any});
  Coverage coverage;
  const auto is_covered_after = [&](const Machine& machine) {
    for (const auto& [op, decoded] : machine.decoded) coverage.Note(op, decoded.runs);
    return coverage.IsComplete(ops);
  };
  if (is_covered_after(first)) return;
  const mlir::ScopedDiagnosticHandler only_errors(top.getContext(), IsNoError);
  SimOptions options = first.options;
  options.max_steps = std::min(options.max_steps, kStepsOfVariation);
  options.trace = false;
  int variation = 0;
  for (int64_t steps = 0; steps < kStepsOfVariations && variation < kMaxVariations;) {
    Machine machine(top, options);
    machine.variation = ++variation;
    machine.findings.only_races = true;
    std::vector<std::string> unsaid, chosen;
    BindMemory(machine, launch, unsaid);
    const std::deque<SimCore> cores = MakeCores(machine, launch, chosen);
    try {
      RunToEnd(machine);
    } catch (const Halt&) {     // NOLINT(bugprone-empty-catch)
    } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch)
    }
    if (machine.findings.count() > 0) {
      result.findings += machine.findings.count();
      result.remarks.emplace_back(
          "the race shows only with other integers in memory, or with these:");
      return llvm::append_range(result.remarks, chosen);
    }
    if (is_covered_after(machine)) break;
    steps += machine.steps;
  }
  result.remarks.push_back(fmt::format(
      "to reach more of its ops, it ran {} more times with other made-up integers{}", variation,
      coverage.IsComplete(ops) ? "" : "; some are still not reached, or only once"));
}

// Returns the cores that are worth slowing. With a `slow` core, the only remark is its name.
SmallVector<int> RunOnce(ModuleOp top, const SimOptions& options, const Launch& launch, int slow,
                         SimResult& result) {
  Machine machine(top, options);
  machine.slow_core = slow;
  const bool paired = launch.cube && launch.vector && launch.cube != launch.vector;
  result.remarks.push_back(fmt::format(
      "running @{}{}{}", func::FuncOp(paired ? launch.cube : launch.main()).getSymName(),
      paired ? " and @" + func::FuncOp(launch.vector).getSymName().str() : "",
      machine.has_data ? "" : " without arrays, so no values are computed for its tiles"));
  BindMemory(machine, launch, result.remarks);
  const std::deque<SimCore> cores = MakeCores(machine, launch, result.remarks);
  try {
    result.refused |= failed(Reporting([&] {
      RunToEnd(machine);
      CheckLeftovers(machine);
      for (const auto& [line, caveat] : machine.caveats)
        result.remarks.push_back(fmt::format("line {}: {}", line, caveat));
      if (machine.has_data) RemarkOnSignals(machine, result.remarks);
    }));
    result.finished &= !result.refused;
  } catch (const Halt&) {
    result.finished = false;
  }
  result.findings += machine.findings.count();
  if (slow >= 0) {
    result.remarks = {cores[slow].Name()};
    return {};
  }
  if (!result.finished && !options.outputs.empty())
    result.remarks.emplace_back("no output is written, since the kernel has not reached its end");
  for (const size_t position : options.outputs) {
    for (int rank = 0; rank < options.ranks && result.finished; ++rank)
      result.outputs[position].push_back(OutputOf(machine, launch, position, rank, result.remarks));
  }
  if (options.varies && !machine.has_data && options.ranks * options.blocks == 1 &&
      result.finished && machine.findings.count() == 0)
    RunWithOtherNumbers(top, machine, launch, result);
  result.probes.push_back(ProbeOf(machine, launch));
  if (options.trace) {
    machine.timeline.Finish(
        llvm::map_to_vector(
            cores,
            [](const SimCore& core) { return std::pair(core.identity().rank, core.Name()); }),
        result);
  }
  return result.finished && machine.findings.count() == 0 ? CoresToSlow(machine)
                                                          : SmallVector<int>();
}

void RunWithSlowCores(ModuleOp top, const SimOptions& options, const Launch& launch,
                      ArrayRef<int> suspects, SimResult& result) {
  // All else has been said in the first run.
  const mlir::ScopedDiagnosticHandler only_errors(top.getContext(), IsNoError);
  SmallVector<std::string> slowed;
  for (const int slow : suspects.take_front(kMaxReruns)) {
    SimResult again;
    RunOnce(top, options, launch, slow, again);
    slowed.push_back(again.remarks[0]);
    result.findings += again.findings;
    result.refused |= again.refused;
    result.finished &= again.finished;
    if (!again.finished) result.outputs.clear();
    if (again.findings > 0 || again.refused) break;
  }
  result.remarks.push_back(fmt::format(
      "another order could have ended a wait differently, so it ran again with {} of {} cores "
      "slow in turn: {}",
      slowed.size(), suspects.size(), fmt::join(slowed, "; ")));
}

}  // namespace

SimResult Simulate(ModuleOp top, const SimOptions& options) {
  SimResult result;
  for (const Launch& launch : FindLaunches(Machine(top, options))) {
    const SmallVector<int> suspects = RunOnce(top, options, launch, -1, result);
    if (!suspects.empty()) RunWithSlowCores(top, options, launch, suspects, result);
  }
  return result;
}

}  // namespace tileweave::pto
