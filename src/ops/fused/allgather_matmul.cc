#include <algorithm>
#include <optional>
#include <vector>

#include "base/buffer.h"
#include "base/matrix_checks.h"
#include "compute/convert.h"
#include "compute/formats/quantize.h"
#include "ops/arguments.h"
#include "ops/fused/across_hosts.h"
#include "ops/fused/fused_call.h"
#include "ops/fused/row_stack.h"
#include "ops/rounds/stream.h"
#include "tileweave/fused.h"

namespace tileweave {
namespace internal {
namespace {

// With fewer rows per round than this, the passes over the weight would cost more than a copy.
constexpr int64_t kMinRoundRows = 32;

// On one host. Each round, every rank offers some rows of its `a`, and the GEMM reads them where
// they lie. Local rows go first, while the others arrive. If the workspace is too small for that,
// the rows of a round are streamed into private memory instead.
class GatherAndMultiply final : Schedule, Source, Sink {
 public:
  GatherAndMultiply(const FusedCall& fused, const std::optional<MatrixView>& gathered)
      : fused_(fused), call_(fused.call), a_(fused.operands.a()), gathered_(gathered) {
    const int64_t fitting =
        static_cast<int64_t>(call_.message_capacity()) / std::max<int64_t>(row_bytes(), 1);
    staged_ = fitting < std::min(a_.rows(), kMinRoundRows);
    const std::optional<RoundPlan> plan =
        fused.Plan(Collective::kAllGather, fused.out.rows, a_.cols(), a_.format());
    const int64_t wanted = plan ? CeilDiv(plan->rows, call_.size()) : kMaxRoundRows;
    step_ = EvenStep(a_.rows(), staged_ ? kMinRoundRows : std::min(fitting, wanted));
    shards_.resize(call_.size());
  }

  void Run() { fused_.Multiply(*this, *this, *this); }

 private:
  int64_t row_bytes() const { return RowBytes(a_.format(), a_.cols()); }
  MutableActivations DenseAt(std::byte* memory, int64_t rows) const {
    return MutableActivations::Dense(memory, a_.format(), rows, a_.cols());
  }
  Range RowsFrom(int64_t row) const { return {row, std::min(step_, a_.rows() - row)}; }

  std::optional<Block> Next() override {
    const int64_t width = fused_.out.cols;
    int64_t col = cols_.end();
    if (!started_ || col == width) {
      col = 0;
      if (!stack_.NextGroup() && !NextRound()) return std::nullopt;
    }
    cols_ = {col, std::min(width - col, kMaxColsPerThread * fused_.executor.threads())};
    return Block{stack_.group_rows(), cols_, &fused_.operands.weight()};
  }

  bool NextRound() {
    if (started_ && !staged_) call_.Close(round_++);
    if (started_ && rows_.end() == a_.rows()) return false;
    rows_ = RowsFrom(rows_.end());
    if (staged_) {
      Stage();
    } else if (!started_) {
      round_ = Offer();
    }
    started_ = true;
    stack_.Reset(call_.size(), call_.rank(), [&](int /*member*/) { return rows_.size; });
    return stack_.NextGroup();
  }

  Round Offer() {
    const Range rows = RowsFrom(offered_);
    const Round round = call_.Open();
    CopyInParallel(&fused_.executor, a_.Rows(rows.begin, rows.size),
                   DenseAt(call_.Outbox(round), rows.size));
    call_.Share(round, rows.size * row_bytes());
    offered_ = rows.end();
    return round;
  }

  void Stage() {
    const int64_t bytes = rows_.size * row_bytes();
    auto* all = staging_.Reserve<std::byte>(call_.size() * bytes);
    std::byte* own = all + call_.rank() * bytes;
    CopyRows(a_.Rows(rows_.begin, rows_.size), DenseAt(own, rows_.size));
    StreamAllGather(call_, own, all, bytes);
  }

  Activations AwaitShard(int member) {
    if (member == call_.rank()) return a_.Rows(rows_.begin, rows_.size);
    const std::byte* data = staged_ ? staging_.data() + member * rows_.size * row_bytes()
                                    : call_.Receive(round_, member).data();
    return Activations::Dense(data, a_.format(), rows_.size, a_.cols());
  }

  void Acquire(const Block& block) override {
    call_.CheckPeers();
    if (block.cols.begin > 0) return;
    // The next round's rows leave before this round's last block, and so are there when needed.
    const bool last_group = block.rows.end() == call_.size() * rows_.size;
    if (!staged_ && last_group && offered_ < a_.rows()) Offer();
    stack_.ForEachInGroup([&](int member) {
      shards_[member] = AwaitShard(member);
      if (!gathered_) return;
      CopyInParallel(&fused_.executor, shards_[member],
                     gathered_->Rows(member * a_.rows() + rows_.begin, rows_.size));
    });
  }

  Activations Rows(Range rows) const override {
    const RowStack::Run run = stack_.Locate(rows);
    return shards_[run.member].Rows(run.rows.begin, run.rows.size);
  }

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    stack_.ForEachRun({row, sums.rows}, [&](const RowStack::Run& run, int64_t offset) {
      const int64_t out_row = run.member * a_.rows() + rows_.begin + run.rows.begin;
      StoreSums(sums.Rows(offset, run.rows.size),
                fused_.out.Slice(out_row, run.rows.size, col, sums.cols),
                fused_.operands.bias(col));
    });
  }

  const FusedCall& fused_;
  Call& call_;
  Activations a_;
  std::optional<MatrixView> gathered_;
  bool staged_;
  int64_t step_;
  bool started_ = false;
  Round round_ = 0;
  Range rows_;  // Of every rank's `a`, in this round.
  Range cols_;
  int64_t offered_ = 0;
  RowStack stack_;
  std::vector<Activations> shards_;
  Buffer staging_;
};

}  // namespace

void RunAllGatherMatmul(const Team& team, const FusedArguments& arguments,
                        const std::optional<MatrixView>& gathered, int64_t row_unit) {
  const Activations& a = arguments.a;
  const MatrixView& out = arguments.out;
  const auto check = [&](const Operands& operands) {
    operands.CheckOutput("out", out, team.size() * a.rows(), operands.weight().cols());
    if (!gathered) return;
    operands.CheckOutput("gathered", *gathered, out.rows, a.cols());
    CheckDisjoint("gathered", *gathered, "out", out);
  };
  RunFused(team, Collective::kAllGather,
           {{"M", a.rows() / row_unit},
            {"K", a.cols()},
            InputTerm("a", a, arguments.options.activations),
            {"batch", row_unit}},
           arguments, check, [&](const FusedCall& fused) {
             fused.call.spans_hosts() ? GatherAcrossHosts(fused, gathered)
                                      : GatherAndMultiply(fused, gathered).Run();
           });
  if (gathered && team.size() == 1)
    CopyRows(Input("a", a, arguments.options.activations, nullptr).view(), *gathered);
}

}  // namespace internal

void AllGatherMatmul(const Team& team, const ConstMatrixView& a, const WeightRef& b,
                     const MatrixView& out, const MatmulOptions& options,
                     const std::optional<MatrixView>& gathered) {
  internal::RunAllGatherMatmul(team, {a, b, out, options}, gathered, 1);
}

void QuantizedAllGatherMatmul(const Team& team, const ConstQuantizedView& a, const WeightRef& b,
                              const MatrixView& out, const MatmulOptions& options,
                              const std::optional<MatrixView>& gathered) {
  internal::RunAllGatherMatmul(team, {a, b, out, options}, gathered, 1);
}

}  // namespace tileweave
