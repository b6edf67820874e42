#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "compute/matmul.h"
#include "ops/moe/routing.h"
#include "tileweave/moe.h"

namespace tileweave::internal {

// The checked weights and biases of one projection.
class Projection {
 public:
  // Without `cols`, they are those of the first weight.
  Projection(std::string_view name, const Experts& given, int64_t experts, int64_t depth,
             std::optional<int64_t> cols, const MatrixView& out);

  int64_t depth() const { return depth_; }
  int64_t cols() const { return cols_; }
  const Weight& weight(int64_t expert) const { return weights_[expert]; }
  const float* bias(int64_t expert, int64_t col) const { return biases_.At(expert, col); }

 private:
  std::vector<Weight> weights_;
  int64_t depth_;
  int64_t cols_;
  Bias biases_;
};

// The work of a rank's experts, with what comes before and after it.
struct ExpertPass {
  Activations in;
  bool dispatches;  // `in` has a row for each token, rather than the experts' rows.
  const Projection& first;
  const Projection* second = nullptr;  // It follows the gating.
  Gating gating = Gating::kSwiGlu;
  Format hidden = Format::kFp32;  // Its input is rounded to this, if that allows integer products.
  MatrixView out;
  std::optional<DType>
      wire;  // If set, the results are combined, and `out` has a row for each token.
};

void RunExpertPass(Call& call, const Routing& routing, const ExpertPass& pass, Executor& executor);

}  // namespace tileweave::internal
