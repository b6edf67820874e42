// The two operators that fuse an all-to-all with a matmul.
#include <algorithm>

#include "base/check.h"
#include "compute/convert.h"
#include "compute/formats/quantize.h"
#include "ops/arguments.h"
#include "ops/dense_rows.h"
#include "ops/fused/fused_call.h"
#include "ops/parts/part_exchange.h"
#include "tileweave/fused.h"

namespace tileweave {
namespace internal {
namespace {

// Blocks of whole rows, and how many rows travel together.
struct Cut {
  BlockShape shape;
  int64_t piece_rows;
};

Cut CutRows(const FusedCall& fused, Collective collective, int64_t rows, int64_t width,
            Format travelling) {
  const std::optional<RoundPlan> plan = fused.Plan(collective, rows, width, travelling);
  const int64_t step = EvenStep(rows, plan ? plan->rows : kMaxRoundRows);
  return {{step, kMaxColsPerThread * fused.executor.threads()},
          plan || !fused.call.spans_hosts() ? step : rows};
}

// Each block's rows are joined from the ranks' pieces, while those of the next blocks arrive.
// Quantized pieces have scales of their own, and so are joined as FP32.
class ReceiveAndMultiply final : Source {
 public:
  explicit ReceiveAndMultiply(const FusedCall& fused)
      : fused_(fused),
        a_(fused.operands.a()),
        rows_(fused.out.rows),
        cut_(CutRows(fused, Collective::kAllToAllOfA, rows_, fused.operands.weight().depth(),
                     a_.format())),
        outgoing_(a_.format(), IsDense(a_) ? 0 : a_.rows(), a_.cols()),
        incoming_(a_.format(), a_.rows(), a_.cols()),
        joined_(a_.quantized() ? Format::kFp32 : a_.format(), cut_.shape.rows,
                fused.operands.weight().depth()),
        exchange_(fused.call,
                  PartExchange::EqualParts(fused.call.size(),
                                           IsDense(a_) ? a_.floats().data : outgoing_.data(),
                                           incoming_.data(), rows_ * incoming_.row_bytes()),
                  cut_.piece_rows * incoming_.row_bytes()) {}

  void Run() {
    if (!IsDense(a_)) CopyInParallel(&fused_.executor, a_, outgoing_.view());
    exchange_.Release();
    GridSchedule schedule(rows_, fused_.operands.weight(), cut_.shape);
    MatrixSink sink(fused_.out, fused_.operands);
    fused_.Multiply(schedule, *this, sink);
    exchange_.Finish();
  }

 private:
  void Acquire(const Block& block) override {
    fused_.call.CheckPeers();
    if (block.cols.begin > 0) return;
    exchange_.Await(block.rows.end() * incoming_.row_bytes());
    first_ = block.rows.begin;
    for (int member = 0; member < fused_.call.size(); ++member) {
      const Activations all = member == fused_.call.rank() ? a_ : Activations(incoming_.view());
      CopyInParallel(&fused_.executor, all.Rows(member * rows_ + first_, block.rows.size),
                     joined_.view().Rows(0, block.rows.size).Cols(member * a_.cols(), a_.cols()));
    }
  }

  Activations Rows(Range rows) const override {
    return joined_.view().Rows(rows.begin - first_, rows.size);
  }

  const FusedCall& fused_;
  Activations a_;
  int64_t rows_;
  Cut cut_;
  DenseRows outgoing_;
  DenseRows incoming_;
  DenseRows joined_;
  PartExchange exchange_;
  int64_t first_ = 0;
};

// Each block of rows leaves while the next is computed.
class MultiplyAndSend final : Sink {
 public:
  explicit MultiplyAndSend(const FusedCall& fused)
      : fused_(fused),
        out_(fused.out),
        rows_(fused.operands.a().rows()),
        cut_(CutRows(fused, Collective::kAllToAllOfProduct, rows_, fused.operands.weight().cols(),
                     FormatOf(out_.dtype))),
        outgoing_(FormatOf(out_.dtype), out_.rows, out_.cols),
        incoming_(FormatOf(out_.dtype), IsDense(out_) ? 0 : out_.rows, out_.cols),
        result_(IsDense(out_) ? out_ : incoming_.view().floats()),
        exchange_(fused.call,
                  PartExchange::EqualParts(fused.call.size(), outgoing_.data(), result_.data,
                                           rows_ * outgoing_.row_bytes()),
                  cut_.piece_rows * outgoing_.row_bytes()) {}

