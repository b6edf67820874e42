#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "runtime/team/call.h"
#include "tileweave/moe.h"

namespace tileweave::internal {

// Throws kInvalidArgument, naming the token if it is an id that is wrong.
void CheckRoutes(const Routes& routes);

// Which tokens go where, and what each expert has to do. See tileweave/moe.h for slots and rows.
//
// A token that has slots on a rank is a *guest* there, once. Guests are numbered by their home
// rank, which may be this one, and then by token.
class Routing {
 public:
  struct Row {
    int64_t guest;
    float weight;
  };

  // Exchanges all ranks' checked routes. If a rank has other than the `expected` rows, all throw.
  Routing(Call& call, const Routes& routes, std::optional<int64_t> expected);

  // This rank's tokens that visit `member`, in ascending order.
  std::span<const int64_t> Visitors(int member) const { return visitors_[member]; }

  Range GuestsFrom(int member) const { return Between(guest_starts_, member); }
  int64_t guests() const { return guest_starts_.back(); }

  // The most tokens that any rank sends to another.
  int64_t most_visitors() const { return most_visitors_; }

  int64_t experts() const { return std::ssize(row_starts_) - 1; }  // Of this rank.
  Range RowsOf(int64_t expert) const { return Between(row_starts_, expert); }
  std::span<const Row> rows() const { return rows_; }

 private:
  // As it travels to its expert.
  struct Slot {
    int32_t visitor;
    int32_t expert;  // Among those of its rank.
    float weight;
  };
  using SlotsByMember = std::vector<std::vector<Slot>>;

  struct Arrivals {
    std::vector<Slot> slots;
    std::vector<int64_t> starts;  // By member.
  };

  static Range Between(const std::vector<int64_t>& starts, int64_t index) {
    return {starts[index], starts[index + 1] - starts[index]};
  }

  SlotsByMember SortByRank(const Routes& routes);
  Arrivals Trade(Call& call, const SlotsByMember& slots, std::optional<int64_t> expected);
  void SortByExpert(const Arrivals& incoming);

  std::vector<std::vector<int64_t>> visitors_;
  std::vector<int64_t> guest_starts_;
  int64_t most_visitors_ = 0;
  std::vector<int64_t> row_starts_;
  std::vector<Row> rows_;
};

}  // namespace tileweave::internal
