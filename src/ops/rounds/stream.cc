#include "ops/rounds/stream.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ops/cache_aware_copies.h"
#include "ops/rounds/direct_copy.h"

namespace tileweave::internal {
namespace {

// What a rank writes per round. The rounds in flight then stay in its L2 cache.
constexpr size_t kRoundBytes = 256 * kKiB;

// With many ranks, smaller pieces than this would cost more in signals than they save in misses.
constexpr size_t kMinPieceBytes = 16 * kKiB;

// The kernel pins the pages of a direct read under a lock, at which more readers of one rank would
// queue. Through the workspace, they share the cost of the extra copy.
constexpr int kMaxDirectReaders = 3;

}  // namespace

size_t PieceBytes(size_t capacity, int parts) {
  const size_t wanted = std::max(kRoundBytes / std::max(parts, 1), kMinPieceBytes);
  return RoundDown(std::min(capacity, wanted), kCacheLine);
}

Piece Stream::PieceAt(size_t index) const {
  return {index * piece_bytes_, std::min(piece_bytes_, total_ - index * piece_bytes_)};
}

void Stream::Advance(size_t ready, size_t needed, PieceFunction send, PieceFunction receive) {
  for (;; ++received_) {
    for (; sent_ < ready && sent_ - received_ < window_; ++sent_) {
      const Round round = call_.Open();
      first_ = round - sent_;
      send(round, PieceAt(sent_));
      call_.SendRest(round);
    }
    const Round round = first_ + received_;
    if (received_ == sent_ || (received_ >= needed && !call_.HasArrived(round))) return;
    receive(round, PieceAt(received_));
    call_.Close(round);
  }
}

void RunStream(Call& call, size_t total, size_t piece_bytes, PieceFunction send,
               PieceFunction receive) {
  // A short message still gets several pieces, so that the receiver can start early.
  piece_bytes = std::min(piece_bytes, std::max(RoundUp(total / 8, kCacheLine), kMinPieceBytes));
  const size_t pieces = CountPieces(total, piece_bytes);
  Stream(call, total, piece_bytes, 2).Advance(pieces, pieces, send, receive);
}

void Parts::Send(Call& call, Round round, Piece piece) const {
  size_t offset = 0;
  for (int step = 1; step < call.size(); ++step) {
    const int member = (call.rank() + step) % call.size();
    const Range part = PieceOf(outgoing(member), piece);
    if (part.size == 0) continue;
    CopyToOutbox(call.Outbox(round) + offset, in + part.begin, part.size);
    call.Send(round, member, offset, part.size);
    offset += RoundUp(part.size, kCacheLine);
  }
}

void Parts::Receive(Call& call, Round round, Piece piece) const {
  for (int step = 0; step < call.size(); ++step) {
    const int member = (call.rank() + step) % call.size();
    const Range part = PieceOf(incoming(member), piece);
    if (part.size == 0) continue;
    const std::byte* from =
        step == 0 ? in + outgoing(member).begin + piece.offset : call.Receive(round, member).data();
    CopyToResult(out + part.begin, from, part.size, result_bytes);
  }
}

void Parts::RunStream(Call& call, size_t piece_bytes) const {
  internal::RunStream(
      call, longest, piece_bytes, [&](Round round, Piece piece) { Send(call, round, piece); },
      [&](Round round, Piece piece) { Receive(call, round, piece); });
}

void StreamAllGather(Call& call, const std::byte* in, std::byte* out, size_t bytes) {
  const size_t result_bytes = bytes * call.size();
  if (call.size() - 1 <= kMaxDirectReaders && TryDirectGather(call, in, 0, out, bytes)) return;
  const auto send = [&](Round round, Piece piece) {
    CopyToOutbox(call.Outbox(round), in + piece.offset, piece.bytes);
    call.Share(round, piece.bytes);
  };
  const auto receive = [&](Round round, Piece piece) {
    for (int step = 0; step < call.size(); ++step) {
      const int member = (call.rank() + step) % call.size();
      const std::byte* from = step == 0 ? in + piece.offset : call.Receive(round, member).data();
      CopyToResult(out + member * bytes + piece.offset, from, piece.bytes, result_bytes);
    }
  };
  RunStream(call, bytes, PieceBytes(call.message_capacity()), send, receive);
}

}  // namespace tileweave::internal
