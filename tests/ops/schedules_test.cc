// The algorithms, run and counted without a network.
#include <gtest/gtest.h>

#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <random>

#include "ops/schedules/copies.h"
#include "ops/schedules/sums.h"

namespace tileweave::test {
namespace {

using internal::Hosts;
using internal::Link;
using namespace internal::schedules;  // NOLINT
using Floats = std::vector<float>;

// Runs all ranks' schedules on FP32 values. A send completes only with its receive.
class Cluster {
 public:
  struct Rank {
    Schedule schedule;
    std::array<Floats, 3> areas;
    size_t step = 0;
    bool has_started = false;
    int open = 0;
    std::vector<bool> heard;  // Of each host.
    int depth = 0, next_depth = 0;
    size_t sent = 0;
  };

  Cluster(const Hosts& hosts, const std::function<Schedule(const Party&)>& plan, Link link = {})
      : hosts_(hosts), ranks(hosts.members()) {
    for (int rank = 0; rank < hosts.members(); ++rank) {
      ranks[rank].schedule = plan({hosts, rank, link});
      ranks[rank].heard.resize(hosts.count());
      ranks[rank].heard[hosts.Of(rank)] = true;
    }
  }

  // Without outputs it only counts.
  void Run(size_t inputs = 0, size_t outputs = 0) {
    has_data_ = outputs > 0;
    for (int rank = 0; has_data_ && rank < hosts_.members(); ++rank) {
      Floats& out = ranks[rank].areas[1];
      for (size_t i = 0; i < inputs; ++i) ranks[rank].areas[0].push_back(Input(rank, i));
      for (size_t i = 0; i < outputs; ++i) out.push_back(Input(rank, i));
      ranks[rank].areas[2].assign(ranks[rank].schedule.scratch_bytes / sizeof(float), NAN);
    }
    for (bool moved = true; std::exchange(moved, false);) {
      for (int rank = 0; rank < hosts_.members(); ++rank) moved |= Advance(rank);
    }
    for (const Rank& rank : ranks) {
      ASSERT_EQ(rank.step, rank.schedule.steps.size()) << "a deadlock";
      ASSERT_TRUE(HasHeardAll(rank));
    }
  }

  // Of many sizes, so that each order of a sum gives other bits.
  static float Input(int rank, size_t index) {
    const uint32_t hash = (rank * 7919 + index + 1) * 2654435761U;
    return std::ldexp(static_cast<float>(hash >> 8) - 0x1p23F, static_cast<int>(hash % 7));
  }

  const Floats& out(int rank) const { return ranks[rank].areas[1]; }

 private:
  struct Pair {
    std::deque<Message> sends, receives;
  };

  static bool HasHeardAll(const Rank& rank) { return std::ranges::count(rank.heard, false) == 0; }

  std::byte* At(int rank, Spot spot, size_t bytes) {
    Floats& area = ranks[rank].areas[static_cast<size_t>(spot.area)];
    if (bytes > 0 && spot.offset + bytes > area.size() * sizeof(float))
      throw std::out_of_range("a schedule leaves its memory");
    return reinterpret_cast<std::byte*>(area.data()) + spot.offset;
  }

  void Deliver(int from, int to) {
    for (auto& [sends, receives] = pairs_[{from, to}]; !sends.empty() && !receives.empty();
         sends.pop_front(), receives.pop_front()) {
      const size_t bytes = sends[0].bytes;
      ASSERT_EQ(bytes, receives[0].bytes);
      if (has_data_)
        std::copy_n(At(from, sends[0].spot, bytes), bytes, At(to, receives[0].spot, bytes));
      const bool is_remote = hosts_.Of(from) != hosts_.Of(to);
      ranks[to].next_depth = std::max(ranks[to].next_depth, ranks[from].depth + is_remote);
      ranks[from].sent += is_remote ? bytes : 0;
      for (int host = 0; host < hosts_.count(); ++host)
        news_[to][host] = news_[to][host] || ranks[from].heard[host];
      --ranks[from].open;
      --ranks[to].open;
    }
  }

