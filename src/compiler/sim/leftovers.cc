#include "compiler/sim/leftovers.h"

#include "compiler/sim/core.h"
#include "compiler/sim/launch.h"

namespace tileweave::pto {
namespace {

void CheckFifos(Machine& machine) {
  const auto report = [&](Operation* op, const std::string& message) {
    if (machine.findings.IsNew("unbalanced", op))
      machine.findings.Report("unbalanced", op, message);
  };
  for (const auto& [key, lane] : machine.lanes) {
    if (!lane.entries.empty()) {
      report(lane.entries.front().op,
             fmt::format("{} entries are pushed into this FIFO, but only {} are popped",
                         lane.pushed, lane.popped));
    } else if (lane.freed < lane.popped) {
      report(lane.last_pop,
             fmt::format("{} entries are popped from this FIFO, but only {} are freed", lane.popped,
                         lane.freed));
    }
  }
}

void CheckOutputs(Machine& machine) {
  // What is not asked for is a workspace. If nothing is, any argument may be an output.
  const auto outputs = llvm::map_to_vector(
      machine.options.outputs, [&](size_t position) { return OwnerOf(machine.options, position); });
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

}  // namespace

void CheckLeftovers(Machine& machine) {
  for (SimCore* core : machine.cores) core->CheckInbox();
  CheckFifos(machine);
  CheckOutputs(machine);
}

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

}  // namespace tileweave::pto
