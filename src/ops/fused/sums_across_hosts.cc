#include <algorithm>
#include <deque>
#include <vector>

#include "compute/convert.h"
#include "ops/dense_rows.h"
#include "ops/fused/across_hosts.h"
#include "ops/fused/partial_sums.h"
#include "ops/fused/row_stack.h"
#include "ops/schedules/pipeline.h"
#include "ops/schedules/sums.h"

namespace tileweave::internal {
namespace {

using schedules::Sum;

constexpr size_t kMostBlockBytes = 4 * kMiB;

// A block has the same rows of every shard: of each member's if the sums are scattered, and
// otherwise of the one that all get.
class SummedProduct {
 public:
  SummedProduct(const FusedCall& fused, ReductionForm form, bool scatters)
      : fused_(fused),
        call_(fused.call),
        a_(fused.operands.a()),
        unit_(form.row_unit),
        scatters_(scatters),
        parts_(scatters ? call_.size() : 1),
        first_rows_(parts_.size()),
        adds_bias_(form.partial_bias || (!scatters && call_.rank() == 0)),
        late_bias_(scatters && !form.partial_bias && fused.operands.bias() != nullptr) {}

  void RunAtOnce() {
    const Block all = {{0, Shard(0).size}, {0, fused_.out.cols}};
    const Sum sum = Describe(all);
    const Stage stage = Prepare(0, all, sum, 0);
    Multiply(stage, [](int /*shard*/) { return true; });
    Execute(call_, Plan(schedules::PartyOf(call_), sum), stage.memory[0], stage.memory[1],
            ReduceOp::kSum, &fused_.executor);
    Deliver(stage);
  }

  void Run(const RoundPlan& plan) {
    const auto shards = static_cast<int>(parts_.size());
    // Only the members of a host add up their parts before those leave.
    const bool may_part = scatters_ && !call_.hosts().nested();
    BlockGrid grid(Shard(0).size, fused_.out.cols,
                   PlanBlockShape(Shard(0).size, fused_.out.cols, kMostBlockBytes / shards, plan,
                                  may_part ? shards - 1 : shards));
    schedules::Pipeline pipeline(call_, &fused_.executor);
    std::deque<Stage> stages;
    const auto finish_oldest = [&] {
      pipeline.FinishOldest();
      Deliver(stages.front());
      stages.pop_front();
    };
    for (int64_t turn = 0; const std::optional<Block> block = grid.Next(); ++turn) {
      if (stages.size() == TeamState::kStages) finish_oldest();
      const Sum sum = Describe(*block);
      schedules::Schedule schedule = PlanInStep(pipeline.party(), sum);
      const Stage& stage = stages.emplace_back(Prepare(turn, *block, sum, schedule.scratch_bytes));
      const auto is_late = [&](int shard) {
        return may_part && shard == call_.rank() && block->rows.size >= kMinOwnRows;
      };
      Multiply(stage, [&](int shard) { return !is_late(shard); });
      pipeline.Add(std::move(schedule), stage.memory);
      pipeline.Advance(/*spared=*/1);
      Multiply(stage, is_late);
      call_.CheckPeers();
    }
    for (; !stages.empty(); finish_oldest()) pipeline.Advance(/*spared=*/0);
  }

 private:
  struct Stage {
    Block block;
    MatrixView partials;
    MatrixView sums;
    schedules::Execution::Memory memory;
  };

  Range Shard(int index) const {
    return scatters_ ? ShardOf(a_.rows(), unit_, call_.size(), index) : Range{0, a_.rows()};
  }

  // A shard may be shorter than the first, for which the blocks were chosen.
  int64_t Height(const Block& block, int index) const {
    return std::clamp<int64_t>(Shard(index).size - block.rows.begin, 0, block.rows.size);
  }

  MatrixView PlaceOf(const Block& block) const {
    const int64_t height = Height(block, scatters_ ? call_.rank() : 0);
    return fused_.out.Slice(height > 0 ? block.rows.begin : 0, height, block.cols.begin,
                            block.cols.size);
  }

