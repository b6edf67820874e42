#include <cmath>
#include <deque>

#include "runtime/access.h"
#include "support/quantized_matrix.h"
#include "support/ranks.h"
#include "support/simple_executor.h"

namespace tileweave::test {
namespace {

// All ranks' tokens and routes, which each rank can make.
struct Mixture {
  struct Slot {
    int home;
    int64_t token;
    int64_t expert;
    double weight;
  };

  Mixture(const std::vector<int64_t>& tokens_of, int64_t num_experts, int64_t slots_each,
          uint64_t seed, int64_t only = -1)
      : tokens(tokens_of), experts(num_experts), top_k(slots_each) {
    std::mt19937_64 random(seed);
    for (const int64_t count : tokens) {
      ids.emplace_back();
      weights.emplace_back();
      for (int64_t slot = 0; slot < count * top_k; ++slot) {  // With repeats, and some left out.
        ids.back().push_back(only >= 0 ? only : static_cast<int64_t>(random() % (experts + 1)) - 1);
        weights.back().push_back(Pick(std::array{0.5F, 1.0F, -2.0F}, random));
      }
    }
  }

  Routes RoutesOf(int rank) const {
    return {experts, tokens[rank], top_k, ids[rank], weights[rank]};
  }
  RowShard ExpertsOf(int rank) const {
    return ShardOfRows(experts, static_cast<int>(tokens.size()), rank);
  }

  std::vector<Slot> RowsOf(int rank) const {
    std::vector<Slot> rows;
    const RowShard own = ExpertsOf(rank);
    for (int64_t expert = own.first; expert < own.first + own.count; ++expert) {
      for (int home = 0; home < std::ssize(tokens); ++home) {
        for (int64_t slot = 0; slot < std::ssize(ids[home]); ++slot) {
          if (ids[home][slot] == expert)
            rows.push_back({home, slot / top_k, expert, weights[home][slot]});
        }
      }
    }
    return rows;
  }

  // For each of the rank's tokens, Σ weight · result(slot, the expert's rank, the row there).
  Dense Combined(int rank, int64_t cols,
                 const std::function<Dense(const Slot&, int, int64_t)>& result) const {
    Dense sums(tokens[rank], cols);
    for (int owner = 0; owner < std::ssize(tokens); ++owner) {
      for (int64_t row = -1; const Slot& slot : RowsOf(owner)) {
        ++row;
        if (slot.home != rank) continue;
        const Dense part = result(slot, owner, row);
        for (int64_t j = 0; j < cols; ++j) sums.at(slot.token, j) += slot.weight * part.values[j];
      }
    }
    return sums;
  }

  std::vector<int64_t> tokens;
  int64_t experts;
  int64_t top_k;
  std::vector<std::vector<int64_t>> ids;
  std::vector<std::vector<float>> weights;
};

// One projection of all experts, and this rank's part in every format by turns.
class Layer {
 public:
  Layer(const Mixture& mixture, int rank, int64_t k, int64_t n, uint64_t seed)
      : all_biases_(SmallIntegers(mixture.experts, n, seed)),
        biases_(all_biases_.Rows(mixture.ExpertsOf(rank).first, mixture.ExpertsOf(rank).count),
                DType::kBf16) {
    for (int64_t expert = 0; expert < mixture.experts; ++expert) {
      QuantizedMatrix weight =
          QuantizedMatrix::Simple(n, k, kQuantizedFormats[expert % 4], seed + expert);
      all_.push_back(weight.Values().Transposed());
      if (expert < mixture.ExpertsOf(rank).first || std::ssize(refs_) == biases_.view().rows)
        continue;
      refs_.push_back(expert % 3 == 0
                          ? WeightRef(plain_.emplace_back(all_.back(), DType::kFp32).view())
                          : WeightRef(packed_.emplace_back(weight.view())));
    }
  }

  Experts experts() const { return {refs_, biases_.view()}; }

  Dense Apply(const Dense& row, int64_t expert) const {
    Dense result = all_biases_.Rows(expert, 1);
    result.AddProduct(row, all_[expert]);
    return result;
  }

