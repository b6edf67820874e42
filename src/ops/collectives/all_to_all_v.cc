#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "ops/arguments.h"
#include "ops/parts/counted_exchange.h"
#include "runtime/access.h"
#include "runtime/start/settings.h"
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

// The parts of a buffer, in bytes.
class Packed {
 public:
  Packed(Counts counts, size_t width) {
    starts_[0] = 0;
    for (size_t i = 0; i < counts.size(); ++i)
      starts_[i + 1] = starts_[i] + static_cast<int64_t>(counts[i] * width);
  }

  Range operator()(int member) const {
    return {starts_[member], starts_[member + 1] - starts_[member]};
  }

 private:
  std::array<int64_t, kMaxRanks + 1> starts_;
};

// A header says what its member sends to each rank, what it expects from each, and its balance. So
// all find the same faults. Returns the count of the longest part.
size_t CompareCounts(Call& call, const CountedExchange& exchange) {
  const int size = call.size();
  const auto counts_of = [&](int member) {
    return reinterpret_cast<const size_t*>(exchange.HeaderOf(member));
  };
  size_t longest = 0;
  uint64_t balance = 0;
  for (int sender = 0; sender < size; ++sender) {
    const size_t* sent = counts_of(sender);
    balance += sent[2 * size];
    for (int receiver = 0; receiver < size; ++receiver) {
      const size_t expected = counts_of(receiver)[size + sender];
      longest = std::max(longest, expected);
      if (sent[receiver] == expected) continue;
      call.Refuse(exchange.round(), ErrorKind::kMismatch,
                  fmt::format("the ranks disagree: rank {} sends {} elements to rank {}, which "
                              "expects {}",
                              call.team().WorldRank(sender), sent[receiver],
                              call.team().WorldRank(receiver), expected));
    }
  }
  if (balance != 0) call.ShowDisagreement(exchange.round());
  return longest;
}

void ExchangeVariable(Call& call, const void* in, Counts in_counts, void* out, Counts out_counts,
                      size_t width) {
  const OuterTerms* terms = call.team().context().terms;
  const uint64_t balance = terms != nullptr ? terms->balance : 0;
  const size_t half = in_counts.size_bytes();
  const auto write = [&](std::byte* header) {
    CopyBytes(header, in_counts.data(), half);
    CopyBytes(header + half, out_counts.data(), half);
    CopyBytes(header + 2 * half, &balance, sizeof(balance));
  };
  const Packed outgoing(in_counts, width);
  CountedExchange exchange(call, 2 * half + sizeof(balance), write,
                           static_cast<const std::byte*>(in), outgoing);
  const Packed incoming(out_counts, width);
  exchange.Finish(static_cast<std::byte*>(out), incoming, CompareCounts(call, exchange) * width);
}

}  // namespace
}  // namespace internal

void AllToAllV(const Team& team, const void* in, std::span<const size_t> in_counts, void* out,
               std::span<const size_t> out_counts, DType dtype) {
  const auto check = [&] {
    CheckApart(internal::CheckParts("in", in, in_counts, dtype, team.size()),
               internal::CheckParts("out", out, out_counts, dtype, team.size()));
  };
  const auto body = [&](internal::Call& call) {
    internal::ExchangeVariable(call, in, in_counts, out, out_counts, SizeOf(dtype));
  };
  internal::Call::Run(internal::Access::StateOf(team), "all_to_all_v", {internal::TypeTerm(dtype)},
                      check, body);
}

}  // namespace tileweave
