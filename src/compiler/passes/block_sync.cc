#include "compiler/passes/block_sync.h"

namespace tileweave::pto {
namespace {

// An access is compared with this many others at most, which keeps the time linear. If
// there are more, it waits for the older half of them.
constexpr int kMaxLookBack = 512;

int Index(Pipe pipe) { return static_cast<int>(pipe); }

template <typename Visit>
void ForEachPipe(PipeSet pipes, Visit visit) {
  for (; pipes != 0; pipes &= pipes - 1) visit(__builtin_ctz(pipes));
}

// Vector clocks. known[y][x] > t: pipe y has waited until x finished its work of time t, and has
// learnt all that x knew then. Time 0 is all before the block; statement i of iteration k is k·n +
// i.
using Clock = std::array<int, kNumPipes>;
using Clocks = std::array<Clock, kNumPipes>;

void Learn(Clock& learner, const Clock& source, int pipe, int time) {
  for (int x = 0; x < kNumPipes; ++x) learner[x] = std::max(learner[x], source[x]);
  learner[pipe] = std::max(learner[pipe], time + 1);
}

bool KnowsComplete(const Clocks& known, int pipe, const Access& access, int time) {
  if ((access.before >> pipe & 1) != 0) return true;
  for (unsigned rest = access.before | SetOf(access.last); rest != 0; rest &= rest - 1) {
    if (known[pipe][__builtin_ctz(rest)] > time) return true;
  }
  return false;
}

bool IsOrdered(const Clocks& known, const Access& earlier, int time, const Access& later) {
  if ((later.after & SetOf(earlier.last)) != 0) return true;
  for (unsigned rest = later.after | SetOf(later.first); rest != 0; rest &= rest - 1) {
    if (KnowsComplete(known, __builtin_ctz(rest), earlier, time)) return true;
  }
  return false;
}

class BlockSynchronizer {
 public:
  BlockSynchronizer(Block* block, ArrayRef<Statement> statements, bool repeats,
                    const EventIds& usable, const OpenHazards* open, Places& places)
      : block_(block),
        statements_(statements),
        count_(statements.size()),
        usable_(usable),
        open_(open),
        places_(places),
        last_iteration_(repeats ? 1 : 0) {
    for (const Statement& statement : statements) {
      for (const Access& access : statement.summary.accesses) {
        const Phase& phase = places[access.place].phase;
        if (repeats && phase.scope == block && isa<scf::ForOp>(block->getParentOp()))
          last_iteration_ = std::max(last_iteration_, std::min(phase.modulus, kMaxDistance));
      }
    }
  }

  BlockSync Run() {
    // A round trip of flags orders a pipe against itself, so barriers are chosen last.
    Cover(false);
    AssignEventIds(edges_, statements_, usable_);
    Cover(true);
    return {edges_, Summarize()};
  }

 private:
  struct Pending {
    const Access* access;
    int time;
  };

  // Goes through the statements of some iterations with the edges so far. `visit` may add edges.
  template <typename Visit>
  void Replay(int last_iteration, Visit visit) {
    waiting_.assign(count_ + 2, {});
    for (size_t i = 0; i < edges_.size(); ++i) waiting_[edges_[i].wait_before].push_back(i);
    known_ = {};
    history_.assign(1, known_);
    for (int iteration = 0; iteration <= last_iteration; ++iteration) {
      for (int i = 1; i <= count_; ++i) {
        for (const size_t edge : waiting_[i]) Wait(edges_[edge], iteration);
        if (const std::optional<Edge>& own = statements_[i - 1].own_flag) Wait(*own, iteration);
        visit(iteration, i);
        const Clocks before = known_;
        for (int y = 0; y < kNumPipes; ++y) {
          ForEachPipe(statements_[i - 1].summary.waited[y],
                      [&](int x) { Learn(known_[y], before[x], x, iteration * count_ + i - 1); });
        }
        history_.push_back(known_);
      }
      for (const size_t edge : waiting_[count_ + 1]) Wait(edges_[edge], iteration);
    }
  }

  void Wait(const Edge& edge, int iteration) {
    const int time =
        iteration < edge.distance ? 0 : (iteration - edge.distance) * count_ + edge.set_after;
    // The scalar unit issues every op, so all later ones wait with it.
    ForEachPipe(edge.to == Pipe::kS ? kAllPipes : SetOf(edge.to), [&](int y) {
      ForEachPipe(SetOf(edge.from), [&](int x) { Learn(known_[y], history_[time][x], x, time); });
    });
  }

  bool IsOpen(const Access& earlier, const Access& later, int iteration) const {
    return open_ == nullptr ||
           open_->pairs.contains({earlier.op, later.op, iteration > 0 ? block_ : nullptr});
  }

  std::vector<Pending>& List(Space space, int pipe, bool writes) {
    return pending_[static_cast<int>(space)][pipe][writes];
  }

  // The latest access in `list` that conflicts with `later` and is not ordered before it.
  std::optional<Pending> LatestUnordered(ArrayRef<Pending> list, const Access& later,
                                         int iteration) {
    // The last iteration that is looked at stands for all later ones.
    const int distance = iteration > 0 && iteration == last_iteration_ ? INT_MAX : iteration;
    int looked_at = 0;
    for (const Pending& pending : llvm::reverse(list)) {
      Access plain = *pending.access;
      plain.before = 0;
      if (IsOrdered(known_, plain, pending.time, later)) break;
      if ((pending.access->before == 0 ||
           !IsOrdered(known_, *pending.access, pending.time, later)) &&
          IsOpen(*pending.access, later, iteration) &&
          places_.Overlap(pending.access->place, later.place, block_, distance))
        return pending;
      if (++looked_at == kMaxLookBack) return list[(&pending - list.data()) + kMaxLookBack / 2];
    }
    return std::nullopt;
  }