 private:
  std::vector<Dense> all_;
  Dense all_biases_;
  TestMatrix biases_;
  std::deque<TestMatrix> plain_;
  std::deque<PackedWeight> packed_;
  std::vector<WeightRef> refs_;
};

void CheckOutbound(Team& team, const Mixture& mixture, int64_t k, int64_t n, Format format,
                   const MoeOptions& options) {
  const int rank = team.rank();
  const std::vector<Mixture::Slot> rows = mixture.RowsOf(rank);
  const Layer layer(mixture, rank, k, n, 1);
  const auto tokens = [&](int home) {
    return QuantizedMatrix::Simple(mixture.tokens[home], k, format, home);
  };
  std::vector<Dense> all;
  all.reserve(team.size());
  for (int home = 0; home < team.size(); ++home) all.push_back(tokens(home).Values());
  Dense dispatched(std::ssize(rows), k);
  Dense products(std::ssize(rows), n);
  std::vector<int64_t> counts(mixture.ExpertsOf(rank).count);
  for (int64_t row = 0; const Mixture::Slot& slot : rows) {
    dispatched.Paste(all[slot.home].Rows(slot.token, 1), row, 0);
    products.Paste(layer.Apply(dispatched.Rows(row, 1), slot.expert), row, 0);
    ++counts[slot.expert - mixture.ExpertsOf(rank).first];
    ++row;
  }
  EXPECT_EQ(MoeCountRows(team, mixture.RoutesOf(rank)), counts);
  const TestMatrix copies(dispatched.rows, k, DType::kFp32, Layout::kPadded);
  MoeDispatch(team, mixture.RoutesOf(rank),
              TestMatrix(all[rank], DType::kBf16, Layout::kSparse).view(), copies.view(), options);
  EXPECT_TRUE(copies.Equals(dispatched));
  const TestMatrix out(products.rows, n, DType::kFp32, Layout::kPaddedTransposed);
  AllToAllVGroupedMatmul(team, mixture.RoutesOf(rank), tokens(rank).view(), layer.experts(),
                         out.view(), options);
  EXPECT_TRUE(out.Equals(products));
}

void CheckHomebound(Team& team, const Mixture& mixture, int64_t k, int64_t n,
                    const MoeOptions& options) {
  const int rank = team.rank();
  const Layer layer(mixture, rank, k, n, 2);
  std::vector<Dense> rows;
  rows.reserve(team.size());
  for (int owner = 0; owner < team.size(); ++owner)
    rows.push_back(SmallIntegers(std::ssize(mixture.RowsOf(owner)), k, owner));
  const TestMatrix own(rows[rank], DType::kFp16, Layout::kReversed);
  const TestMatrix sums(mixture.tokens[rank], k, DType::kBf16, Layout::kPadded);
  MoeCombine(team, mixture.RoutesOf(rank), own.view(), sums.view(), options);
  EXPECT_TRUE(
      sums.Equals(mixture.Combined(rank, k, [&](const Mixture::Slot&, int owner, int64_t row) {
        return rows[owner].Rows(row, 1);
      })));
  const TestMatrix out(mixture.tokens[rank], n, DType::kFp32, Layout::kSparse);
  GroupedMatmulAllToAllV(team, mixture.RoutesOf(rank), own.view(), layer.experts(), out.view(),
                         options);
  EXPECT_TRUE(
      out.Equals(mixture.Combined(rank, n, [&](const Mixture::Slot& slot, int owner, int64_t row) {
        return layer.Apply(rows[owner].Rows(row, 1), slot.expert);
      })));
}

Dense GatedRow(const Dense& row, Gating gating) {
  Dense hidden(1, row.cols / 2);
  for (int64_t j = 0; j < hidden.cols; ++j) {
    const bool plain = gating == Gating::kSwiGlu;
    const double gate = plain ? row.values[j] : std::min(row.values[2 * j], 7.0);
    const double up =
        plain ? row.values[hidden.cols + j] : std::clamp(row.values[2 * j + 1], -7.0, 7.0) + 1;
    hidden.values[j] = gate / (1 + std::exp(-gate * (plain ? 1 : 1.702))) * up;
  }
  return hidden;
}

Dense CheckFfn(Team& team, const Mixture& mixture, int64_t h, int64_t width, Gating gating,
               const MoeOptions& options) {
  const int rank = team.rank();
  const Layer gate_up(mixture, rank, h, 2 * width, 3);
  const Layer down(mixture, rank, width, h, 4);
  Dense x = Normals(mixture.tokens[rank], h, DType::kFp32, rank);
  // Gates then spread by about 5, on both sides of the clamp.
  for (double& value : x.values) value = RoundTo(value * 2 / std::sqrt(h), DType::kFp32);
  const TestMatrix out(x.rows, h, DType::kFp32, Layout::kPadded);
  MoeFfn(team, mixture.RoutesOf(rank), TestMatrix(x, DType::kFp32).view(), gate_up.experts(),
         down.experts(), out.view(), gating, options);
  const Dense expected = mixture.Combined(rank, h, [&](const Mixture::Slot& slot, int, int64_t) {
    return down.Apply(GatedRow(gate_up.Apply(x.Rows(slot.token, 1), slot.expert), gating),
                      slot.expert);
  });
  Dense actual = out.Values();
  int64_t wrong = 0;
  for (size_t i = 0; i < actual.values.size(); ++i)
    wrong += std::abs(actual.values[i] - expected.values[i]) <=
                     0x1p-11 * std::max(std::abs(expected.values[i]), 1.0)
                 ? 0
                 : 1;
  EXPECT_EQ(wrong, 0);
  return actual;
}

void CheckMixture(Team& team, const Mixture& mixture, int64_t k, int64_t n, uint64_t turn,
                  const MoeOptions& options = {}) {
  SCOPED_TRACE(testing::Message() << "turn " << turn << ", rank " << team.rank());
  CheckOutbound(team, mixture, k, n, kQuantizedFormats[turn % 4], options);
  CheckHomebound(team, mixture, k, n, options);
  CheckFfn(team, mixture, k, n, static_cast<Gating>(turn % 2), options);
}

void CheckRandomMixtures(Team& team, uint64_t turns) {
  std::mt19937_64 random(team.size());
  for (uint64_t turn = 0; turn < turns; ++turn) {
    const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
    std::vector<int64_t> tokens(team.size());
    for (int64_t& count : tokens) count = below(4) == 0 ? 0 : below(30);
    const Mixture mixture = {tokens, 1 + below(9), below(5), turn};
    const int64_t k = turn == 3 ? 0 : below(45);
    CheckMixture(team, mixture, k, turn == 4 ? 0 : below(40), turn);
  }
}

using Moe = FabricTest;

TEST_P(Moe, RandomRoutesAndShapes) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) { CheckRandomMixtures(runtime.world(), 16); });
}

