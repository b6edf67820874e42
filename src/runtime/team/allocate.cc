#include "runtime/team/allocate.h"

#include <algorithm>

#include "base/check.h"

namespace tileweave::internal {
namespace {

struct Offer {
  size_t block = 0;
  size_t needed = 0;
  size_t available = 0;  // Only if `failed`.
  int32_t leader = -1;   // The first rank of the group; -1 for none.
  int32_t failed = 0;
};

// Earlier teams have left different holes in different heaps. So each member offers its first free
// block, and all try again from the highest offer until they are equal.
std::optional<size_t> AgreeOnBlock(Call& call, std::span<const int> group, size_t bytes) {
  HeapAllocator& allocator = call.team().job().allocator();
  for (size_t from = 0;;) {
    std::optional<size_t> block;
    Offer mine;
    if (!group.empty()) {
      block = allocator.Reserve(from, bytes, static_cast<int>(group.size()));
      mine = {block.value_or(0), bytes, block ? 0 : allocator.LargestFree(), group[0], !block};
    }
    const std::vector<Offer> offers = GatherValues(call, mine);
    const auto failure = std::ranges::find(offers, 1, &Offer::failed);
    const bool agreed = std::ranges::all_of(offers, [&](const Offer& offer) {
      return offer.leader < 0 || offer.block == offers[offer.leader].block;
    });
    if (agreed && failure == offers.end()) return block;
    if (block) allocator.Cancel(*block);
    if (failure != offers.end()) {
      call.Refuse(call.Open(), ErrorKind::kOutOfMemory,
                  fmt::format("the heap of rank {} has no room: {} bytes needed, {} bytes "
                              "available{}; raise TILEWEAVE_HEAP",
                              call.team().WorldRank(static_cast<int>(failure - offers.begin())),
                              failure->needed, failure->available,
                              failure->available < failure->needed
                                  ? ""
                                  : ", but not where the other members have room"));
    }
    for (const int member : group) from = std::max(from, offers[member].block);
  }
}

}  // namespace

std::unique_ptr<const SymmetricRegion> AllocateRegion(
    Call& call, std::span<const int> group, size_t bytes,
    FunctionRef<void(const SymmetricRegion&)> prepare) {
  TeamState& team = call.team();
  // Checks the arguments before anything is reserved, and delivers the news of earlier frees.
  team.workspace().Quiet();
  call.Synchronize();
  std::unique_ptr<const SymmetricRegion> region;
  if (const std::optional<size_t> block = AgreeOnBlock(call, group, bytes)) {
    std::vector<int> members;
    for (const int member : group) members.push_back(team.WorldRank(member));
    region = std::make_unique<SymmetricRegion>(team.workspace().job, members, *block, bytes);
    prepare(*region);
  }
  call.Synchronize();
  return region;
}

}  // namespace tileweave::internal
