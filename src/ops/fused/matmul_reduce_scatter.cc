#include <algorithm>
#include <optional>
#include <vector>

#include "base/check.h"
#include "compute/convert.h"
#include "ops/arguments.h"
#include "ops/fused/across_hosts.h"
#include "ops/fused/fused_call.h"
#include "ops/fused/partial_sums.h"
#include "ops/fused/row_stack.h"
#include "tileweave/fused.h"

namespace tileweave {
namespace internal {
namespace {

// On one host. Each round covers one block of every member's rows. The GEMM writes partial sums
// straight into the outbox, the peers' first. A round is summed only after the next has been
// computed, so a rank waits for a slower one only at the very end.
class MultiplyAndScatter final : Schedule, Source, Sink {
 public:
  MultiplyAndScatter(const FusedCall& fused, ReductionForm form)
      : fused_(fused),
        form_(form),
        call_(fused.call),
        a_(fused.operands.a()),
        shape_(ChooseShape()),
        grid_(Shard(0).size, fused.operands.weight(), shape_) {}

  void Run() { fused_.Multiply(*this, *this, *this); }

 private:
  struct Step {
    Round round;
    Block block;  // Its rows are counted within each member's shard.
  };

  Range Shard(int member) const { return ShardOf(a_.rows(), form_.row_unit, call_.size(), member); }

  BlockShape ChooseShape() const {
    const int64_t cols = fused_.out.cols;
    const std::optional<RoundPlan> plan =
        fused_.Plan(Collective::kReduceScatter, a_.rows(), cols, FormatOf(fused_.wire));
    return plan ? PlanBlockShape(Shard(0).size, cols, call_.part_capacity(), *plan, call_.size())
                : ChooseBlockShape(Shard(0).size, cols, call_.part_capacity(),
                                   CeilDiv<int64_t>(256, call_.size()));
  }

  // A shard may be shorter than the first, for which the blocks were chosen.
  int64_t Height(const Step& step, int member) const {
    return std::clamp<int64_t>(Shard(member).size - step.block.rows.begin, 0, step.block.rows.size);
  }

  size_t OutboxOffset(int member) const {
    return member * shape_.rows * shape_.cols * sizeof(float);
  }

  std::optional<Block> Next() override {
    if (!stack_.NextGroup()) {
      if (started_) unsummed_.push_back(current_);
      const std::optional<Block> block = grid_.Next();
      for (; unsummed_.size() > (block ? 1 : 0); unsummed_.erase(unsummed_.begin()))
        Sum(unsummed_.front());
      if (!block) {
        if (!started_) call_.Synchronize();
        return std::nullopt;
      }
      started_ = true;
      current_ = {call_.Open(), *block};
      stack_.Reset(call_.size(), call_.rank() + 1, [&](int m) { return Height(current_, m); });
      stack_.NextGroup();
    }
    return Block{stack_.group_rows(), current_.block.cols, current_.block.weight};
  }

  Activations Rows(Range rows) const override {
    const RowStack::Run run = stack_.Locate(rows);
    return a_.Rows(Shard(run.member).begin + current_.block.rows.begin + run.rows.begin,
                   run.rows.size);
  }

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    const Range cols = current_.block.cols;
    stack_.ForEachRun({row, sums.rows}, [&](const RowStack::Run& run, int64_t offset) {
      const auto message = MatrixView::RowMajor(
          call_.Outbox(current_.round) + OutboxOffset(run.member), fused_.wire, 0, cols.size);
      StoreSums(sums.Rows(offset, run.rows.size),
                message.Slice(run.rows.begin, run.rows.size, col - cols.begin, sums.cols),
                form_.partial_bias ? fused_.operands.bias(col) : nullptr);
    });
  }

  void Commit(const Block& block) override {
    stack_.ForEachInGroup([&](int member) {
      call_.Send(current_.round, member, OutboxOffset(member),
                 Height(current_, member) * block.cols.size * SizeOf(fused_.wire));
    });
    call_.CheckPeers();
  }

  void Sum(const Step& step) {
    SumPartials(fused_, step.round, step.block.rows, step.block.cols,
                {0, Height(step, call_.rank()) * step.block.cols.size},
                form_.partial_bias ? nullptr : fused_.operands.bias());
    call_.Close(step.round);
  }

  const FusedCall& fused_;
  ReductionForm form_;
  Call& call_;
  Activations a_;
  BlockShape shape_;
  GridSchedule grid_;
  RowStack stack_;
  bool started_ = false;
  Step current_{};
  std::vector<Step> unsummed_;
};

}  // namespace

void RunMatmulReduceScatter(const Team& team, const FusedArguments& arguments, ReductionForm form) {
  const Activations& a = arguments.a;
  const MatrixView& out = arguments.out;
  const auto check = [&](const Operands& operands) {
    operands.CheckOutput("out", out,
                         ShardOf(a.rows(), form.row_unit, team.size(), team.rank()).size,
                         operands.weight().cols());
  };
  RunFused(team, Collective::kReduceScatter,
           {{"M", a.rows() / form.row_unit},
            {"N", out.cols},
            InputTerm("a", a, arguments.options.activations),
            TypeTerm(out.dtype, "out"),
            {"batch", form.row_unit},
            WireTerm(team, arguments.options.wire)},
           arguments, check, [&](const FusedCall& fused) {
             fused.call.spans_hosts() ? SumAcrossHosts(fused, form, /*scatters=*/true)
                                      : MultiplyAndScatter(fused, form).Run();
           });
}

}  // namespace internal

void MatmulReduceScatter(const Team& team, const ConstMatrixView& a, const WeightRef& b,
                         const MatrixView& out, const MatmulOptions& options) {
  internal::RunMatmulReduceScatter(team, {a, b, out, options}, {});
}

void QuantizedMatmulReduceScatter(const Team& team, const ConstQuantizedView& a, const WeightRef& b,
                                  const MatrixView& out, const MatmulOptions& options) {
  internal::RunMatmulReduceScatter(team, {a, b, out, options}, {});
}

RowShard ShardOfRows(int64_t rows, int ranks, int rank) {
  internal::Require(rows >= 0 && rank >= 0 && rank < ranks,
                    "rows is {}, ranks {} and rank {}; it needs rows >= 0 and 0 <= rank < ranks",
                    rows, ranks, rank);
  const internal::Range shard = internal::SplitEvenly(rows, ranks, rank);
  return {shard.begin, shard.size};
}

}  // namespace tileweave
