#include "ops/moe/routing.h"

#include <algorithm>
#include <numeric>

#include "base/check.h"
#include "ops/parts/counted_exchange.h"

namespace tileweave::internal {
namespace {

constexpr int64_t kMaxExperts = int64_t{1} << 20;
constexpr int64_t kMaxSlots = INT32_MAX;

// The part of SplitEvenly(total, parts, ·) that holds `item`.
int PartHolding(int64_t total, int parts, int64_t item) {
  const int64_t base = total / parts;
  const int64_t in_longer = total % parts * (base + 1);
  return static_cast<int>(item < in_longer ? item / (base + 1)
                                           : total % parts + (item - in_longer) / base);
}

// A rank's header has the rows that it expects, or -1, and then this for each rank.
struct Traffic {
  int32_t visitors;
  int32_t slots;
};

}  // namespace

void CheckRoutes(const Routes& routes) {
  Require(routes.experts >= 1 && routes.experts <= kMaxExperts,
          "there are {} experts; there must be from 1 to {}", routes.experts, kMaxExperts);
  Require(routes.tokens >= 0 && routes.top_k >= 0 &&
              routes.tokens <= kMaxSlots / std::max<int64_t>(routes.top_k, 1),
          "there are {} tokens with {} slots each; a rank must have from 0 to {} slots",
          routes.tokens, routes.top_k, kMaxSlots);
  const int64_t slots = routes.tokens * routes.top_k;
  Require(std::ssize(routes.ids) == slots &&
              (routes.weights.empty() || std::ssize(routes.weights) == slots),
          "there are {} ids and {} weights; {} tokens with {} slots each need {}",
          routes.ids.size(), routes.weights.size(), routes.tokens, routes.top_k, slots);
  for (int64_t slot = 0; slot < slots; ++slot) {
    const int64_t id = routes.ids[slot];
    if (id >= -1 && id < routes.experts) continue;
    Throw(ErrorKind::kInvalidArgument,
          "token {} has expert id {}; it must be from 0 to {}, since all ranks together are said "
          "to hold {} experts, or -1 for none",
          slot / routes.top_k, id, routes.experts - 1, routes.experts);
  }
}

Routing::Routing(Call& call, const Routes& routes, std::optional<int64_t> expected)
    : visitors_(call.size()),
      guest_starts_(call.size() + 1),
      row_starts_(SplitEvenly(routes.experts, call.size(), call.rank()).size + 1) {
  SortByExpert(Trade(call, SortByRank(routes), expected));
}

Routing::SlotsByMember Routing::SortByRank(const Routes& routes) {
  const auto members = static_cast<int>(visitors_.size());
  SlotsByMember slots(members);
  for (int64_t slot = 0; slot < std::ssize(routes.ids); ++slot) {
    const int64_t id = routes.ids[slot];
    if (id < 0) continue;
    const int member = PartHolding(routes.experts, members, id);
    std::vector<int64_t>& visitors = visitors_[member];
    const int64_t token = slot / routes.top_k;
    if (visitors.empty() || visitors.back() != token) visitors.push_back(token);
    slots[member].push_back(
        {static_cast<int32_t>(visitors.size() - 1),
         static_cast<int32_t>(id - SplitEvenly(routes.experts, members, member).begin),
         routes.weights.empty() ? 1 : routes.weights[slot]});
  }
  return slots;
}

Routing::Arrivals Routing::Trade(Call& call, const SlotsByMember& slots,
                                 std::optional<int64_t> expected) {
  const int members = call.size();
  std::vector<Slot> outgoing;
  std::vector<int64_t> starts = {0};
  for (const std::vector<Slot>& each : slots) {
    outgoing.insert(outgoing.end(), each.begin(), each.end());
    starts.push_back(std::ssize(outgoing));
  }
  const auto write = [&](std::byte* header) {
    *reinterpret_cast<int64_t*>(header) = expected.value_or(-1);
    auto* own = reinterpret_cast<Traffic*>(header + sizeof(int64_t));
    for (int to = 0; to < members; ++to)
      own[to] = {static_cast<int32_t>(visitors_[to].size()),
                 static_cast<int32_t>(slots[to].size())};
  };
  const auto bytes_of = [](const std::vector<int64_t>& list) {
    return [&list](int member) {
      constexpr int64_t kWidth = sizeof(Slot);
      return Range{list[member] * kWidth, Between(list, member).size * kWidth};
    };
  };
  const auto sent = bytes_of(starts);
  CountedExchange exchange(call, sizeof(int64_t) + members * sizeof(Traffic), write,
                           reinterpret_cast<const std::byte*>(outgoing.data()), sent);

  Arrivals incoming = {{}, {0}};
  std::vector<int64_t> rows(members);
  size_t most_slots = 0;
  for (int from = 0; from < members; ++from) {
    const auto* traffic =
        reinterpret_cast<const Traffic*>(exchange.HeaderOf(from) + sizeof(int64_t));
    guest_starts_[from + 1] = guest_starts_[from] + traffic[call.rank()].visitors;
    incoming.starts.push_back(incoming.starts.back() + traffic[call.rank()].slots);
    for (int to = 0; to < members; ++to) {
      rows[to] += traffic[to].slots;
      most_slots = std::max<size_t>(most_slots, traffic[to].slots);
      if (to != from) most_visitors_ = std::max<int64_t>(most_visitors_, traffic[to].visitors);
    }
  }
  for (int member = 0; member < members; ++member) {
    const auto claim = call.ValueFrom<int64_t>(exchange.round(), member);
    if (claim < 0 || claim == rows[member]) continue;
    call.Refuse(exchange.round(), ErrorKind::kMismatch,
                fmt::format("the ranks disagree: the routes give {} rows to the experts of rank "
                            "{}, which has passed {}",
                            rows[member], call.team().WorldRank(member), claim));
  }
  incoming.slots.resize(incoming.starts.back());
  exchange.Finish(reinterpret_cast<std::byte*>(incoming.slots.data()), bytes_of(incoming.starts),
                  most_slots * sizeof(Slot));
  return incoming;
}

void Routing::SortByExpert(const Arrivals& incoming) {
  for (const Slot& slot : incoming.slots) ++row_starts_[slot.expert + 1];
  std::partial_sum(row_starts_.begin(), row_starts_.end(), row_starts_.begin());
  rows_.resize(row_starts_.back());
  std::vector<int64_t> next = row_starts_;
  for (size_t member = 0; member < visitors_.size(); ++member) {
    const Range own = Between(incoming.starts, static_cast<int64_t>(member));
    for (const Slot& slot : std::span(incoming.slots).subspan(own.begin, own.size))
      rows_[next[slot.expert]++] = {guest_starts_[member] + slot.visitor, slot.weight};
  }
}

}  // namespace tileweave::internal