  // A reduce-scatter adds its bias last, so its sums stay in FP32 until then.
  Sum Describe(const Block& block) {
    int64_t rows = 0;
    for (int shard = 0; shard < std::ssize(parts_); rows += Height(block, shard++)) {
      first_rows_[shard] = rows;
      parts_[shard] = {rows * block.cols.size, Height(block, shard) * block.cols.size};
    }
    const DType type = scatters_ ? DType::kFp32 : fused_.out.dtype;
    return {.goal = scatters_ ? Sum::Goal::kScattered : Sum::Goal::kAll,
            .count = rows * block.cols.size,
            .in = fused_.wire,
            .of_host = fused_.wire,
            .out = type,
            .parts = parts_,
            .in_place = !scatters_ && type == fused_.wire};
  }

  Stage Prepare(int64_t turn, const Block& block, const Sum& sum, size_t scratch_bytes) const {
    const MatrixView place = PlaceOf(block);
    const bool is_direct = IsDense(place) && place.dtype == sum.out && !late_bias_;
    const auto bytes = [](int64_t count, DType dtype) {
      return RoundUp(count * SizeOf(dtype), kCacheLine);
    };
    const size_t partial_bytes = sum.in_place ? 0 : bytes(sum.count, sum.in);
    const size_t sum_bytes = is_direct ? 0 : bytes(place.rows * place.cols, sum.out);
    auto* memory =
        call_.team().staging(turn).Reserve<std::byte>(partial_bytes + sum_bytes + scratch_bytes);
    const MatrixView sums =
        is_direct ? place
                  : MatrixView::RowMajor(memory + partial_bytes, sum.out, place.rows, place.cols);
    const int64_t rows = sum.count / std::max<int64_t>(place.cols, 1);
    const MatrixView partials =
        sum.in_place ? sums : MatrixView::RowMajor(memory, sum.in, rows, place.cols);
    return {block,
            partials,
            sums,
            {static_cast<std::byte*>(partials.data), static_cast<std::byte*>(sums.data),
             memory + partial_bytes + sum_bytes}};
  }

  // Of the latest block.
  void Multiply(const Stage& stage, FunctionRef<bool(int shard)> is_chosen) {
    const Block& block = stage.block;
    stack_.Reset(static_cast<int>(parts_.size()), 0,
                 [&](int shard) { return is_chosen(shard) ? Height(block, shard) : 0; });
    const auto find = [&](Range rows) {
      const RowStack::Run run = stack_.Locate(rows);
      return a_.Rows(Shard(run.member).begin + block.rows.begin + run.rows.begin, run.rows.size);
    };
    const auto store = [&](int64_t row, int64_t col, const ConstMatrixView& tile) {
      stack_.ForEachRun({row, tile.rows}, [&](const RowStack::Run& run, int64_t offset) {
        const int64_t first = first_rows_[run.member] + run.rows.begin;
        StoreSums(tile.Rows(offset, run.rows.size),
                  stage.partials.Slice(first, run.rows.size, col - block.cols.begin, tile.cols),
                  adds_bias_ ? fused_.operands.bias(col) : nullptr);
      });
    };
    fused_.Multiply(stack_.rows(), block.cols, find, store);
  }

  void Deliver(const Stage& stage) const {
    const MatrixView place = PlaceOf(stage.block);
    if (stage.sums.data == place.data) return;
    Convert(stage.sums, place, late_bias_ ? fused_.operands.bias(stage.block.cols.begin) : nullptr);
  }

  const FusedCall& fused_;
  Call& call_;
  const Activations& a_;
  int64_t unit_;
  bool scatters_;
  // Of the latest block's partial sums, by shard.
  std::vector<Range> parts_;
  std::vector<int64_t> first_rows_;
  bool adds_bias_;
  bool late_bias_;
  RowStack stack_;
};

}  // namespace

void SumAcrossHosts(const FusedCall& fused, ReductionForm form, bool scatters) {
  const std::optional<RoundPlan> plan =
      fused.Plan(scatters ? Collective::kReduceScatter : Collective::kAllReduce,
                 fused.operands.a().rows(), fused.out.cols, FormatOf(fused.wire));
  SummedProduct product(fused, form, scatters);
  plan ? product.Run(*plan) : product.RunAtOnce();
}

}  // namespace tileweave::internal
