#include <optional>
#include <vector>

#include "compute/convert.h"
#include "ops/arguments.h"
#include "ops/fused/across_hosts.h"
#include "ops/fused/fused_call.h"
#include "ops/fused/partial_sums.h"
#include "ops/rounds/reduction_plan.h"
#include "ops/rounds/stream.h"
#include "tileweave/fused.h"

namespace tileweave {
namespace internal {
namespace {

// On one host. The GEMM writes each block's partial sums straight into the outbox. Either every
// rank adds up whole blocks, or each adds up one slice and passes that on, already rounded. Each
// stage runs a block behind the one before it, so a rank waits for a slower one only at the very
// end.
class MultiplyAndReduce final : Sink {
 public:
  MultiplyAndReduce(const FusedCall& fused, ReductionForm form)
      : fused_(fused),
        call_(fused.call),
        adds_bias_(form.partial_bias || call_.rank() == 0),
        sliced_(
            ShouldReduceBySlices(call_.size(), fused.out.rows * fused.out.cols * sizeof(float))) {}

  void Run() {
    const MatrixView& out = fused_.out;
    if (out.empty()) return call_.Synchronize();
    const size_t capacity =
        sliced_ ? call_.size() * call_.part_capacity() : call_.message_capacity();
    const std::optional<RoundPlan> plan =
        fused_.Plan(Collective::kAllReduce, out.rows, out.cols, FormatOf(fused_.wire));
    const BlockShape shape = plan ? PlanBlockShape(out.rows, out.cols, capacity, *plan, 1)
                                  : ChooseBlockShape(out.rows, out.cols, capacity, 256);
    GridSchedule schedule(out.rows, fused_.operands.weight(), shape);
    MatrixSource source(fused_.operands.a());
    fused_.Multiply(schedule, source, *this);
    while (!unsummed_.empty() || uncollected_) Advance(0);
  }

 private:
  struct Step {
    Round round;
    Block block;
  };

  // The elements of a block that `member` adds up.
  Range Slice(const Block& block, int member) const {
    const int64_t elements = block.rows.size * block.cols.size;
    return sliced_ ? SplitEvenly(elements, call_.size(), member) : Range{0, elements};
  }

  void Open(const Block& block) override {
    current_ = {call_.Open(), block};
    outbox_ = MatrixView::RowMajor(call_.Outbox(current_.round), fused_.wire, block.rows.size,
                                   block.cols.size);
  }

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    StoreSums(sums,
              outbox_.Slice(row - current_.block.rows.begin, sums.rows,
                            col - current_.block.cols.begin, sums.cols),
              adds_bias_ ? fused_.operands.bias(col) : nullptr);
  }

  void Commit(const Block& block) override {
    const auto part = [&](int member) {
      const Range slice = Slice(block, member);
      return Piece{slice.begin * SizeOf(fused_.wire), slice.size * SizeOf(fused_.wire)};
    };
    if (!sliced_) {
      call_.Share(current_.round, part(0).bytes);
    } else {
      for (int step = 1; step <= call_.size(); ++step) {
        const int member = (call_.rank() + step) % call_.size();
        call_.Send(current_.round, member, part(member).offset, part(member).bytes);
      }
    }
    unsummed_.push_back(current_);
    Advance(1);
    call_.CheckPeers();
  }

  // Moves each stage on by a block, but leaves the latest `lag` blocks unsummed.
  void Advance(size_t lag) {
    std::optional<Block> summed;
    if (unsummed_.size() > lag) {
      const auto [round, block] = unsummed_.front();
      unsummed_.erase(unsummed_.begin());
      SumPartials(fused_, round, block.rows, block.cols, Slice(block, call_.rank()), nullptr);
      call_.Close(round);
      summed = block;
    }
    if (uncollected_) Collect(*uncollected_);
    uncollected_ = sliced_ && summed ? std::optional(PassOn(*summed)) : std::nullopt;
  }

  // Calls visit(piece of out, its position in bytes) for each row of a member's slice.
  void ForEachPiece(const Block& block, int member,
                    FunctionRef<void(const MatrixView&, int64_t)> visit) const {
    ForEachRowPiece(
        Slice(block, member), block.cols.size, [&](int64_t row, Range cols, int64_t at) {
          visit(
              fused_.out.Slice(block.rows.begin + row, 1, block.cols.begin + cols.begin, cols.size),
              at * Width(fused_.out.dtype));
        });
  }

  Step PassOn(const Block& block) {
    const Round round = call_.Open();
    ForEachPiece(block, call_.rank(), [&](const MatrixView& piece, int64_t at) {
      Convert(piece, MatrixView::RowMajor(call_.Outbox(round) + at, piece.dtype, 1, piece.cols));
    });
    call_.Share(round, Slice(block, call_.rank()).size * SizeOf(fused_.out.dtype));
    return {round, block};
  }

  void Collect(const Step& step) {
    for (int i = 1; i < call_.size(); ++i) {
      const int member = (call_.rank() + i) % call_.size();
      const std::byte* message = call_.Receive(step.round, member).data();
      ForEachPiece(step.block, member, [&](const MatrixView& piece, int64_t at) {
        Convert(ConstMatrixView::RowMajor(message + at, piece.dtype, 1, piece.cols), piece);
      });
    }
    call_.Close(step.round);
  }

  const FusedCall& fused_;
  Call& call_;
  bool adds_bias_;
  bool sliced_;
  Step current_{};
  MatrixView outbox_;
  std::vector<Step> unsummed_;
  std::optional<Step> uncollected_;
};

}  // namespace

void RunMatmulAllReduce(const Team& team, const FusedArguments& arguments, ReductionForm form) {
  const Activations& a = arguments.a;
  const MatrixView& out = arguments.out;
  const auto check = [&](const Operands& operands) {
    operands.CheckOutput("out", out, a.rows(), operands.weight().cols());
  };
  const Term bias = form.partial_bias        ? Term{"bias", 2, "partial"}
                    : arguments.options.bias ? Term{"bias", 1, "given"}
                                             : Term{"bias", 0, "none"};
  RunFused(team, Collective::kAllReduce,
           {{"M", a.rows()},
            {"N", out.cols},
            InputTerm("a", a, arguments.options.activations),
            TypeTerm(out.dtype, "out"),
            bias,
            WireTerm(team, arguments.options.wire)},
           arguments, check, [&](const FusedCall& fused) {
             fused.call.spans_hosts() ? SumAcrossHosts(fused, form, /*scatters=*/false)
                                      : MultiplyAndReduce(fused, form).Run();
           });
}

}  // namespace internal

void MatmulAllReduce(const Team& team, const ConstMatrixView& a, const WeightRef& b,
                     const MatrixView& out, const MatmulOptions& options) {
  internal::RunMatmulAllReduce(team, {a, b, out, options}, {});
}

void QuantizedMatmulAllReduce(const Team& team, const ConstQuantizedView& a, const WeightRef& b,
                              const MatrixView& out, const MatmulOptions& options) {
  internal::RunMatmulAllReduce(team, {a, b, out, options}, {});
}

}  // namespace tileweave
