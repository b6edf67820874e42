#include "ops/rounds/stream.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "compute/isa.h"
#include "ops/rounds/direct_copy.h"
#include "ops/rounds/outbox_copy.h"

namespace tileweave::internal {
namespace {

// What a rank writes per round. The rounds in flight then stay in its L2 cache.
constexpr size_t kRoundBytes = 256 * kKiB;

// With many ranks, smaller pieces than this would cost more in signals than they save in misses.
constexpr size_t kMinPieceBytes = 16 * kKiB;

// On a network, two pieces have to keep the link busy, and each costs system calls.
constexpr size_t kNetworkPieceBytes = 512 * kKiB;

// The kernel pins the pages of a direct read under a lock, at which more readers of one rank would
// queue. Through the workspace, they share the cost of the extra copy.
constexpr int kMaxDirectReaders = 3;

constexpr size_t kUncachedResultBytes = 8 * kMiB;

}  // namespace

size_t PieceBytes(const Call& call, size_t capacity, int parts) {
  const size_t wanted = call.hosts().count() > 1
                            ? kNetworkPieceBytes
                            : std::max(kRoundBytes / std::max(parts, 1), kMinPieceBytes);
  return RoundDown(std::min(capacity, wanted), kCacheLine);
}

void Stream(Call& call, size_t total, size_t piece_bytes, PieceFunction send,
            PieceFunction receive) {
  // A short message still gets several pieces, so that the receiver can start early.
  const size_t least = call.hosts().count() > 1 ? kNetworkPieceBytes / 2 : kMinPieceBytes;
  piece_bytes = std::min(piece_bytes, std::max(RoundUp(total / 8, kCacheLine), least));
  const auto start = [&](size_t offset) {
    const Round round = call.Open();
    send(round, {offset, std::min(piece_bytes, total - offset)});
    call.SendRest(round);
    return round;
  };
  size_t offset = 0;
  for (Round round = start(0);; ++round, offset += piece_bytes) {
    const bool last = total - offset <= piece_bytes;
    if (!last) start(offset + piece_bytes);
    receive(round, {offset, std::min(piece_bytes, total - offset)});
    call.Close(round);
    if (last) return;
  }
}

void SendParts(Call& call, Round round, const std::byte* parts, size_t stride, size_t bytes) {
  size_t offset = 0;
  for (int step = 1; step < call.size(); ++step, offset += RoundUp(bytes, kCacheLine)) {
    const int member = (call.rank() + step) % call.size();
    CopyToOutbox(call.Outbox(round) + offset, parts + member * stride, bytes);
    call.Send(round, member, offset, bytes);
  }
}

void CopyToResult(std::byte* to, const std::byte* from, size_t bytes, size_t result_bytes) {
  if (to == from || bytes == 0) return;
  if (result_bytes >= kUncachedResultBytes) {
    ActiveIsa().vector->stream_copy(to, from, bytes);
  } else {
    CopyBytes(to, from, bytes);
  }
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
  Stream(call, bytes, PieceBytes(call, call.message_capacity()), send, receive);
}

}  // namespace tileweave::internal
