#include "compiler/sim/schedule.h"

#include "compiler/sim/core.h"

namespace tileweave::pto {
namespace {

constexpr size_t kMaxDeadlockNotes = 8;

void CheckAllReturned(Machine& machine) {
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

void RunUpToSignals(const Machine& machine) {
  for (bool progressed = true; progressed;) {
    progressed = false;
    for (SimCore* core : machine.cores) progressed |= core->Run(false);
  }
}

}  // namespace

// A core passes a signal only when no other can go on without passing one. So it sees as many
// notifies as it can, and is ordered only after those that it needs.
void RunToEnd(Machine& machine) {
  const int slow = machine.slow_core;
  RunUpToSignals(machine);
  for (bool progressed = true; progressed;) {
    progressed = false;
    const auto release = [&](SimCore* core) {
      if (!core->Run(true)) return;
      progressed = true;
      RunUpToSignals(machine);
    };
    const int64_t news = machine.news;
    for (SimCore* core : machine.cores) {
      if (core->identity().index != slow) release(core);
    }
    // Cores that only test their signals may be doing so until this one goes on.
    if (slow >= 0 && machine.news == news) release(machine.cores[slow]);
    for (SimCore* core : machine.cores) {
      machine.stuck = machine.signals_come && machine.news == news && core->waits_for_signal();
      if (machine.stuck) release(core);
    }
    machine.stuck = false;
  }
  CheckAllReturned(machine);
}

SmallVector<int> CoresToSlow(const Machine& machine) {
  // One for each wait in the source comes first.
  llvm::SetVector<int> cores;
  DenseSet<Operation*> waits;
  for (const auto& [wait, core] : machine.lucky) {
    if (waits.insert(wait).second) cores.insert(core);
  }
  for (const auto& [wait, core] : machine.lucky) cores.insert(core);
  return llvm::to_vector(cores);
}

}  // namespace tileweave::pto
