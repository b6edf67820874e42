#include "ops/schedules/execute.h"

#include <algorithm>

#include "base/check.h"
#include "base/parallel.h"
#include "ops/cache_aware_copies.h"

namespace tileweave::internal::schedules {
namespace {

std::byte* At(const Execution::Memory& memory, Spot spot) {
  return memory[static_cast<size_t>(spot.area)] + spot.offset;
}

}  // namespace

Execution::~Execution() {
  if (is_settling_ || AreDone(0, receipts_.size())) return;
  call_.team().job().Abort({ErrorKind::kSystem, call_.Activity() + ": left on an exception"});
}

bool Execution::AreDone(size_t first, size_t count) const {
  const auto begin = receipts_.begin() + static_cast<ptrdiff_t>(first);
  return std::all_of(begin, begin + static_cast<ptrdiff_t>(count),
                     [](const Receipt& receipt) { return receipt.done.load(); });
}

Execution::Flight Execution::Start(const Step& step, const Memory& memory) {
  const Flight flight = {&step, memory, receipts_.size()};
  const Carrier::Series series = {call_.number(), call_.label()};
  Carrier& carrier = call_.team().step_carrier();
  const auto is_remote = [&](int member) {
    return call_.hosts().Of(member) != call_.hosts().Of(call_.rank());
  };
  for (size_t i = 0; i < step.sends.size() + step.receives.size(); ++i) receipts_.emplace_back();
  // First, so that a peer that waits for a receive hears of it before any data.
  size_t next = flight.first_receipt + step.sends.size();
  for (const auto& [member, spot, bytes] : step.receives) {
    Receipt& receipt = receipts_[next++];
    is_remote(member) ? carrier.Receive(member, series, {At(memory, spot), bytes}, receipt)
                      : receivers_.Add(member, At(memory, spot), bytes, receipt);
  }
  next = flight.first_receipt;
  for (const auto& [member, spot, bytes] : step.sends) {
    Receipt& receipt = receipts_[next++];
    is_remote(member) ? carrier.Send(member, series, {At(memory, spot), bytes}, receipt)
                      : senders_.Add(member, At(memory, spot), bytes, receipt);
  }
  senders_.Step();
  for (const Copy& copy : step.copies)
    CopyToResult(At(memory, copy.to), At(memory, copy.from), copy.bytes, copy.bytes);
  return flight;
}

void Execution::Advance() {
  while (senders_.CanStep() || receivers_.CanStep()) {
    senders_.Step();
    receivers_.Step();
  }
}

bool Execution::IsDoubted(const Flight& flight) const {
  if (call_.has_agreed()) return false;
  const size_t first = flight.first_receipt + flight.step->sends.size();
  for (size_t i = 0; i < flight.step->receives.size(); ++i) {
    if (receipts_[first + i].doubted) return true;
  }
  return call_.IsChallenged();
}

Pending Execution::Lacking(const Flight& flight) const {
  Pending pending = {call_.Activity(), {}, false, ""};
  size_t next = flight.first_receipt;
  for (const auto* messages : {&flight.step->sends, &flight.step->receives}) {
    for (const Message& each : *messages) {
      if (!receipts_[next++].done) pending.ranks.push_back(call_.team().WorldRank(each.member));
    }
  }
  std::ranges::sort(pending.ranks);
  pending.ranks.erase(std::ranges::unique(pending.ranks).begin(), pending.ranks.end());
  return pending;
}

// The members of a host finish their first step whatever others say, so none of its messages is
// ever left over.
void Execution::Await(const Flight& flight, bool stays_on_host) {
  Job& job = call_.team().job();
  const size_t sends = flight.step->sends.size();
  const auto is_done = [&] {
    return AreDone(flight.first_receipt, sends + flight.step->receives.size());
  };
  const auto is_doubted = [&] { return !stays_on_host && IsDoubted(flight); };
  const auto pending = [&] { return Lacking(flight); };
  for (bool done = false; !done; Advance()) {
    job.Wait(
        [&] { return is_done() || senders_.CanStep() || receivers_.CanStep() || is_doubted(); },
        pending);
    done = is_done();
    if (!is_doubted()) continue;
    job.Wait([&] { return AreDone(flight.first_receipt, sends); }, pending);
    try {
      call_.Settle();
    } catch (...) {
      // Either it has cancelled the receives, or this ends the job.
      is_settling_ = true;
      call_.ReportException();
      throw;
    }
  }
}

void Execution::AwaitReceives(const Flight& flight) {
  const auto is_done = [&] {
    return AreDone(flight.first_receipt + flight.step->sends.size(), flight.step->receives.size());
  };
  for (; !is_done(); Advance()) {
    call_.team().job().Wait([&] { return is_done() || senders_.CanStep() || receivers_.CanStep(); },
                            [&] { return Lacking(flight); });
  }
}

void Execution::Finish(const Flight& flight, bool stays_on_host) {
  Await(flight, stays_on_host);
  for (const Fold& fold : flight.step->folds) {
    const auto add = [&](Range part) {
      std::vector<Addend> addends;
      addends.reserve(fold.inputs.size());
      for (const Elements& input : fold.inputs)
        addends.push_back({At(flight.memory, input.From(part.begin).spot), input.dtype});
      ReduceMixed(addends, fold.order, At(flight.memory, fold.result.From(part.begin).spot),
                  fold.result.dtype, part.size, op_, fold.is_complete ? call_.size() : 1);
    };
    constexpr int64_t kGrain = 32768;
    executor_ != nullptr ? ParallelFor(*executor_, fold.count, kGrain, add) : add({0, fold.count});
  }
}

Party PartyOf(const Call& call) {
  return {call.hosts(), call.rank(), call.team().job().tuning().link, call.has_agreed()};
}

void Execute(Call& call, const Schedule& schedule, const void* in, void* out, ReduceOp op,
             Executor* executor) {
  const Execution::Memory memory = {
      static_cast<std::byte*>(const_cast<void*>(in)), static_cast<std::byte*>(out),
      call.team().scratch().Reserve<std::byte>(schedule.scratch_bytes)};
  Execution execution(call, op, executor);
  call.CompareOnHost();
  for (const Step& step : schedule.steps)
    execution.Finish(execution.Start(step, memory), &step == schedule.steps.data());
  call.NoteAgreement();
}

}  // namespace tileweave::internal::schedules
