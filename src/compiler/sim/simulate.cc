#include "compiler/sim/simulate.h"

#include "compiler/sim/core.h"
#include "compiler/sim/launch.h"

namespace tileweave::pto {
namespace {

constexpr size_t kMaxDeadlockNotes = 8;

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

void RunToEnd(Machine& machine) {
  // A core passes a signal only when no other can go on without passing one. So it sees as many
  // notifies as it can, and is ordered only after those that it needs.
  for (size_t turn = 0, refused = 0; refused < machine.cores.size(); ++turn) {
    for (bool progressed = refused == 0; progressed;) {
      progressed = false;
      for (SimCore* core : machine.cores) progressed |= core->Run(false);
    }
    refused = machine.cores[turn % machine.cores.size()]->Run(true) ? 0 : refused + 1;
  }
  const auto stuck =
      llvm::find_if(machine.cores, [](const SimCore* core) { return !core->done(); });
  if (stuck == machine.cores.end()) return;
  Notes notes;
  int waiting = 0;
  for (const SimCore* core : machine.cores) {
    waiting += core->done() ? 0 : 1;
    if (core == *stuck || notes.size() == kMaxDeadlockNotes) continue;
    notes.emplace_back(
        core->current()->getLoc(),
        core->done() ? core->Name() + " has returned"
                     : fmt::format("{} waits here for {}", core->Name(), core->waiting_for()));
  }
  const char* why = machine.cores.size() == 1 ? "no other core is running"
                    : waiting == 1            ? "every other core has returned"
                    : waiting == std::ssize(machine.cores)
                        ? "every other core is waiting too"
                        : "every other core is waiting too, or has returned";
  machine.findings.Stop("deadlock", (*stuck)->current(),
                        fmt::format("{} waits for {}. That cannot change: {}", (*stuck)->Name(),
                                    (*stuck)->waiting_for(), why),
                        notes);
}

void CheckLeftovers(Machine& machine) {
  for (const auto& [key, lane] : machine.lanes) {
    if (lane.entries.empty() || !machine.findings.IsNew("unbalanced", lane.entries.front().op))
      continue;
    machine.findings.Report(
        "unbalanced", lane.entries.front().op,
        fmt::format("{} entries are pushed into this FIFO, but only {} are popped", lane.pushed,
                    lane.popped));
  }
  // What is not asked for is a workspace. If nothing is, any argument may be an output.
  const std::vector<size_t>& outputs = machine.options.outputs;
  for (auto& [key, memory] : machine.global) {
    if (!memory.tainted ||
        (!outputs.empty() && !llvm::is_contained(outputs, static_cast<size_t>(key.second))))
      continue;
    const uint8_t* tags = memory.tags.Spread(ByteRun{0, std::ssize(memory.data)});
    for (int64_t at = 0; at < std::ssize(memory.data); ++at) {
      const uint8_t tag = tags[at];
      if (tag <= kNeverWritten || (at > 0 && tags[at - 1] == tag)) continue;
      if (Operation* writer = memory.shadow.WriterOf(at))
        machine.findings.ReportUndefined(tag, writer,
                                         fmt::format("byte {} of {}", at, memory.name));
    }
  }
}

// That is no fault in itself, since a later kernel may wait.
void RemarkOnSignals(const Machine& machine, std::vector<std::string>& remarks) {
  std::map<unsigned, std::string> by_line;
  for (const auto& [key, log] : machine.signals) {
    if (log.last_op() == nullptr || log.value() <= log.awaited) continue;
    const std::string remark = fmt::format(
        "line {}: the signal at byte {} of {} reaches {}, but no wait asks for more than {}",
        LineOf(log.last_op()), key.second, key.first->name, log.value(), log.awaited);
    std::string& kept = by_line[LineOf(log.last_op())];
    if (kept.empty() || remark < kept) kept = remark;
  }
  llvm::append_range(remarks, llvm::make_second_range(by_line));
}

}  // namespace

SimResult Simulate(ModuleOp top, const SimOptions& options) {
  SimResult result;
  result.finished = true;
  for (const Launch& launch : FindLaunches(Machine(top, options))) {
    Machine machine(top, options);
    const bool paired = launch.cube && launch.vector && launch.cube != launch.vector;
    result.remarks.push_back(fmt::format(
        "running @{}{}{}", func::FuncOp(paired ? launch.cube : launch.main()).getSymName(),
        paired ? " and @" + func::FuncOp(launch.vector).getSymName().str() : "",
        machine.has_data ? "" : " without arguments, so only its sync is checked"));
    BindMemory(machine, launch, result.remarks);
    const std::deque<SimCore> cores = MakeCores(machine, launch, result.remarks);
    try {
      RunToEnd(machine);
      CheckLeftovers(machine);
      if (machine.has_data) RemarkOnSignals(machine, result.remarks);
    } catch (const Halt&) {
      result.finished = false;
    }
    result.findings += machine.findings.count();
    for (const size_t position : options.outputs) {
      for (int rank = 0; rank < options.ranks && result.finished; ++rank)
        result.outputs[position].push_back(OutputOf(machine, launch, position, rank));
    }
    if (!options.trace) continue;
    machine.timeline.Finish(
        llvm::map_to_vector(
            cores,
            [](const SimCore& core) { return std::pair(core.identity().rank, core.Name()); }),
        result);
  }
  return result;
}

}  // namespace tileweave::pto
