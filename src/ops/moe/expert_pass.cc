#include "ops/moe/expert_pass.h"

#include <algorithm>
#include <memory>
#include <string>

#include "base/check.h"
#include "base/parallel.h"
#include "compute/convert.h"
#include "compute/formats/quantize.h"
#include "compute/microkernels.h"
#include "ops/fused/fused_call.h"
#include "ops/moe/batches.h"
#include "ops/moe/journeys.h"

namespace tileweave::internal {
namespace {

// A grouped schedule with an indexed source and a weighted sink. A batch goes through one
// projection after the other, and the transfers are moved on between blocks.
class ExpertLoop final : Schedule, Source, Sink {
 public:
  ExpertLoop(Call& call, const Routing& routing, const ExpertPass& pass, Executor& executor)
      : call_(call), routing_(routing), pass_(pass), executor_(executor) {
    if (pass.dispatches) outbound_ = std::make_unique<Outbound>(call, routing, pass.in, executor);
    if (pass.wire)
      homebound_ = std::make_unique<Homebound>(call, routing, pass.out.cols, *pass.wire, executor);
    plan_ =
        PlanBatches(routing, call.rank(),
                    pass.dispatches ? RowsToHide(RowBytes(pass.in.format(), pass.in.cols())) : 0,
                    pass.wire ? RowsToHide(pass.out.cols * Width(*pass.wire)) : 0);
  }

  void Run() {
    RunTracedGemm(call_, *this, *this, *this, executor_);
    if (homebound_) homebound_->Finish(pass_.out);
  }

 private:
  // Twice what the cost model expects: too little would leave the cores idle, while too much costs
  // only a few passes over weights.
  double RowsToHide(int64_t row_bytes) const {
    const Tuning& tuning = call_.team().job().tuning();
    const int64_t weights =
        pass_.first.depth() * pass_.first.cols() +
        (pass_.second != nullptr ? pass_.second->depth() * pass_.second->cols() : 0);
    if (!call_.spans_hosts() || weights == 0) return 0;
    const auto bytes =
        static_cast<double>(routing_.most_visitors() * row_bytes * (call_.size() - 1));
    const double seconds = bytes / tuning.link.bytes_per_second;
    return seconds * Hardware{0}.flops * executor_.threads() / static_cast<double>(weights);
  }

  std::optional<Block> Next() override {
    call_.CheckPeers();
    if (outbound_) outbound_->exchange().Poll();
    if (homebound_) homebound_->exchange().Poll();
    const bool more_cols = projection_ != nullptr && cols_.end() < projection_->cols();
    if (!more_cols && !NextProjection()) return std::nullopt;
    const int64_t col = more_cols ? cols_.end() : 0;
    cols_ = {col, std::min(projection_->cols() - col, kMaxColsPerThread * executor_.threads())};
    return Block{{0, std::ssize(batch_->rows)}, cols_, &projection_->weight(batch_->expert)};
  }

  bool NextProjection() {
    if (projection_ == &pass_.first && pass_.second != nullptr) {
      projection_ = pass_.second;
      Gate();
    } else {
      if (outbound_ && next_ == plan_.arrival) outbound_->exchange().Finish();
      if (homebound_ && next_ == plan_.departure) homebound_->Depart();
      if (next_ == plan_.batches.size()) return false;
      batch_ = &plan_.batches[next_++];
      projection_ = &pass_.first;
      if (pass_.second != nullptr)
        gate_up_ = Scratch(gate_up_memory_, Format::kFp32, projection_->cols()).floats();
    }
    return true;
  }

  MutableActivations Scratch(Buffer& memory, Format format, int64_t cols) const {
    const int64_t rows = std::ssize(batch_->rows);
    return MutableActivations::Dense(memory.Reserve<std::byte>(rows * RowBytes(format, cols)),
                                     format, rows, cols);
  }

