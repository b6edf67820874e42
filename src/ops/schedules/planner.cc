#include "ops/schedules/planner.h"

#include <utility>

namespace tileweave::internal::schedules {

Planner::Planner(const Party& party) : party_(party) { schedule_.steps.reserve(8); }

int Planner::GroupOf(int host) const { return host < 2 * pairs() ? host / 2 : host - pairs(); }

std::vector<Hop> Planner::Hops() const {
  if (!leads()) return {};
  const int group = GroupOf(host());
  const Range all = {0, hosts().count()};
  const auto first_host = [&](int of) { return of + std::min(of, pairs()); };
  const Range first = {first_host(group), 1};
  const Range second = {first.end(), 1};
  if (host() != first.begin) {
    const int partner = Leader(first_host(group));
    return {{partner, true, false, second, first}, {partner, false, true, second, all, true}};
  }
  std::vector<Hop> hops;
  if (group < pairs()) hops.push_back({Leader(host() + 1), false, true, first, second});
  for (int distance = 1; distance < groups(); distance *= 2) {
    const auto heard = [&](int of) {
      const int begin = RoundDown(of, distance);
      return Range{first_host(begin), first_host(begin + distance) - first_host(begin)};
    };
    hops.push_back({Leader(first_host(group ^ distance)), true, true, heard(group),
                    heard(group ^ distance), false, distance});
  }
  if (group < pairs()) hops.push_back({Leader(host() + 1), true, false, all, second, true});
  return hops;
}

void Planner::Agree() {
  if (std::exchange(party_.has_agreed, true)) return;
  for (const Hop& hop : Hops()) {
    Step& step = AddStep();
    if (hop.sends) step.sends.push_back({hop.member});
    if (hop.receives) step.receives.push_back({hop.member});
  }
  Step& step = AddStep();
  if (!leads()) return step.receives.push_back({Leader(host())});
  for (const int member : followers()) step.sends.push_back({member});
}

void Planner::AgreeBefore(size_t longest_message) {
  if (longest_message > Link::kEagerBytes) Agree();
}

void Planner::HandOut(FunctionRef<Message(int, int)> part) {
  const int members = hosts().members();
  const auto is_agent = [&](int member) { return hosts().Agent(host(), member) == rank(); };
  Step& across = AddStep();
  for (int turn = 1; turn < members; ++turn) {
    const int member = (rank() + turn) % members;
    if (hosts().Of(member) == host()) continue;
    if (hosts().Agent(hosts().Of(member), rank()) == member)
      across.sends.push_back(part(member, rank()));
    if (is_agent(member)) across.receives.push_back(part(member, member));
  }
  if (followers().empty()) return;
  Step& round = AddStep();
  for (int member = 0; member < members; ++member) {
    if (!is_agent(member)) round.receives.push_back(part(hosts().Agent(host(), member), member));
    for (const int neighbour : hosts().Members(host())) {
      if (is_agent(member) && neighbour != rank()) round.sends.push_back(part(neighbour, member));
    }
  }
}

Spot Planner::Scratch(size_t bytes) {
  const Spot spot = {Area::kScratch, used_};
  used_ += RoundUp(bytes, kCacheLine);
  schedule_.scratch_bytes = std::max(schedule_.scratch_bytes, used_);
  return spot;
}

}  // namespace tileweave::internal::schedules
