#pragma once

#include <algorithm>
#include <cstddef>

#include "base/arithmetic.h"
#include "base/function_ref.h"
#include "runtime/team/call.h"

// How collectives move messages of any length through a workspace of fixed size.
namespace tileweave::internal {

// The bytes of a message that one round carries.
struct Piece {
  size_t offset;
  size_t bytes;
};

using PieceFunction = FunctionRef<void(Round, Piece)>;

// How much of a message to put in each round, given that a rank writes `parts` such pieces per
// round and `capacity` is the most. A multiple of the cache line.
size_t PieceBytes(size_t capacity, int parts = 1);

// One round for each piece of `total` bytes, and at least one. No other round may be open until it
// has finished.
class Stream {
 public:
  // At most `window` pieces are sent and not yet received.
  Stream(Call& call, size_t total, size_t piece_bytes, size_t window)
      : call_(call), total_(total), piece_bytes_(piece_bytes), window_(window) {}

  // Sends what it can of the first `ready` pieces, and takes what has arrived. Returns once that is
  // the first `needed`, which are ready.
  void Advance(size_t ready, size_t needed, PieceFunction send, PieceFunction receive);

 private:
  Piece PieceAt(size_t index) const;

  Call& call_;
  size_t total_;
  size_t piece_bytes_;
  size_t window_;
  size_t sent_ = 0;
  size_t received_ = 0;
  Round first_ = 0;
};

inline size_t CountPieces(size_t total, size_t piece_bytes) {
  return total <= piece_bytes ? 1 : CeilDiv(total, piece_bytes);
}

// A whole stream. The next piece is sent before the current one is received, so that a rank seldom
// waits.
void RunStream(Call& call, size_t total, size_t piece_bytes, PieceFunction send,
               PieceFunction receive);

// Parts of any lengths, one from each member to each, of which a round carries a piece.
struct Parts {
  using Of = FunctionRef<Range(int member)>;

  const std::byte* in;
  std::byte* out;
  Of outgoing;  // In bytes.
  Of incoming;
  size_t longest;       // All members give the same bound.
  size_t result_bytes;  // See CopyToResult.

  void Send(Call& call, Round round, Piece piece) const;
  void Receive(Call& call, Round round, Piece piece) const;
  void RunStream(Call& call, size_t piece_bytes) const;
};

// Of equal parts that lie one after another.
inline Range PartOf(int member, size_t bytes) {
  return {static_cast<int64_t>(member * bytes), static_cast<int64_t>(bytes)};
}

// What lies within a piece of a part.
inline Range PieceOf(Range part, Piece piece) {
  const int64_t skipped = std::min(static_cast<int64_t>(piece.offset), part.size);
  return {part.begin + skipped, std::min(static_cast<int64_t>(piece.bytes), part.size - skipped)};
}

// out [R][bytes] = every rank's `in`, which may be this rank's part of `out`.
void StreamAllGather(Call& call, const std::byte* in, std::byte* out, size_t bytes);

}  // namespace tileweave::internal
