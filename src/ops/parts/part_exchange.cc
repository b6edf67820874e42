#include "ops/parts/part_exchange.h"

#include <algorithm>
#include <utility>

#include "ops/schedules/copies.h"

namespace tileweave::internal {

PartExchange::Layout PartExchange::EqualParts(int members, const void* in, void* out,
                                              size_t bytes) {
  std::vector<Range> parts(members);
  for (int member = 0; member < members; ++member) parts[member] = PartOf(member, bytes);
  return {static_cast<const std::byte*>(in), static_cast<std::byte*>(out), parts, parts, bytes};
}

PartExchange::PartExchange(Call& call, Layout layout, size_t piece)
    : call_(call),
      layout_(std::move(layout)),
      piece_(std::max<size_t>(
          std::min({piece, layout_.longest, call.spans_hosts() ? piece : call.part_capacity()}),
          1)),
      pieces_(CountPieces(layout_.longest, piece_)),
      stream_(call, layout_.longest, piece_, Exchange::kMaxOpen) {
  layout_.outgoing[call.rank()] = layout_.incoming[call.rank()] = {};
}

void PartExchange::AdvanceStream(size_t needed) {
  const auto outgoing = [&](int member) { return layout_.outgoing[member]; };
  const auto incoming = [&](int member) { return layout_.incoming[member]; };
  const Parts parts = {layout_.in, layout_.out, outgoing, incoming, layout_.longest, 0};
  stream_.Advance(
      released_, needed, [&](Round round, Piece piece) { parts.Send(call_, round, piece); },
      [&](Round round, Piece piece) { parts.Receive(call_, round, piece); });
}

// A single piece can carry the check that the members agree, but then it cannot be left to itself.
void PartExchange::StartSchedule(Piece piece) {
  if (!pipeline_ && (pieces_ > 1 || call_.has_agreed())) pipeline_.emplace(call_);
  schedules::Schedule schedule = PlanParts(
      schedules::PartyOf(call_),
      [&](int member) { return PieceOf(layout_.outgoing[member], piece); },
      [&](int member) { return PieceOf(layout_.incoming[member], piece); }, piece.bytes);
  if (!pipeline_) return Execute(call_, schedule, layout_.in, layout_.out);
  pipeline_->Add(std::move(schedule), {const_cast<std::byte*>(layout_.in), layout_.out});
}

void PartExchange::Release(size_t bytes) {
  for (const size_t ready = bytes >= layout_.longest ? pieces_ : bytes / piece_; released_ < ready;
       ++released_) {
    if (call_.spans_hosts()) StartSchedule({released_ * piece_, piece_});
  }
  Poll();
}

void PartExchange::Poll() {
  if (!call_.spans_hosts()) AdvanceStream(0);
  if (pipeline_) pipeline_->Poll();
}

void PartExchange::Await(size_t bytes) {
  const size_t needed = bytes > layout_.longest ? pieces_ : CeilDiv(bytes, piece_);
  if (!call_.spans_hosts()) AdvanceStream(needed);
  for (; pipeline_ && received_ < needed; ++received_) pipeline_->AwaitOutput(received_);
}

void PartExchange::Finish() {
  Release();
  Await(SIZE_MAX);
  while (pipeline_ && pipeline_->size() > 0) pipeline_->FinishOldest();
}

}  // namespace tileweave::internal