  bool Advance(int own) {
    Rank& rank = ranks[own];
    if (rank.step == rank.schedule.steps.size() || rank.open > 0) return false;
    const Step& step = rank.schedule.steps[rank.step];
    if (!std::exchange(rank.has_started, !rank.has_started)) {
      news_[own] = rank.heard;
      rank.open = static_cast<int>(step.sends.size() + step.receives.size());
      for (const Message& send : step.sends) {
        const bool is_remote = hosts_.Of(own) != hosts_.Of(send.member);
        EXPECT_TRUE(is_remote
                        ? rank.step > 0 && (send.bytes <= Link::kEagerBytes || HasHeardAll(rank))
                        : rank.step == 0 || HasHeardAll(rank));
        pairs_[{own, send.member}].sends.push_back(send);
        Deliver(own, send.member);
      }
      for (const Message& receive : step.receives) {
        pairs_[{receive.member, own}].receives.push_back(receive);
        Deliver(receive.member, own);
      }
      return true;
    }
    if (has_data_) Compute(own, step);
    rank.heard = news_[own];
    rank.depth = rank.next_depth;
    ++rank.step;
    return true;
  }

  void Compute(int own, const Step& step) {
    for (const auto& [from, to, bytes] : step.copies)
      std::copy_n(At(own, from, bytes), bytes, At(own, to, bytes));
    for (const Fold& fold : step.folds) {
      const size_t bytes = fold.count * sizeof(float);
      std::vector<internal::Addend> inputs;
      inputs.reserve(fold.inputs.size());
      for (const Elements& each : fold.inputs)
        inputs.push_back({At(own, each.spot, bytes), each.dtype});
      ReduceMixed(inputs, fold.order, At(own, fold.result.spot, bytes), DType::kFp32, fold.count,
                  ReduceOp::kSum, 1);
    }
  }

  const Hosts& hosts_;
  bool has_data_ = false;
  std::map<std::pair<int, int>, Pair> pairs_;
  std::map<int, std::vector<bool>> news_;

