// All five fused operators on quantized operands, and the all-to-all ones on any.
#include "support/fused_checks.h"
#include "support/quantized_matrix.h"
#include "support/ranks.h"

namespace tileweave::test {
namespace {

enum class Product { kAllGather, kReduceScatter, kAllReduce, kAllToAllOfA, kAllToAllOfProduct };

struct ProductCase {
  Product op;
  int ranks;
  int64_t m;
  int64_t k;  // Of `a`.
  int64_t n;  // Of the result.
  Format a_format;
  Format b_format;
  uint64_t seed;

  QuantizedMatrix A(int rank) const {
    return QuantizedMatrix::Simple(op == Product::kAllToAllOfA ? ranks * m : m, k, a_format,
                                   seed * 100 + rank);
  }
  QuantizedMatrix TransposedB(int rank) const {
    return QuantizedMatrix::Simple(op == Product::kAllToAllOfProduct ? ranks * n : n,
                                   op == Product::kAllToAllOfA ? ranks * k : k, b_format,
                                   ~(seed * 100 + rank));
  }

  Dense Expected(int rank) const {
    const bool stacks = op == Product::kAllGather || op == Product::kAllToAllOfProduct;
    Dense result(stacks ? ranks * m : m, n);
    for (int peer = 0; peer < ranks; ++peer) {
      Dense a = A(peer).Values();
      Dense b = TransposedB(op == Product::kAllGather || op == Product::kAllToAllOfA ? rank : peer)
                    .Values();
      b = op == Product::kAllToAllOfProduct ? b.Rows(rank * n, n).Transposed() : b.Transposed();
      if (op == Product::kAllToAllOfA) {
        a = a.Rows(rank * m, m);
        b = b.Rows(peer * k, k);
      }
      Dense part(m, n);
      (stacks ? part : result).AddProduct(a, b);
      if (stacks) result.Paste(part, peer * m, 0);
    }
    const RowShard own = ShardOfRows(m, ranks, rank);
    return op == Product::kReduceScatter ? result.Rows(own.first, own.count) : result;
  }

  void Run(Team& team, const FloatOrQuantized& a, const WeightRef& b, const MatrixView& out) const {
    if (op == Product::kAllToAllOfA) return AllToAllMatmul(team, a, b, out);
    if (op == Product::kAllToAllOfProduct) return MatmulAllToAll(team, a, b, out);
    const auto* rows = std::get_if<ConstQuantizedView>(&a);
    if (rows == nullptr)
      return CallFused(static_cast<Fused>(op), team, std::get<ConstMatrixView>(a), b, out);
    if (op == Product::kAllGather) return QuantizedAllGatherMatmul(team, *rows, b, out);
    (op == Product::kAllReduce ? QuantizedMatmulAllReduce : QuantizedMatmulReduceScatter)(
        team, *rows, b, out, {});
  }
};

void CheckProducts(Team& team, int turns, int64_t most_rows) {
  std::mt19937_64 common(team.size());
  std::mt19937_64 own(team.rank());
  for (int turn = 0; turn < turns; ++turn) {
    const auto size = [&](int64_t most) {
      return common() % 12 == 0 ? 0 : 1 + static_cast<int64_t>(common() % most);
    };
    const ProductCase one = {static_cast<Product>(turn % 5),
                             team.size(),
                             size(most_rows),
                             size(turn % 3 == 0 ? 600 : 40),
                             size(50),
                             Pick(kQuantizedFormats, common),
                             Pick(kQuantizedFormats, common),
                             static_cast<uint64_t>(turn)};
    const Dense expected = one.Expected(team.rank());
    const TestMatrix out(expected.rows, expected.cols, Pick(kFloatTypes, common),
                         Pick(kLayouts, own));
    const PackedWeight b(one.TransposedB(team.rank()).view());
    QuantizedMatrix a = one.A(team.rank());
    if (common() % 2 == 0) {
      one.Run(team, a.view(), b, out.view());
    } else {
      one.Run(team, TestMatrix(a.Values(), Pick(kFloatTypes, common), Pick(kLayouts, own)).view(),
              b, out.view());
    }
    ASSERT_TRUE(out.Equals(expected)) << "turn " << turn << " on rank " << team.rank();
  }
}

using QuantizedFused = FabricTest;

TEST_P(QuantizedFused, RandomShapesAndFormatsAreExact) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) { CheckProducts(runtime.world(), 50, 40); });
}

