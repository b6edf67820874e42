// Notifies, waits and tests.
#include <cstring>

#include "compiler/sim/core.h"

namespace tileweave::pto {

SmallVector<std::pair<SignalLog*, Grid>> SimCore::SignalsOf(Value view) {
  const Grid all = ViewGrid(view).Flat();
  SmallVector<std::pair<SignalLog*, Grid>> signals;
  for (int64_t k = 0; k < all.NumCols(); ++k) {
    const int64_t at = all.cols[k];
    SignalLog& log = machine_.signals[{all.memory, at}];
    signals.emplace_back(&log, all.Slice(0, 1, k, 1));
    if (!machine_.has_data) continue;
    if (at < 0 || at > all.memory->limit - 4)
      OutOfRange("out-of-bounds", fmt::format("the signal is at byte {} of {}, which has {}", at,
                                              all.memory->name, all.memory->limit));
    // In memory that was not given, a signal starts at 0.
    all.memory->Grow(at + 4);
    int32_t stored = 0;
    std::memcpy(&stored, &all.memory->data[at], sizeof(stored));
    if (stored != log.value()) log.Restart(stored);
  }
  return signals;
}

void SimCore::ClearSignals(Memory* memory, ArrayRef<ByteRun> runs) {
  auto& signals = machine_.signals;
  const auto first = signals.lower_bound({memory, runs.front().begin});
  if (first == signals.end() || first->first.first != memory) return;
  for (const ByteRun run : runs) {
    const auto end = signals.lower_bound({memory, run.end});
    for (auto each = signals.lower_bound({memory, run.begin}); each != end; ++each)
      each->second.Restart(0);
  }
}

void SimCore::Notify(const Instruction& op) {
  const auto signals = SignalsOf(op["signal"]);
  if (signals.empty()) return;
  const auto& [log, word] = signals[0];
  Mark(word, Touching::kAtomic);
  const Touch touch = {op_, epoch_,
                       op.Text("notifyOp") == "atomic_add" ? Touching::kAtomic : Touching::kWrite};
  const auto value = static_cast<int32_t>(Integer(op["value"]));
  if (const Touch* rival = log->Rival(touch, value, clock_))
    ReportRace(word, *rival, touch, {word.cols[0], word.cols[0] + 4});
  const Clock announced = Drained(Pipe::kS);
  log->Notify(touch, value, announced);
  ++machine_.news;
  notifies_ = true;
  for (const auto& [core, passed] : log->passed) {
    for (const int informant : announced.Behind(passed.learnt)) {
      if (informant != core) machine_.lucky.insert({passed.wait.op, informant});
    }
    // Had that core been slower, it might have missed the value that it waited for.
    const int64_t sooner = touch.how == Touching::kAtomic ? int64_t{passed.seen} + value : value;
    // A test that has not seen its value yet is just run again.
    const bool final = passed.wait.op->getNumResults() == 0 || passed.how == "eq";
    if (final && !announced.Covers(passed.wait.epoch) &&
        !(Compare(passed.how, log->value(), passed.wanted) &&
          Compare(passed.how, sooner, passed.wanted)))
      machine_.lucky.insert({passed.wait.op, core});
  }
  if (machine_.has_data) Encode(Plane(1, 1, log->value()), word);
}

std::string SimCore::Poll::Describe() const {
  if (signal == nullptr)
    return fmt::format("a change in what the {} at line {} reads", op->getName().getStringRef(),
                       LineOf(op));
  const std::string state =
      fmt::format("it is {}, {}", signal->value(),
                  signal->last_op() != nullptr
                      ? fmt::format("since the notify at line {}", LineOf(signal->last_op()))
                      : "and nothing has notified it");
  return fmt::format("the signal at byte {} of {} to be {} {}; {}", byte, memory->name, how, wanted,
                     state);
}

bool SimCore::TakesSignalToCome(const SignalLog& signal) {
  bool takes = false;
  if (op_->getNumResults() == 0) {
    takes = released_ && std::exchange(machine_.stuck, false);
  } else {
    // Which answer a loop waits for is not known, so a test that is repeated in vain gives both.
    const auto [last, is_new] = tests_run_.try_emplace({op_, &signal});
    takes = machine_.signals_come && !is_new && last->second == machine_.news;
    machine_.news += is_new || takes ? 1 : 0;
    last->second = takes ? -1 : machine_.news;
  }
  if (takes)
    machine_.caveats.emplace(LineOf(op_),
                             "no core that runs gives this signal, so it is taken to come from "
                             "another rank; with --ranks or arrays it must come");
  return takes;
}

bool SimCore::Await(const Instruction& op) {
  if (held_back_ && !released_) return false;
  const StringRef how = op.Text("cmp");
  const auto wanted = static_cast<int32_t>(Integer(op["value"]));
  const auto signals = SignalsOf(op["signal"]);
  const auto* failing = llvm::find_if(
      signals, [&](const auto& signal) { return !Compare(how, signal.first->value(), wanted); });
  const bool holds = failing == signals.end(), tests = op_->getNumResults() > 0;
  if (!signals.empty()) {
    const auto& [log, word] = holds ? signals.front() : *failing;
    last_poll_ = {op_,         machine_.steps, log,
                  word.memory, word.cols[0],   holds && tests ? Opposite(how) : how,
                  wanted};
  }
  if (!holds && !tests && !TakesSignalToCome(*failing->first)) return Wait(last_poll_.Describe());
  const StringRef seen = holds ? how : Opposite(how);
  const Clock known = Drained(Pipe::kS);
  SmallVector<std::pair<SignalLog*, Clock>> learnt;
  Clock clock(id_.index);
  // A test that fails tells as much as one that holds, unless nothing looks at the answer.
  if (!tests || !op_->use_empty()) {
    for (const auto& [log, word] : holds ? ArrayRef(signals) : ArrayRef(*failing)) {
      log->Acquire(seen, wanted, known, learnt.emplace_back(log, id_.index).second);
      clock.Join(learnt.back().second);
      if (log->HasForgotten(known))
        machine_.caveats.emplace(LineOf(op_),
                                 "its signal is more notifies ahead than are kept, which can hide "
                                 "a race; try fewer trips");
    }
  }
  held_back_ = tests || id_.index == machine_.slow_core || !known.Behind(clock).empty();
  if (held_back_ && !std::exchange(released_, false)) return false;
  held_back_ = false;
  machine_.news += tests ? 0 : 1;
  last_signal_ = op_;
  Stall(clock);
  Begin({Pipe::kS, Pipe::kS});
  for (auto& [log, own] : learnt) {
    if (const auto last = log->passed.find(id_.index); last != log->passed.end())
      own.Join(last->second.learnt);
    log->passed[id_.index] = {{op_, epoch_}, seen, wanted, log->value(), own};
  }
  for (const auto& [log, word] : signals) {
    Mark(word, Touching::kPoll);
    log->awaited = std::max(log->awaited, how == "ge" ? wanted : log->value());
  }
  End();
  if (tests) Return(holds != (!signals.empty() && TakesSignalToCome(*last_poll_.signal)));
  return true;
}

}  // namespace tileweave::pto