TEST_P(Moe, OneRankSendsThirtyWorkspacesToOneExpert) {
  JobOptions job(2);
  job.common.heap_bytes = 48 << 10;
  RunRanks(GetParam(), job, [](Runtime& runtime) {
    CheckMixture(runtime.world(), {{6000, 0}, 2, 1, 1, /*only=*/1}, 33, 3, 0);
  });
}

TEST_P(Moe, NeitherOverlapNorThreadsChangeABit) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    const Mixture mixture({300, 200, 250}, 9, 3, 5);
    SimpleExecutor threads(3);
    const Dense overlapped = CheckFfn(team, mixture, 40, 33, Gating::kSwiGlu, {});
    CheckMixture(team, mixture, 300, 5, 0, {.executor = &threads});
    internal::Access::StateOf(team).job().tuning().link.bytes_per_second = INFINITY;
    EXPECT_EQ(CheckFfn(team, mixture, 40, 33, Gating::kSwiGlu, {.executor = &threads}).values,
              overlapped.values);
  });
}

RUN_ON_EVERY_FABRIC(Moe);

TEST(MoeRanks, OneFourWideAndNoTokensAtAll) {
  for (const int ranks : {1, 4}) {
    RunRanks(Fabric::kProcesses, ranks, [&](Runtime& runtime) {
      CheckRandomMixtures(runtime.world(), 8);
      const Mixture few(std::vector<int64_t>(ranks, 3), 2, 2, 0);
      CheckHomebound(runtime.world(), few, 2, 17000, {});  // Wider than a block.
      CheckMixture(runtime.world(), {std::vector<int64_t>(ranks), 4, 2, 0}, 8, 8, 0);
    });
  }
}

TEST(MoeRanks, ANarrowWireRoundsOnlyWhatTravels) {
  RunRanks(Fabric::kProcesses, 2, [](Runtime& runtime) {
    const std::array<int64_t, 2> ids = {0, 1};
    const std::array<float, 2> rows = {257, 257};
    float out = 0;
    MoeCombine(runtime.world(), {2, 1, 2, ids},
               ConstMatrixView::RowMajor(rows.data(), DType::kFp32, 2, 1),
               MatrixView::RowMajor(&out, DType::kFp32, 1, 1), {.wire = DType::kBf16});
    EXPECT_EQ(out, 257 + 256);
  });
}

TEST(MoeRanks, FaultsAreNamedOnEveryRankAndTheTeamGoesOn) {
  RunRanks(Fabric::kProcesses, 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    const bool last = team.rank() == 2;
    Mixture mixture({5, 9, 4}, 6, 2, 1);
    const TestMatrix x(SmallIntegers(mixture.tokens[team.rank()], 8, 0), DType::kFp32);
    const int64_t rows = std::ssize(mixture.RowsOf(team.rank()));
    const auto dispatch = [&](const Routes& routes, int64_t extra) {
      return [&, routes, extra] {
        MoeDispatch(team, routes, x.view(), TestMatrix(rows + extra, 8, DType::kFp32).view());
      };
    };
    Routes routes = mixture.RoutesOf(team.rank());
    EXPECT_TRUE(Raises(dispatch(routes, last ? 1 : 0), ErrorKind::kMismatch,
                       {"rows to the experts of rank 2"}));
    routes.experts += last ? 1 : 0;
    EXPECT_TRUE(Raises(dispatch(routes, 0), ErrorKind::kMismatch, {"experts=6", "experts=7"}));
    for (const int64_t id : {6, -2}) {
      mixture.ids[2][7] = id;
      EXPECT_TRUE(Raises(dispatch(mixture.RoutesOf(team.rank()), 0),
                         last ? ErrorKind::kInvalidArgument : ErrorKind::kPeerFailed,
                         {"token 3 has expert id " + std::to_string(id)}));
    }
    mixture.ids[2][7] = -1;
    CheckMixture(team, mixture, 8, 4, 0);
  });
}

}  // namespace
}  // namespace tileweave::test