  void Gate() {
    const int64_t width = projection_->depth();
    const Format format =
        WorthwhileFormat(pass_.hidden, projection_->weight(batch_->expert).format(), width);
    const MutableActivations hidden = Scratch(hidden_memory_, format, width);
    const VectorKernels& kernels = *ActiveIsa().vector;
    ParallelFor(executor_, hidden.rows(), CeilDiv<int64_t>(8192, width + 1), [&](Range rows) {
      std::vector<float> gated(width);
      for (int64_t row = rows.begin; row < rows.end(); ++row) {
        const auto* in = static_cast<const float*>(gate_up_.At(row, 0));
        pass_.gating == Gating::kSwiGlu ? kernels.swiglu(in, in + width, width, gated.data())
                                        : kernels.clamped_swiglu(in, width, gated.data());
        CopyRows(ConstMatrixView::RowMajor(gated.data(), DType::kFp32, 1, width),
                 hidden.Rows(row, 1));
      }
    });
    hidden_ = hidden;
  }

  Activations Rows(Range rows) const override {
    if (projection_ == pass_.second) return hidden_.Rows(rows.begin, rows.size);
    const int64_t row = batch_->rows[rows.begin];
    return outbound_ ? outbound_->Guest(routing_.rows()[row].guest) : pass_.in.Rows(row, 1);
  }

  void Store(int64_t first, int64_t col, const ConstMatrixView& sums) override {
    const float* bias = projection_->bias(batch_->expert, col);
    if (pass_.second != nullptr && projection_ != pass_.second)
      return StoreSums(sums, gate_up_.Slice(first, sums.rows, col, sums.cols), bias);
    for (int64_t i = 0; i < sums.rows; ++i) {
      const int64_t row = batch_->rows[first + i];
      const int64_t below = first + sums.rows + i;  // In the next tile, most likely.
      if (homebound_ && below < std::ssize(batch_->rows))
        homebound_->Prefetch(batch_->rows[below], {col, sums.cols});
      homebound_ ? homebound_->Add(row, col, sums.Rows(i, 1), bias)
                 : Convert(sums.Rows(i, 1), pass_.out.Slice(row, 1, col, sums.cols), bias);
    }
  }

  Call& call_;
  const Routing& routing_;
  const ExpertPass& pass_;
  Executor& executor_;
  std::unique_ptr<Outbound> outbound_;
  std::unique_ptr<Homebound> homebound_;
  BatchPlan plan_;
  size_t next_ = 0;
  const Batch* batch_ = nullptr;
  const Projection* projection_ = nullptr;
  Range cols_;
  Buffer gate_up_memory_;
  Buffer hidden_memory_;
  MatrixView gate_up_;
  Activations hidden_;
};

std::vector<Weight> CheckedWeights(std::string_view name, const Experts& given, int64_t experts) {
  Require(std::ssize(given.weights) == experts, "{} has {} experts; this rank holds {}", name,
          given.weights.size(), experts);
  return {given.weights.begin(), given.weights.end()};
}

}  // namespace

Projection::Projection(std::string_view name, const Experts& given, int64_t experts, int64_t depth,
                       std::optional<int64_t> cols, const MatrixView& out)
    : weights_(CheckedWeights(name, given, experts)),
      depth_(depth),
      cols_(cols.value_or(experts > 0 ? weights_[0].cols() : 0)),
      biases_(std::string(name) + "'s bias", experts > 0 ? given.biases : std::nullopt, experts,
              cols_) {
  for (const Weight& weight : weights_) {
    Require(weight.depth() == depth_ && weight.cols() == cols_,
            "{} has a weight of [{},{}]; it must be [{},{}]", name, weight.depth(), weight.cols(),
            depth_, cols_);
    CheckApartFrom("out", out, weight, biases_);
  }
}

void RunExpertPass(Call& call, const Routing& routing, const ExpertPass& pass, Executor& executor) {
  ExpertLoop(call, routing, pass, executor).Run();
}

}  // namespace tileweave::internal