TEST_P(QuantizedFused, RowsLongerThanTheWorkspaceAreStreamed) {
  JobOptions job(2);
  job.common.heap_bytes = 128 << 10;
  RunRanks(GetParam(), job, [](Runtime& runtime) {
    Team& team = runtime.world();
    for (const auto& [op, m, k, n] : {std::tuple(Product::kAllToAllOfA, 3, 9000, 2),
                                      {Product::kAllToAllOfProduct, 3, 2, 9000},
                                      {Product::kAllGather, 3, 9000, 2},
                                      {Product::kAllToAllOfA, 1100, 9, 5},
                                      {Product::kAllToAllOfProduct, 1100, 5, 9}}) {
      const ProductCase one = {op, 2, m, k, n, Format::kMxFp8, Format::kMxFp4, 1};
      const Dense expected = one.Expected(team.rank());
      const TestMatrix out(expected.rows, expected.cols, DType::kFp32);
      one.Run(team, one.A(team.rank()).view(), PackedWeight(one.TransposedB(team.rank()).view()),
              out.view());
      EXPECT_TRUE(out.Equals(expected));
    }
  });
}

TEST_P(QuantizedFused, CollectivesRoundEveryRanksRowsAlike) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    for (const Format format : kQuantizedFormats) {
      const auto input = [](int rank) {
        return TestMatrix(Normals(6, 77, DType::kFp32, rank), DType::kFp32);
      };
      Dense gathered(18, 77);
      Dense exchanged(6, 77);
      for (int peer = 0; peer < 3; ++peer) {
        QuantizedMatrix rounded(6, 77, format);
        Quantize(input(peer).view(), rounded.view());
        gathered.Paste(rounded.Values(), 6L * peer, 0);
        exchanged.Paste(rounded.Values().Rows(2L * team.rank(), 2), 2L * peer, 0);
      }
      const TestMatrix all(18, 77, DType::kFp32, Layout::kPadded);
      const TestMatrix parts(6, 77, DType::kFp32, Layout::kTransposed);
      QuantizedAllGather(team, input(team.rank()).view(), all.view(), format);
      QuantizedAllToAll(team, input(team.rank()).view(), parts.view(), format);
      EXPECT_TRUE(all.Equals(gathered));
      EXPECT_TRUE(parts.Equals(exchanged));
    }
  });
}

RUN_ON_EVERY_FABRIC(QuantizedFused);

TEST(QuantizedRanks, OneAndFour) {
  for (const int ranks : {1, 4})
    RunRanks(Fabric::kProcesses, ranks,
             [](Runtime& runtime) { CheckProducts(runtime.world(), 25, 9); });
}

TEST(QuantizedRanks, MustAgreeOnWhatTravels) {
  RunRanks(Fabric::kProcesses, 2, [](Runtime& runtime) {
    Team& team = runtime.world();
    const TestMatrix a(SmallIntegers(2, 4, 0), DType::kFp32);
    const TestMatrix b(SmallIntegers(4, 3, 0), DType::kFp32);
    const TestMatrix out(4, 3, DType::kFp32);
    const MatmulOptions options = {.activations =
                                       team.rank() == 0 ? Format::kInt8 : Format::kMxFp4};
    EXPECT_TRUE(Raises([&] { AllGatherMatmul(team, a.view(), b.view(), out.view(), options); },
                       ErrorKind::kMismatch, {"a=int8", "a=mxfp4"}));
    EXPECT_TRUE(Raises([&] { MatmulAllToAll(team, a.view(), b.view(), out.view()); },
                       ErrorKind::kInvalidArgument, {"b has 3 columns", "2 ranks"}));
    EXPECT_TRUE(Raises([&] { AllToAllMatmul(team, a.view(), b.view(), out.view()); },
                       ErrorKind::kInvalidArgument, {"b needs a row for each column"}));
    team.Barrier();
  });
}

}  // namespace
}  // namespace tileweave::test