  // Adds the edge for the statement's most recent hazard, which may cover others. False if it has
  // none.
  bool CoverOne(int iteration, int i, bool same_pipe) {
    std::optional<Pending> worst;
    const Access* victim = nullptr;
    for (const Access& later : statements_[i - 1].summary.accesses) {
      const Space space = places_[later.place].space;
      for (int pipe = 0; pipe < kNumPipes; ++pipe) {
        if ((pipe == Index(later.first)) != same_pipe) continue;
        for (const bool writes : {true, false}) {
          // Two pipes cannot even read an accumulator at once.
          if (!writes && !later.writes && (space != Space::kAcc || same_pipe)) continue;
          const std::optional<Pending> found =
              LatestUnordered(List(space, pipe, writes), later, iteration);
          if (!found || (worst && found->time <= worst->time)) continue;
          worst = found;
          victim = &later;
        }
      }
    }
    if (!worst) return false;
    Edge edge = {worst->access->last,        victim->first, worst->time, i, iteration, {},
                 {{*worst->access, *victim}}};
    if (!same_pipe && usable_[Index(edge.from)][Index(edge.to)] == 0)
      edge.from = edge.to = Pipe::kAll;
    if (edge.from == edge.to) {
      edge.set_after = i - 1;
      edge.distance = 0;
    } else if (iteration > 0) {
      // The wait must come first in the body, or the flag would be set twice in a row.
      edge.set_after = std::max(edge.set_after, i);
    }
    waiting_[i].push_back(edges_.size());
    edges_.push_back(edge);
    Wait(edge, iteration);
    return true;
  }

  void Remember(const Access& access, int time) {
    std::vector<Pending>& list =
        List(places_[access.place].space, Index(access.last), access.writes);
    // What orders this access orders an earlier one of its pipe, unless that depends on its
    // running.
    const auto recent = list.end() - std::min<ptrdiff_t>(list.size(), kMaxLookBack);
    if (access.before == 0 && open_ == nullptr)
      list.erase(std::remove_if(recent, list.end(),
                                [&](const Pending& p) { return p.access->place == access.place; }),
                 list.end());
    list.push_back({&access, time});
  }

  // Orders the accesses of iteration 0 before those that conflict, there and in later iterations.
  void Cover(bool same_pipe) {
    pending_ = {};
    Replay(last_iteration_, [&](int iteration, int i) {
      while (CoverOne(iteration, i, same_pipe)) {
      }
      if (iteration > 0) return;
      for (const Access& access : statements_[i - 1].summary.accesses) Remember(access, i);
    });
  }

  Summary Summarize() {
    Summary summary;
    std::vector<std::pair<Access, int>> accesses;
    const auto waited_by = [&](int pipe) {
      PipeSet pipes = 0;
      for (int x = 0; x < kNumPipes; ++x) pipes |= known_[pipe][x] > 0 ? 1 << x : 0;
      return pipes;
    };
    Replay(0, [&](int, int i) {
      for (Access access : statements_[i - 1].summary.accesses) {
        ForEachPipe(access.after | SetOf(access.first),
                    [&](int pipe) { access.after |= waited_by(pipe); });
        accesses.emplace_back(access, i);
      }
      for (int from = 0; from < kNumPipes; ++from) {
        for (int to = 0; to < kNumPipes; ++to)
          summary.ids[from][to] |= statements_[i - 1].summary.ids[from][to];
      }
    });
    for (const Edge& edge : edges_) {
      if (edge.distance > 0) Wait(edge, edge.distance);
      for (const int id : edge.ids) summary.ids[Index(edge.from)][Index(edge.to)] |= 1 << id;
    }
    for (int pipe = 0; pipe < kNumPipes; ++pipe) summary.waited[pipe] = waited_by(pipe);

    DenseMap<std::tuple<int, int, int, int, Operation*>, size_t> seen;
    for (auto& [access, time] : accesses) {
      PipeSet before = 0;
      for (int pipe = 0; pipe < kNumPipes; ++pipe)
        before |= KnowsComplete(known_, pipe, access, time) ? 1 << pipe : 0;
      access.before = before;
      if (places_[access.place].phase.scope == block_)
        access.place = places_.WithPhase(access.place, {});
      const auto [entry, added] =
          seen.try_emplace({access.place, Index(access.first), Index(access.last), access.writes,
                            open_ != nullptr ? access.op : nullptr},
                           summary.accesses.size());
      if (added) summary.accesses.push_back(access);
      summary.accesses[entry->second].after &= access.after;
      summary.accesses[entry->second].before &= access.before;
    }
    return summary;
  }

  Block* block_;
  ArrayRef<Statement> statements_;
  int count_;
  const EventIds& usable_;
  const OpenHazards* open_;
  Places& places_;
  int last_iteration_;
  std::vector<Edge> edges_;
  // The edges whose wait stands before each statement.
  std::vector<SmallVector<size_t, 2>> waiting_;
  Clocks known_ = {};
  // The clocks after each time.
  std::vector<Clocks> history_;
  // The accesses of iteration 0 so far, by space, pipe, and whether they write.
  std::array<std::array<std::array<std::vector<Pending>, 2>, kNumPipes>, kNumSpaces> pending_;
};

}  // namespace

BlockSync SyncBlock(Block* block, ArrayRef<Statement> statements, bool repeats,
                    const EventIds& usable, const OpenHazards* open, Places& places) {
  return BlockSynchronizer(block, statements, repeats, usable, open, places).Run();
}

}  // namespace tileweave::pto
