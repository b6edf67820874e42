// A two-layer MLP with its hidden units spread over the ranks, and its tokens too.
//
//   tileweave launch --ranks 2 -- ./tensor_parallel_mlp
#include <tileweave/tileweave.h>

#include <algorithm>
#include <cstdio>
#include <vector>

namespace tw = tileweave;

namespace {

constexpr int64_t kTokens = 16;  // Per rank.
constexpr int64_t kWidth = 256;
constexpr int64_t kHidden = 512;  // Per rank.

tw::MatrixView View(std::vector<float>& values, int64_t cols) {
  return tw::MatrixView::RowMajor(values.data(), tw::DType::kFp32, std::ssize(values) / cols, cols);
}

bool Run() {
  tw::Runtime runtime;  // Finds the other ranks through the launcher.
  tw::Team& world = runtime.world();

  // Weights are packed once, here as BF16, and their sources can then be freed.
  std::vector<float> weights(kWidth * kHidden, 1.0F / kWidth);
  const tw::PackedWeight up(View(weights, kHidden), tw::WeightFormat::kBf16);
  const tw::PackedWeight down(View(weights, kWidth), tw::WeightFormat::kBf16);

  const auto token = static_cast<float>(world.rank() + 1);
  std::vector<float> x(kTokens * kWidth, token);
  std::vector<float> hidden(world.size() * kTokens * kHidden);
  std::vector<float> y(kTokens * kWidth);

  tw::AllGatherMatmul(world, View(x, kWidth), up, View(hidden, kHidden));
  for (float& value : hidden) value = std::max(value, 0.0F);
  tw::MatmulReduceScatter(world, View(hidden, kHidden), down, View(y, kWidth));

  const float expected = token * static_cast<float>(world.size()) * kHidden / kWidth;
  const bool right = std::ranges::count(y, expected) == std::ssize(y);
  std::printf("%s on rank %d\n", right ? "PASS" : "FAIL", world.rank());
  return right;
}

}  // namespace

int main() {
  try {
    return Run() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