 public:
  std::vector<Rank> ranks;
};

// Every number of hosts, with one rank on each, and with several in any order.
std::vector<Hosts> Layouts() {
  std::vector<Hosts> layouts;
  std::mt19937 random(3);
  for (int count = 2; count <= 13; ++count) {
    layouts.emplace_back(count, [](int member) { return member; });
    layouts.emplace_back(2 * count + 1, [&](int member) {
      return member < count ? member : static_cast<int>(random() % count);
    });
  }
  return layouts;
}

float SumInTheFixedOrder(const Hosts& hosts, size_t index) {
  Floats sums;
  for (int host = 0; host < hosts.count(); ++host) {
    float& sum = sums.emplace_back();
    for (const int member : hosts.Members(host)) sum += Cluster::Input(member, index);
  }
  while (sums.size() > 1) {
    const size_t goal = std::bit_floor(sums.size() - 1);
    for (size_t at = 0; sums.size() > goal; ++at) {
      sums[at] += sums[at + 1];
      sums.erase(sums.begin() + at + 1);
    }
  }
  return sums[0];
}

Sum OfFloats(Sum::Goal goal, int64_t count, int root = 0) {
  return {goal, count, DType::kFp32, DType::kFp32, DType::kFp32, root};
}

TEST(Schedules, AllSumsHaveTheSameBits) {
  using enum SumAlgorithm;
  for (const Hosts& hosts : Layouts()) {
    for (const int64_t count : {0, 1, 101, hosts.members() <= 5 ? 600'011 : 37}) {
      Floats expected(count);
      for (int64_t i = 0; i < count; ++i) expected[i] = SumInTheFixedOrder(hosts, i);
      for (const Sum::Goal goal : {Sum::Goal::kAll, Sum::Goal::kRoot, Sum::Goal::kScattered}) {
        for (const SumAlgorithm algorithm : {kDoubling, kHalving, kSlices}) {
          if (algorithm == kHalving && goal != Sum::Goal::kAll) continue;
          const Sum sum = OfFloats(goal, count, static_cast<int>(count % hosts.members()));
          Cluster cluster(hosts, [&](const Party& party) { return Plan(party, sum, algorithm); });
          cluster.Run(count, count);
          for (int rank = 0; rank < hosts.members(); ++rank) {
            if (goal == Sum::Goal::kRoot && rank != sum.root) continue;
            const bool scatters = goal == Sum::Goal::kScattered;
            const internal::Range part =
                internal::SplitEvenly(count, scatters ? hosts.members() : 1, scatters ? rank : 0);
            ASSERT_TRUE(std::equal(expected.begin() + part.begin, expected.begin() + part.end(),
                                   cluster.out(rank).begin()))
                << hosts.members() << " ranks on " << hosts.count() << ", count " << count;
          }
        }
      }
    }
  }
}

TEST(Schedules, CopiesBringEachPartToItsPlace) {
  for (const Hosts& hosts : Layouts()) {
    const int members = hosts.members();
    for (const size_t count : {1, members <= 5 ? 70'001 : 9}) {
      const size_t bytes = count * sizeof(float);
      // `source` gives the rank and the index that an element of an output comes from.
      const auto check = [&](const auto& plan, size_t parts, const auto& source) {
        Cluster cluster(hosts, plan, {.bytes_per_second = 1e6});
        cluster.Run(members * count, parts * count);
        for (int rank = 0; rank < members; ++rank) {
          for (size_t i = 0; i < parts * count; ++i) {
            const auto [from, index] = source(rank, i);
            ASSERT_EQ(cluster.out(rank)[i], Cluster::Input(from, index)) << members;
          }
        }
      };
      for (const CopyAlgorithm way : {CopyAlgorithm::kTree, CopyAlgorithm::kRing}) {
        check([&](const Party& party) { return PlanAllGather(party, bytes, way); }, members,
              [&](int, size_t i) { return std::pair(i / count, i % count); });
        for (int root = 0; root < members; ++root)
          check([&](const Party& party) { return PlanBroadcast(party, bytes, root, way); }, 1,
                [&](int, size_t i) { return std::pair(root, i); });
      }
      const int root = members - 1;
      check([&](const Party& party) { return PlanScatter(party, bytes, root); }, 1,
            [&](int rank, size_t i) { return std::pair(root, rank * count + i); });
      check([&](const Party& party) { return PlanGather(party, bytes, root); }, members,
            [&](int rank, size_t i) {
              return rank == root ? std::pair<int, size_t>(i / count, i % count)
                                  : std::pair(rank, i);
            });
      check([&](const Party& party) { return PlanAllToAll(party, bytes); }, members,
            [&](int rank, size_t i) { return std::pair(i / count, rank * count + i % count); });
    }
  }
}

TEST(Schedules, SmallSumsTakeFewStepsAndLargeOnesFewBytes) {
  for (const Link link : {Link{1e9 / 8, 200e-6}, Link{100e9 / 8, 2e-6, 1e-6}}) {
    for (const int count : {2, 3, 6, 16, 33, 63, 64}) {
      const Hosts hosts(count, [](int member) { return member; });
      const auto run = [&](int64_t floats) {
        const Sum sum = OfFloats(Sum::Goal::kAll, floats);
        Cluster cluster(hosts, [&](const Party& party) { return Plan(party, sum); }, link);
        cluster.Run();
        return cluster.ranks;
      };
      for (const Cluster::Rank& rank : run(2))
        EXPECT_LE(rank.depth, std::bit_width(count - 1U) + 2);
      for (const Cluster::Rank& rank : run(16 << 20)) EXPECT_LT(rank.sent, 2 * (64 << 20));
    }
  }
}

}  // namespace
}  // namespace tileweave::test
