#include <algorithm>
#include <numeric>
#include <vector>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "ops/arguments.h"
#include "ops/rounds/direct_copy.h"
#include "ops/rounds/outbox_copy.h"
#include "ops/rounds/stream.h"
#include "ops/schedules/copies.h"
#include "ops/schedules/execute.h"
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

// Each message of the first round holds the sender's counts and balance, and its part if that is
// short. So short parts take one round, in which every rank also learns how long the longest part
// is and finds the same faults in the counts.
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
        header_bytes_(2 * in_counts.size_bytes() + sizeof(uint64_t)),
        long_bytes_(std::min(kDirectReadBytes, call.part_capacity() - header_bytes_)) {
    for (const size_t count : out_counts) result_bytes_ += count * width;
  }

  void Run() {
    const Round first = call_.Open();
    SendShortParts(first);
    const size_t longest = CompareCounts(first);
    const bool more = longest >= long_bytes_;
    std::vector<size_t> starts;  // Of this rank's part in each sender's input.
    ForEachPart(out_, out_counts_, [&](int member, std::byte* part, size_t bytes) {
      const size_t* sent = CountsOf(first, member);
      if (more) starts.push_back(std::accumulate(sent, sent + call_.rank(), size_t{0}) * width_);
      if (bytes < long_bytes_) CopyBytes(part, sent + 2 * in_counts_.size() + 1, bytes);
    });
    call_.Close(first);
    if (!more) return;
    if (call_.hosts().count() > 1) return ScheduleLongParts(longest);
    const auto reads = [&](DirectRead read) {
      ForEachPart(out_, out_counts_, [&](int member, std::byte* part, size_t bytes) {
        if (bytes >= long_bytes_) read(member, starts[member], part, bytes);
      });
    };
    if (ShouldCopyDirectly(call_, longest) && TryDirectCopy(call_, in_, result_bytes_, reads))
      return;
    StreamLongParts(longest, in_ + starts[call_.rank()]);
  }

 private:
  template <typename Byte, typename Visit>
  void ForEachPart(Byte* data, Counts counts, const Visit& visit) const {
    for (int member = 0; member < call_.size(); data += counts[member++] * width_) {
      visit(member, data, counts[member] * width_);
    }
  }

  // What the member sends to each rank, then what it expects from each, then its balance.
  const size_t* CountsOf(Round first, int member) const {
    return reinterpret_cast<const size_t*>(call_.Receive(first, member).data());
  }

  void SendShortParts(Round round) {
    const OuterTerms* terms = call_.team().context().terms;
    const uint64_t balance = terms != nullptr ? terms->balance : 0;
    const size_t half = in_counts_.size_bytes();
    size_t offset = 0;
    ForEachPart(in_, in_counts_, [&](int member, const std::byte* part, size_t bytes) {
      if (bytes >= long_bytes_) bytes = 0;
      std::byte* message = call_.Outbox(round) + offset;
      CopyBytes(message, in_counts_.data(), half);
      CopyBytes(message + half, out_counts_.data(), half);
      CopyBytes(message + 2 * half, &balance, sizeof(balance));
      (member == call_.rank() ? CopyBytes : CopyToOutbox)(message + header_bytes_, part, bytes);
      call_.Send(round, member, offset, header_bytes_ + bytes);
      offset += RoundUp(header_bytes_ + bytes, kCacheLine);
    });
  }

  // Returns the bytes of the longest part that any rank sends.
  size_t CompareCounts(Round round) {
    const int size = call_.size();
    size_t longest = 0;
    uint64_t balance = 0;
    for (int sender = 0; sender < size; ++sender) {
      const size_t* sent = CountsOf(round, sender);
      balance += sent[2 * size];
      for (int receiver = 0; receiver < size; ++receiver) {
        const size_t expected = CountsOf(round, receiver)[size + sender];
        longest = std::max(longest, expected * width_);
        if (sent[receiver] == expected) continue;
        call_.Refuse(round, ErrorKind::kMismatch,
                     fmt::format("the ranks disagree: rank {} sends {} elements to rank {}, which "
                                 "expects {}",
                                 call_.team().WorldRank(sender), sent[receiver],
                                 call_.team().WorldRank(receiver), expected));
      }
    }
    if (balance != 0) call_.ShowDisagreement(round);
    return longest;
  }

  void ScheduleLongParts(size_t longest) {
    const auto long_parts = [&](const std::byte* data, Counts counts) {
      std::vector<Range> parts;
      ForEachPart(data, counts, [&](int /*member*/, const std::byte* part, size_t bytes) {
        parts.push_back({part - data, static_cast<int64_t>(bytes < long_bytes_ ? 0 : bytes)});
      });
      return [parts](int member) { return parts[member]; };
    };
    Execute(call_,
            PlanParts(schedules::PartyOf(call_), long_parts(in_, in_counts_),
                      long_parts(out_, out_counts_), longest),
            in_, out_);
  }

  void StreamLongParts(size_t longest, const std::byte* own_part) {
    const auto overlap = [&](Piece piece, size_t bytes) {
      return bytes < long_bytes_ ? 0 : std::min(piece.bytes, bytes - std::min(piece.offset, bytes));
    };
    const auto send = [&](Round round, Piece piece) {
      size_t offset = 0;
      ForEachPart(in_, in_counts_, [&](int member, const std::byte* part, size_t whole) {
        const size_t bytes = overlap(piece, whole);
        if (bytes == 0 || member == call_.rank()) return;
        CopyToOutbox(call_.Outbox(round) + offset, part + piece.offset, bytes);
        call_.Send(round, member, offset, bytes);
        offset += RoundUp(bytes, kCacheLine);
      });
    };
    const auto receive = [&](Round round, Piece piece) {
      ForEachPart(out_, out_counts_, [&](int member, std::byte* part, size_t whole) {
        const size_t bytes = overlap(piece, whole);
        if (bytes == 0) return;
        const std::byte* from =
            member == call_.rank() ? own_part + piece.offset : call_.Receive(round, member).data();
        CopyToResult(part + piece.offset, from, bytes, result_bytes_);
      });
    };
    Stream(call_, longest, PieceBytes(call_, call_.part_capacity(), call_.size() - 1), send,
           receive);
  }

  Call& call_;
  const std::byte* in_;
  Counts in_counts_;
  std::byte* out_;
  Counts out_counts_;
  size_t width_;
  size_t header_bytes_;
  size_t long_bytes_;  // The least that counts as long.
  size_t result_bytes_ = 0;
};

}  // namespace
}  // namespace internal

void AllToAllV(const Team& team, const void* in, std::span<const size_t> in_counts, void* out,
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
