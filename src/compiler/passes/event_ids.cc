#include <map>

#include "compiler/passes/block_sync.h"

namespace tileweave::pto {
namespace {

// How many statements the two flags would be shifted by, if they became one.
int MergeCost(const Edge& a, const Edge& b) {
  const int weight = a.hazards.size() + b.hazards.size();
  return (std::abs(a.set_after - b.set_after) + std::abs(a.wait_before - b.wait_before)) * weight;
}

// Merges the two neighbours for which that costs least. The first keeps its id.
void MergeCheapest(std::vector<Edge>& edges, size_t first) {
  size_t best = first;
  for (size_t i = first; i + 1 < edges.size(); ++i) {
    if (MergeCost(edges[i], edges[i + 1]) < MergeCost(edges[best], edges[best + 1])) best = i;
  }
  Edge &kept = edges[best], &gone = edges[best + 1];
  kept.set_after = std::max(kept.set_after, gone.set_after);
  kept.wait_before = std::min(kept.wait_before, gone.wait_before);
  kept.distance = std::min(kept.distance, gone.distance);
  kept.hazards.append(gone.hazards);
  edges.erase(edges.begin() + best + 1);
}

// The flags from one pipe to another in one block.
class IdAssigner {
 public:
  IdAssigner(ArrayRef<Statement> statements, Pipe from, Pipe to, unsigned usable)
      : count_(statements.size()), usable_(usable) {
    for (int i = 1; i <= count_; ++i) {
      const unsigned ids =
          statements[i - 1].summary.ids[static_cast<int>(from)][static_cast<int>(to)];
      for (int id = 0; id < kNumEventIds; ++id) {
        if ((ids >> id & 1) != 0) users_[id].push_back(i);
      }
    }
  }

  std::vector<Edge> Run(const std::vector<Edge>& edges) {
    std::vector<Edge> forward, carried;
    for (const Edge& edge : edges) (edge.distance == 0 ? forward : carried).push_back(edge);
    // Flags within an iteration are left what they need, up to half of the ids.
    const int usable = llvm::popcount(usable_);
    const int budget = std::min(llvm::popcount(FreeBetween(0, count_ + 1)),
                                usable - std::min(MostInFlight(forward), (usable + 1) / 2));
    ShrinkCarried(carried, std::max(budget, 1));
    if (budget == 0 && !carried.empty()) {
      // No id is free throughout the loop, but one is between its iterations.
      Edge edge = carried[0];
      std::tie(edge.set_after, edge.wait_before, edge.distance) = std::tuple(count_, count_ + 1, 0);
      forward.push_back(edge);
      carried.clear();
    }
    for (Edge& edge : carried) {
      for (int turn = 0; turn < edge.distance; ++turn) {
        edge.ids.push_back(llvm::countr_zero(FreeBetween(0, count_ + 1)));
        usable_ &= ~(1U << edge.ids.back());
      }
    }
    std::vector<Edge> assigned;
    for (const Edge& edge : forward) AddForward(assigned, edge);
    assigned.insert(assigned.end(), carried.begin(), carried.end());
    return assigned;
  }

 private:
  // The first statement after `after` that uses an id itself.
  int NextUser(int id, int after) const {
    const auto next = std::ranges::upper_bound(users_[id], after);
    return next == users_[id].end() ? count_ + 1 : *next;
  }

  unsigned FreeBetween(int after, int before) const {
    unsigned ids = 0;
    for (int id = 0; id < kNumEventIds; ++id) ids |= NextUser(id, after) >= before ? 1U << id : 0;
    return ids & usable_;
  }

  // Both ends of such flags come in the same order.
  static int MostInFlight(ArrayRef<Edge> edges) {
    int most = 0;
    for (int i = 0, oldest = 0; i < std::ssize(edges); ++i) {
      while (edges[oldest].wait_before <= edges[i].set_after) ++oldest;
      most = std::max(most, i - oldest + 1);
    }
    return most;
  }

  static void ShrinkCarried(std::vector<Edge>& edges, int budget) {
    std::ranges::sort(edges, {}, [](const Edge& edge) {
      return std::tuple(edge.wait_before, edge.set_after, edge.distance);
    });
    std::vector<Edge> kept;
    for (const Edge& edge : edges) {
      kept.push_back(edge);
      while (true) {
        int demand = 0;
        for (const Edge& each : kept) demand += each.distance;
        if (demand <= budget) break;
        Edge& longest = *std::ranges::max_element(kept, {}, &Edge::distance);
        // Two buffers in turn give most of the overlap that more would.
        if (longest.distance > 2 || kept.size() == 1) {
          --longest.distance;
        } else {
          MergeCheapest(kept, 0);
        }
      }
    }
    edges = kept;
  }

  void AddForward(std::vector<Edge>& assigned, const Edge& added) const {
    assigned.push_back(added);
    while (assigned.back().ids.empty()) {
      Edge& edge = assigned.back();
      unsigned free = FreeBetween(edge.set_after, edge.wait_before);
      size_t oldest = assigned.size() - 1;
      for (; oldest > 0 && assigned[oldest - 1].wait_before > edge.set_after; --oldest)
        free &= ~(1U << assigned[oldest - 1].ids[0]);
      if (free != 0) {
        edge.ids.push_back(llvm::countr_zero(free));
      } else if (oldest + 1 < assigned.size()) {
        MergeCheapest(assigned, oldest);
      } else {
        // The statements in between use every id, so wait before the last one is taken.
        int reach = 0;
        for (int id = 0; id < kNumEventIds; ++id)
          reach = std::max(reach, (usable_ >> id & 1) != 0 ? NextUser(id, edge.set_after) : 0);
        edge.wait_before = reach;
      }
    }
  }

  int count_;
  unsigned usable_;
  // For each id, the statements that use it within them.
  std::array<std::vector<int>, kNumEventIds> users_;
};

}  // namespace

void AssignEventIds(std::vector<Edge>& edges, ArrayRef<Statement> statements,
                    const EventIds& usable) {
  std::map<std::pair<Pipe, Pipe>, std::vector<Edge>> by_pipes;
  for (Edge& edge : edges) by_pipes[{edge.from, edge.to}].push_back(std::move(edge));
  edges.clear();
  for (const auto& [pipes, flags] : by_pipes) {
    if (pipes.first == Pipe::kAll) {
      llvm::append_range(edges, flags);
      continue;
    }
    llvm::append_range(
        edges, IdAssigner(statements, pipes.first, pipes.second,
                          usable[static_cast<int>(pipes.first)][static_cast<int>(pipes.second)])
                   .Run(flags));
  }
}

}  // namespace tileweave::pto
