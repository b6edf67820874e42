#include <algorithm>

#include "compute/convert.h"
#include "compute/formats/quantize.h"
#include "ops/dense_rows.h"
#include "ops/fused/across_hosts.h"
#include "ops/fused/row_stack.h"
#include "ops/schedules/copies.h"
#include "ops/schedules/pipeline.h"

namespace tileweave::internal {
namespace {

constexpr int64_t kOwnRowsAtOnce = 256;

// Each round brings the same rows of all other members. A rank multiplies its own meanwhile.
class GatheredProduct {
 public:
  GatheredProduct(const FusedCall& fused, const std::optional<MatrixView>& gathered)
      : fused_(fused), call_(fused.call), a_(fused.operands.a()), gathered_(gathered) {}

  void RunAtOnce() {
    const Range all = {0, a_.rows()};
    const auto [in, out, scratch] = Stage(0, all);
    Execute(call_, PlanAllGather(schedules::PartyOf(call_), BytesOf(all)), in, out);
    Multiply(0, all, [](int /*member*/) { return true; });
  }

  void Run(const RoundPlan& plan) {
    const int64_t step = EvenStep(a_.rows(), CeilDiv(plan.rows, call_.size() - 1));
    const int64_t rounds = CeilDiv(a_.rows(), step);
    const auto rows_of = [&](int64_t round, int64_t height) {
      return Range{round * height, std::min(height, a_.rows() - round * height)};
    };
    const bool own_apart = a_.rows() >= kMinOwnRows;
    const int64_t own_step = EvenStep(a_.rows(), kOwnRowsAtOnce);
    schedules::Pipeline pipeline(call_);
    for (int64_t round = 0, offered = 0, own = 0; round < rounds; ++round) {
      for (; offered < std::min(round + 2, rounds); ++offered) {
        if (pipeline.size() == TeamState::kStages) pipeline.FinishOldest();
        const Range rows = rows_of(offered, step);
        pipeline.Add(PlanAllGatherInStep(pipeline.party(), BytesOf(rows)), Stage(offered, rows));
      }
      for (; own_apart && own * own_step < rows_of(round, step).end(); ++own)
        Multiply(round, rows_of(own, own_step), [&](int member) { return member == call_.rank(); });
      pipeline.AwaitOutput(pipeline.size() - (offered - round));
      Multiply(round, rows_of(round, step),
               [&](int member) { return member != call_.rank() || !own_apart; });
      call_.CheckPeers();
    }
    while (pipeline.size() > 0) pipeline.FinishOldest();
  }

 private:
  size_t BytesOf(Range rows) const { return rows.size * RowBytes(a_.format(), a_.cols()); }

  MutableActivations Staged(int64_t round, Range rows, int member) const {
    return MutableActivations::Dense(call_.team().staging(round).data() + member * BytesOf(rows),
                                     a_.format(), rows.size, a_.cols());
  }

  schedules::Execution::Memory Stage(int64_t round, Range rows) const {
    auto* all = call_.team().staging(round).Reserve<std::byte>(call_.size() * BytesOf(rows));
    const Activations own = a_.Rows(rows.begin, rows.size);
    if (IsDense(own)) return {static_cast<std::byte*>(const_cast<void*>(own.floats().data)), all};
    CopyInParallel(&fused_.executor, own, Staged(round, rows, call_.rank()));
    return {all + call_.rank() * BytesOf(rows), all};
  }

  void Multiply(int64_t round, Range rows, FunctionRef<bool(int member)> is_chosen) {
    const auto shard = [&](int member) {
      return member == call_.rank() ? a_.Rows(rows.begin, rows.size)
                                    : Activations(Staged(round, rows, member));
    };
    const auto first_row = [&](int member) { return member * a_.rows() + rows.begin; };
    for (int member = 0; gathered_ && member < call_.size(); ++member) {
      if (is_chosen(member))
        CopyInParallel(&fused_.executor, shard(member),
                       gathered_->Rows(first_row(member), rows.size));
    }
    stack_.Reset(call_.size(), 0, [&](int member) { return is_chosen(member) ? rows.size : 0; });
    const auto find = [&](Range wanted) {
      const RowStack::Run run = stack_.Locate(wanted);
      return shard(run.member).Rows(run.rows.begin, run.rows.size);
    };
    const auto store = [&](int64_t row, int64_t col, const ConstMatrixView& sums) {
      stack_.ForEachRun({row, sums.rows}, [&](const RowStack::Run& run, int64_t offset) {
        StoreSums(
            sums.Rows(offset, run.rows.size),
            fused_.out.Slice(first_row(run.member) + run.rows.begin, run.rows.size, col, sums.cols),
            fused_.operands.bias(col));
      });
    };
    fused_.Multiply(stack_.rows(), {0, fused_.out.cols}, find, store);
  }

  const FusedCall& fused_;
  Call& call_;
  const Activations& a_;
  const std::optional<MatrixView>& gathered_;
  RowStack stack_;
};

}  // namespace

void GatherAcrossHosts(const FusedCall& fused, const std::optional<MatrixView>& gathered) {
  const Activations& a = fused.operands.a();
  const std::optional<RoundPlan> plan =
      fused.Plan(Collective::kAllGather, fused.out.rows, a.cols(), a.format());
  GatheredProduct product(fused, gathered);
  plan ? product.Run(*plan) : product.RunAtOnce();
}

}  // namespace tileweave::internal
