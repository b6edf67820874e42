#include <algorithm>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "ops/arguments.h"
#include "ops/stream.h"
#include "runtime/access.h"
#include "tileweave/collectives.h"

namespace tileweave {
namespace internal {
namespace {

using Counts = std::span<const size_t>;

Memory CheckParts(std::string_view name, const void* data, Counts counts, DType dtype, int ranks) {
  Require(std::ssize(counts) == ranks,
          "{}_counts has {} entries; it needs one for each of {} ranks", name, counts.size(),
          ranks);
  size_t total = 0;
  for (const size_t count : counts) {
    CheckBuffer(name, data, count, dtype);
    total += count;
  }
  return CheckBuffer(name, data, total, dtype);
}

// Each message of the first round starts with all the sender's counts. So without a round of its
// own, every rank learns how many rounds there will be, and finds the same faults in the counts.
class VariableExchange {
 public:
  VariableExchange(Call& call, const std::byte* in, Counts in_counts, std::byte* out,
                   Counts out_counts, size_t width)
      : call_(call),
        in_(in),
        in_counts_(in_counts),
        out_(out),
        out_counts_(out_counts),
        width_(width),
        header_bytes_(2 * in_counts.size_bytes()),
        piece_bytes_(PieceBytes(call.part_capacity() - header_bytes_, call.size() - 1)) {
    for (const size_t count : out_counts) result_bytes_ += count * width;
  }

  void Run() {
    const Round first = call_.Open();
    Send(first, {0, piece_bytes_});
    const size_t longest = CompareCounts(first);
    Receive(first, {0, piece_bytes_});
    call_.Close(first);
    if (longest <= piece_bytes_) return;
    const auto later = [&](Piece piece) { return Piece{piece.offset + piece_bytes_, piece.bytes}; };
    Stream(
        call_, longest - piece_bytes_, piece_bytes_,
        [&](Round round, Piece piece) { Send(round, later(piece)); },
        [&](Round round, Piece piece) { Receive(round, later(piece)); });
  }

 private:
  // How much of `piece` lies within a part of `count` elements.
  size_t Overlap(Piece piece, size_t count) const {
    return std::min(piece.bytes, count * width_ - std::min(piece.offset, count * width_));
  }

  void Send(Round round, Piece piece) {
    const size_t header = piece.offset == 0 ? header_bytes_ : 0;
    const std::byte* part = in_;
    size_t offset = 0;
    for (int member = 0; member < call_.size(); part += in_counts_[member++] * width_) {
      const bool self = member == call_.rank();
      const size_t bytes = self ? 0 : Overlap(piece, in_counts_[member]);
      std::byte* message = call_.Outbox(round) + offset;
      CopyBytes(message, in_counts_.data(), header / 2);
      CopyBytes(message + header / 2, out_counts_.data(), header / 2);
      if (bytes != 0) CopyBytes(message + header, part + piece.offset, bytes);
      call_.Send(round, member, offset, header + bytes);
      offset += RoundUp(header + bytes, kCacheLine);
      if (self) own_part_ = part;
    }
  }

  void Receive(Round round, Piece piece) {
    const size_t header = piece.offset == 0 ? header_bytes_ : 0;
    std::byte* part = out_;
    for (int member = 0; member < call_.size(); part += out_counts_[member++] * width_) {
      const size_t bytes = Overlap(piece, out_counts_[member]);
      if (bytes == 0) continue;
      const std::byte* from = member == call_.rank() ? own_part_ + piece.offset
                                                     : call_.Receive(round, member).data() + header;
      CopyToResult(part + piece.offset, from, bytes, result_bytes_);
    }
  }

  // Returns the bytes of the longest part that any rank sends.
  size_t CompareCounts(Round round) {
    const int size = call_.size();
    const auto counts_of = [&](int member) {
      return reinterpret_cast<const size_t*>(call_.Receive(round, member).data());
    };
    size_t longest = 0;
    for (int sender = 0; sender < size; ++sender) {
      const size_t* sent = counts_of(sender);
      for (int receiver = 0; receiver < size; ++receiver) {
        const size_t expected = counts_of(receiver)[size + sender];
        longest = std::max(longest, expected * width_);
        if (sent[receiver] == expected) continue;
        call_.Refuse(round, ErrorKind::kMismatch,
                     fmt::format("the ranks disagree: rank {} sends {} elements to rank {}, which "
                                 "expects {}",
                                 call_.team().WorldRank(sender), sent[receiver],
                                 call_.team().WorldRank(receiver), expected));
      }
    }
    return longest;
  }

  Call& call_;
  const std::byte* in_;
  Counts in_counts_;
  std::byte* out_;
  Counts out_counts_;
  size_t width_;
  size_t header_bytes_;
  size_t piece_bytes_;
  size_t result_bytes_ = 0;
  const std::byte* own_part_ = nullptr;
};

}  // namespace
}  // namespace internal

void AllToAllV(Team& team, const void* in, std::span<const size_t> in_counts, void* out,
               std::span<const size_t> out_counts, DType dtype) {
  const auto check = [&] {
    CheckApart(internal::CheckParts("in", in, in_counts, dtype, team.size()),
               internal::CheckParts("out", out, out_counts, dtype, team.size()));
  };
  const auto body = [&](internal::Call& call) {
    internal::VariableExchange(call, static_cast<const std::byte*>(in), in_counts,
                               static_cast<std::byte*>(out), out_counts, SizeOf(dtype))
        .Run();
  };
  internal::Call::Run(internal::Access::StateOf(team), "all_to_all_v", {internal::TypeTerm(dtype)},
                      check, body);
}

}  // namespace tileweave
