#include "ops/rounds/part_exchange.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "ops/rounds/outbox_copy.h"

namespace tileweave::internal {
namespace {

template <typename Byte>
std::span<Byte> PieceOf(std::span<Byte> part, size_t index, size_t piece) {
  part = part.subspan(std::min(index * piece, part.size()));
  return part.first(std::min(piece, part.size()));
}

}  // namespace

PartExchange::Parts PartExchange::EqualParts(int members, const void* outgoing, void* incoming,
                                             size_t bytes) {
  Parts parts(members);
  for (int member = 0; member < members; ++member) {
    parts.outgoing[member] = {static_cast<const std::byte*>(outgoing) + member * bytes, bytes};
    parts.incoming[member] = {static_cast<std::byte*>(incoming) + member * bytes, bytes};
  }
  return parts;
}

PartExchange::PartExchange(Call& call, Parts parts, size_t longest, size_t piece)
    : call_(call),
      parts_(std::move(parts)),
      longest_(longest),
      piece_(std::clamp<size_t>(piece, 1, call.part_capacity())),
      pieces_(std::max<size_t>(CeilDiv(longest, piece_), 1)) {}

void PartExchange::Release(size_t bytes) {
  released_ = bytes >= longest_ ? pieces_ : bytes / piece_;
  Advance();
}

void PartExchange::Await(size_t bytes) {
  const size_t needed = bytes > longest_ ? pieces_ : CeilDiv(bytes, piece_);
  for (;; ReceiveNext()) {
    while (sent_ < released_ && sent_ - received_ < Exchange::kMaxOpen) SendNext();
    if (received_ == sent_) return;
    if (received_ >= needed && !call_.HasArrived(first_ + received_)) return;
  }
}

void PartExchange::Finish() {
  released_ = pieces_;
  Await(SIZE_MAX);
}

void PartExchange::SendNext() {
  const Round round = call_.Open();
  first_ = round - sent_;
  size_t offset = 0;
  for (int step = 1; step < call_.size(); ++step) {
    const int member = (call_.rank() + step) % call_.size();
    const std::span piece = PieceOf(parts_.outgoing[member], sent_, piece_);
    CopyToOutbox(call_.Outbox(round) + offset, piece.data(), piece.size());
    call_.Send(round, member, offset, piece.size());
    offset += RoundUp(piece.size(), kCacheLine);
  }
  call_.SendRest(round);
  ++sent_;
}

void PartExchange::ReceiveNext() {
  const Round round = first_ + received_;
  for (int step = 1; step < call_.size(); ++step) {
    const int member = (call_.rank() + step) % call_.size();
    const std::span piece = PieceOf(parts_.incoming[member], received_, piece_);
    CopyBytes(piece.data(), call_.Receive(round, member).data(), piece.size());
  }
  call_.Close(round);
  ++received_;
}

}  // namespace tileweave::internal
