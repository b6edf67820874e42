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
        adds_bias_(form.partial_bias || (!scatters && call_.rank() == 0)),
        late_bias_(scatters && !form.partial_bias && fused.operands.bias() != nullptr) {}

  void RunAtOnce() {
    const Block all = {{0, Shard(0).size}, {0, fused_.out.cols}};
    const Sum sum = Describe(all);
    const Stage stage = Multiply(0, all, sum, 0);
    Execute(call_, Plan(schedules::PartyOf(call_), sum), stage.memory[0], stage.memory[1],
            ReduceOp::kSum, &fused_.executor);
    Deliver(stage);
  }

  void Run(const RoundPlan& plan) {
    const auto shards = static_cast<int>(parts_.size());
    BlockGrid grid(
        Shard(0).size, fused_.out.cols,
        PlanBlockShape(Shard(0).size, fused_.out.cols, kMostBlockBytes / shards, plan, shards));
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
      stages.push_back(Multiply(turn, *block, sum, schedule.scratch_bytes));
      pipeline.Add(std::move(schedule), stages.back().memory);
      pipeline.Advance(/*spared=*/1);
      call_.CheckPeers();
    }
    for (; !stages.empty(); finish_oldest()) pipeline.Advance(/*spared=*/0);
  }

 private:
  struct Stage {
    Block block;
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
    int64_t count = 0;
    for (int index = 0; index < std::ssize(parts_); count = parts_[index++].end())
      parts_[index] = {count, Height(block, index) * block.cols.size};
    const DType type = scatters_ ? DType::kFp32 : fused_.out.dtype;
    return {.goal = scatters_ ? Sum::Goal::kScattered : Sum::Goal::kAll,
            .count = count,
            .in = fused_.wire,
            .of_host = fused_.wire,
            .out = type,
            .parts = parts_,
            .in_place = !scatters_ && type == fused_.wire};
  }

  Stage Multiply(int64_t turn, const Block& block, const Sum& sum, size_t scratch_bytes) {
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
    stack_.Reset(static_cast<int>(parts_.size()), 0, [&](int m) { return Height(block, m); });
    const MatrixView partials =
        sum.in_place ? sums : MatrixView::RowMajor(memory, sum.in, stack_.rows(), place.cols);
    const auto find = [&](Range rows) {
      const RowStack::Run run = stack_.Locate(rows);
      return a_.Rows(Shard(run.member).begin + block.rows.begin + run.rows.begin, run.rows.size);
    };
    const auto store = [&](int64_t row, int64_t col, const ConstMatrixView& tile) {
      StoreSums(tile, partials.Slice(row, tile.rows, col - block.cols.begin, tile.cols),
                adds_bias_ ? fused_.operands.bias(col) : nullptr);
    };
    fused_.Multiply(stack_.rows(), block.cols, find, store);
    return {block,
            sums,
            {static_cast<std::byte*>(partials.data), static_cast<std::byte*>(sums.data),
             memory + partial_bytes + sum_bytes}};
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
  std::vector<Range> parts_;  // Of the latest block's partial sums, by shard.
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
