#pragma once

#include <cstddef>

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
size_t PieceBytes(const Call& call, size_t capacity, int parts = 1);

// One round for each piece of `total` bytes, and at least one. The next piece is sent before the
// current one is received, so that a rank seldom waits.
void Stream(Call& call, size_t total, size_t piece_bytes, PieceFunction send,
            PieceFunction receive);

// Sends to each other member m the `bytes` at `parts` + m · `stride`.
void SendParts(Call& call, Round round, const std::byte* parts, size_t stride, size_t bytes);

// Copies a piece into a result of `result_bytes`. One too large for the cache bypasses it, which
// saves reading the lines that are about to be overwritten.
void CopyToResult(std::byte* to, const std::byte* from, size_t bytes, size_t result_bytes);

// out [R][bytes] = every rank's `in`, which may be this rank's part of `out`.
void StreamAllGather(Call& call, const std::byte* in, std::byte* out, size_t bytes);

}  // namespace tileweave::internal