  void Run() {
    GridSchedule schedule(rows_, fused_.operands.weight(), cut_.shape);
    MatrixSource source(fused_.operands.a());
    fused_.Multiply(schedule, source, *this);
    exchange_.Finish();
    if (!IsDense(out_)) CopyInParallel(&fused_.executor, result_, out_);
  }

 private:
  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    for (int64_t done = 0; done < sums.cols;) {
      const int64_t member = (col + done) / out_.cols;
      const int64_t first = (col + done) % out_.cols;
      const int64_t count = std::min(sums.cols - done, out_.cols - first);
      const MatrixView& to = member == fused_.call.rank() ? result_ : outgoing_.view().floats();
      StoreSums(sums.Slice(0, sums.rows, done, count),
                to.Slice(member * rows_ + row, sums.rows, first, count),
                fused_.operands.bias(col + done));
      done += count;
    }
  }

  void Commit(const Block& block) override {
    fused_.call.CheckPeers();
    if (block.cols.end() == block.weight->cols())
      exchange_.Release(block.rows.end() * outgoing_.row_bytes());
  }

  const FusedCall& fused_;
  MatrixView out_;
  int64_t rows_;
  Cut cut_;
  DenseRows outgoing_;
  DenseRows incoming_;
  MatrixView result_;
  PartExchange exchange_;
};

}  // namespace

void RunAllToAllMatmul(const Team& team, const FusedArguments& arguments, int64_t row_unit) {
  const Activations& a = arguments.a;
  const auto check = [&](const Operands& operands) {
    Require(a.rows() / row_unit % team.size() == 0,
            "a has {} rows; they must divide among the {} ranks", a.rows() / row_unit, team.size());
    operands.CheckOutput("out", arguments.out, a.rows() / team.size(), operands.weight().cols());
  };
  RunFused(team, Collective::kAllToAllOfA,
           {{"rows", a.rows() / row_unit},
            {"columns", a.cols()},
            InputTerm("a", a, arguments.options.activations),
            {"batch", row_unit}},
           {a, arguments.b, arguments.out, arguments.options, team.size()}, check,
           [](const FusedCall& fused) { ReceiveAndMultiply(fused).Run(); });
}

void RunMatmulAllToAll(const Team& team, const FusedArguments& arguments, int64_t row_unit) {
  const MatrixView& out = arguments.out;
  const auto check = [&](const Operands& operands) {
    const int64_t cols = operands.weight().cols();
    Require(cols % team.size() == 0, "b has {} columns; they must divide among the {} ranks", cols,
            team.size());
    operands.CheckOutput("out", out, team.size() * arguments.a.rows(), cols / team.size());
  };
  RunFused(team, Collective::kAllToAllOfProduct,
           {{"M", arguments.a.rows() / row_unit},
            {"N", out.cols * team.size()},
            TypeTerm(out.dtype, "out"),
            {"batch", row_unit}},
           arguments, check, [](const FusedCall& fused) { MultiplyAndSend(fused).Run(); });
}

}  // namespace internal

void AllToAllMatmul(const Team& team, const FloatOrQuantized& a, const WeightRef& b,
                    const MatrixView& out, const MatmulOptions& options) {
  internal::RunAllToAllMatmul(team, {internal::ViewOf(a), b, out, options}, 1);
}

void MatmulAllToAll(const Team& team, const FloatOrQuantized& a, const WeightRef& b,
                    const MatrixView& out, const MatmulOptions& options) {
  internal::RunMatmulAllToAll(team, {internal::ViewOf(a), b, out, options}, 1);
}

}  // namespace tileweave
