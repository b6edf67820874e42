#include "ops/fused/unfused.h"

#include "compute/convert.h"
#include "compute/formats/quantize.h"
#include "ops/dense_rows.h"
#include "ops/schedules/copies.h"
#include "ops/schedules/execute.h"
#include "ops/schedules/sums.h"

namespace tileweave::internal {
namespace {

// Looks for dead peers between blocks.
class WatchfulSink final : public Sink {
 public:
  WatchfulSink(const FusedCall& fused, const MatrixView& out, bool adds_bias)
      : fused_(fused), out_(out), adds_bias_(adds_bias) {}

  void Fill(const Activations& a) {
    GridSchedule schedule(
        out_.rows, fused_.operands.weight(),
        {EvenStep(out_.rows, 2 * kMaxRoundRows), kMaxColsPerThread * fused_.executor.threads()});
    MatrixSource source(a);
    fused_.Multiply(schedule, source, *this);
  }

 private:
  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    StoreSums(sums, out_.Slice(row, sums.rows, col, sums.cols),
              adds_bias_ ? fused_.operands.bias(col) : nullptr);
  }

  void Commit(const Block& block) override {
    if (block.rows.end() < out_.rows || block.cols.end() < out_.cols) fused_.call.CheckPeers();
  }

  const FusedCall& fused_;
  MatrixView out_;
  bool adds_bias_;
};

}  // namespace

void GatherThenMultiply(const FusedCall& fused, const std::optional<MatrixView>& gathered) {
  Call& call = fused.call;
  const Activations& a = fused.operands.a();
  const size_t bytes = a.rows() * RowBytes(a.format(), a.cols());
  auto* memory = call.team().staging().Reserve<std::byte>(call.size() * bytes);
  const auto all = MutableActivations::Dense(memory, a.format(), fused.out.rows, a.cols());
  if (!IsDense(a)) CopyInParallel(&fused.executor, a, all.Rows(call.rank() * a.rows(), a.rows()));
  Execute(call, schedules::PlanAllGather(schedules::PartyOf(call), bytes),
          IsDense(a) ? a.floats().data : memory + call.rank() * bytes, memory);
  if (gathered) CopyInParallel(&fused.executor, all, *gathered);
  WatchfulSink(fused, fused.out, true).Fill(all);
}

void MultiplyThenReduce(const FusedCall& fused, ReductionForm form, bool scatters) {
  Call& call = fused.call;
  const MatrixView& out = fused.out;
  const Activations& a = fused.operands.a();
  // A reduce-scatter adds its bias last, so its sums stay in FP32 until then.
  const float* late_bias = scatters && !form.partial_bias ? fused.operands.bias() : nullptr;
  const DType type = scatters ? DType::kFp32 : out.dtype;
  const bool is_direct = IsDense(out) && out.dtype == type && late_bias == nullptr;
  const bool in_place = is_direct && !scatters && type == fused.wire;
  const size_t partial_bytes =
      in_place ? 0 : RoundUp(a.rows() * out.cols * SizeOf(fused.wire), kCacheLine);
  auto* memory = call.team().staging().Reserve<std::byte>(
      partial_bytes + (is_direct ? 0 : out.rows * out.cols * SizeOf(type)));
  const auto partials =
      in_place ? out : MatrixView::RowMajor(memory, fused.wire, a.rows(), out.cols);
  const auto sums =
      is_direct ? out : MatrixView::RowMajor(memory + partial_bytes, type, out.rows, out.cols);
  WatchfulSink(fused, partials, form.partial_bias || (!scatters && call.rank() == 0)).Fill(a);
  using schedules::Sum;
  const Sum sum = {.goal = scatters ? Sum::Goal::kScattered : Sum::Goal::kAll,
                   .count = a.rows() * out.cols,
                   .in = fused.wire,
                   .of_host = fused.wire,
                   .out = type,
                   .unit = std::max<int64_t>(form.row_unit * out.cols, 1)};
  Execute(call, Plan(schedules::PartyOf(call), sum), partials.data, sums.data);
  if (!is_direct) Convert(sums, out, late_bias);
}

}  // namespace tileweave::internal
