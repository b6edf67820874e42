#include "cli/collective_cases.h"

#include <array>

#include "tileweave/collectives.h"

namespace tileweave::cli {

std::span<const CollectiveCase> CollectiveCases() {
  using C = const CollectiveCall&;
  static constexpr std::array<CollectiveCase, 10> kCases = {{
      {"all_reduce", [](C c) { AllReduce(c.team, c.in, c.out, c.count, c.dtype); }},
      {"reduce", [](C c) { Reduce(c.team, c.in, c.out, c.count, c.dtype, c.root); }},
      {"all_gather", [](C c) { AllGather(c.team, c.in, c.out, c.part(), c.dtype); }},
      {"reduce_scatter", [](C c) { ReduceScatter(c.team, c.in, c.out, c.part(), c.dtype); }},
      {"all_to_all", [](C c) { AllToAll(c.team, c.in, c.out, c.part(), c.dtype); }},
      {"all_to_all_v",
       [](C c) { AllToAllV(c.team, c.in, c.part_counts, c.out, c.part_counts, c.dtype); }},
      {"broadcast", [](C c) { Broadcast(c.team, c.out, c.count, c.dtype, c.root); }},
      {"gather", [](C c) { Gather(c.team, c.in, c.out, c.part(), c.dtype, c.root); }},
      {"scatter", [](C c) { Scatter(c.team, c.in, c.out, c.part(), c.dtype, c.root); }},
      {"send_receive",
       [](C c) {
         const int size = c.team.size();
         SendReceive(c.team, c.in, c.count, (c.team.rank() + 1) % size, c.out, c.count,
                     (c.team.rank() + size - 1) % size, c.dtype);
       }},
  }};
  return kCases;
}

}  // namespace tileweave::cli
