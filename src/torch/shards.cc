#include "shards.h"

#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/cat.h>
#include <c10/util/accumulate.h>

#include "agreement.h"
#include "fused.h"
#include "registry.h"
#include "tensors.h"
#include "tileweave/collectives.h"
#include "tileweave/fused.h"

namespace tileweave::adapter {

at::Tensor SumOverRanks(const at::Tensor& x, const std::string& group_name) {
  const std::shared_ptr<Group> group = GroupNamed(group_name);
  const Plan plan = group->Checked("all_reduce", [&] {
    return PlanReduce(x.clone(at::MemoryFormat::Contiguous), c10d::ReduceOp::SUM, std::nullopt);
  });
  RunOperator(*group, {group_name, x.sizes()}, plan.run);
  return plan.outputs[0];
}

at::Tensor JoinShards(const at::Tensor& shard, int64_t total, const std::string& group_name,
                      Place place, int64_t dim) {
  const std::shared_ptr<Group> group = GroupNamed(group_name);
  const auto length = [&](int rank) { return ShardOfRows(total, place.size, rank).count; };
  const Plan plan = group->Checked("all_gather", [&] {
    CheckPlace(place, group->place());
    TORCH_CHECK(shard.size(dim) == length(place.rank), "the shard has shape ", shard.sizes(),
                "; this rank's part of ", total, " is ", length(place.rank));
    std::vector<int64_t> sizes = shard.sizes().vec();
    sizes[at::maybe_wrap_dim(dim, shard.dim())] = length(0);
    sizes.insert(sizes.begin(), place.size);
    const at::Tensor padded = NewTensor(sizes, shard.scalar_type());
    const at::Tensor own = padded[place.rank];
    (length(place.rank) == length(0) ? own : own.narrow(dim, 0, length(place.rank))).copy_(shard);
    return PlanGather(place, padded, own, std::nullopt);
  });
  at::DimVector whole(shard.sizes());
  dim = at::maybe_wrap_dim(dim, shard.dim());
  whole[dim] = total;
  RunOperator(*group, {group_name, whole, dim}, plan.run);
  if (total % place.size == 0 && c10::multiply_integers(whole.begin(), whole.begin() + dim) == 1)
    return at::_unsafe_view(plan.outputs[0], whole);
  Tensors parts;
  for (int rank = 0; rank < place.size; ++rank)
    parts.push_back(plan.outputs[0][rank].narrow(dim, 0, length(rank)));
  return at::cat(parts, dim);
}

void CheckTokens(const at::Tensor& ids, int64_t vocabulary, const std::string& group_name) {
  const std::shared_ptr<Group> group = GroupNamed(group_name);
  const at::Tensor dense = group->Checked("embedding", [&] {
    TORCH_CHECK(ids.scalar_type() == at::kLong || ids.scalar_type() == at::kInt,
                "the token ids are ", TypeName(ids), "; they must be int64 or int32");
    at::Tensor wide = ids.to(at::kLong).contiguous();
    for (const int64_t id : std::span(wide.const_data_ptr<int64_t>(), wide.numel())) {
      TORCH_CHECK(id >= 0 && id < vocabulary, "a token id is ", id, "; it must be from 0 to ",
                  vocabulary - 1);
    }
    return wide;
  });
  RunOperator(*group, {group_name, ids.sizes()}, [&](const Team& team) {
    bridge::RequireSame(team,
                        "their token ids; a sharded model needs the same input on every rank, and "
                        "the same random seed for sampling",
                        {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
  });
}

at::Tensor TradePieces(const at::Tensor& x, const std::string& group_name, Place place,
                       int64_t dim) {
  const std::shared_ptr<Group> group = GroupNamed(group_name);
  const at::Tensor pieces = group->Checked("all_to_all", [&] {
    CheckPlace(place, group->place());
    dim = at::maybe_wrap_dim(dim, x.dim());
    return x.unflatten(dim, {place.size, x.size(dim) / place.size})
        .movedim(dim, 0)
        .clone(at::MemoryFormat::Contiguous);
  });
  const Elements both = OutputElements(pieces);
  RunOperator(*group, {group_name, x.sizes(), dim}, [&](const Team& team) {
    AllToAll(team, both.data, both.data, both.count / place.size, both.dtype);
  });
  return pieces.movedim(0, -2).flatten(-2).contiguous();
}

at::Tensor TradeQuantized(const at::Tensor& x, std::string_view format, bool gathers,
                          const std::string& group_name, Place place) {
  const std::shared_ptr<Group> group = GroupNamed(group_name);
  at::Tensor in = x;
  at::Tensor out;
  const Format parsed =
      group->Checked(gathers ? "quantized_all_gather" : "quantized_all_to_all", [&] {
        CheckPlace(place, group->place());
        CheckMatmulInput("x", x);
        TORCH_CHECK(x.dim() >= 2, "x has shape ", x.sizes(), "; it must have rows and columns");
        TORCH_CHECK(gathers || x.size(0) % place.size == 0, "x has shape ", x.sizes(),
                    "; its first dimension must divide among the ", place.size, " ranks");
        at::DimVector sizes(x.sizes());
        sizes[0] *= gathers ? place.size : 1;
        out = NewTensor(sizes, x.scalar_type());
        return bridge::ParseActivationFormat("format", format);
      });
  const ConstMatrixView rows = InputRows(in);
  RunOperator(*group, {group_name, x.sizes()}, [&](const Team& team) {
    (gathers ? QuantizedAllGather : QuantizedAllToAll)(team, rows, OutputRows(out), parsed);
  });
  return out;
}

}  // namespace tileweave::adapter
