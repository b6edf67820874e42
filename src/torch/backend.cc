#include "backend.h"

#include "tensors.h"
#include "tileweave/team.h"

namespace tileweave::adapter {
namespace {

using c10d::OpType;

// Keeps the memory that a tensor has now, even if its `data` is assigned to while the call runs.
at::Tensor Pin(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == at::kStrided ? tensor.tensor_data() : tensor;
}

Tensors Pin(Tensors tensors) {
  for (at::Tensor& tensor : tensors) tensor = Pin(tensor);
  return tensors;
}

// c10d's lists once held a tensor for each GPU of a process.
template <typename T>
T Only(const std::vector<T>& list) {
  TORCH_CHECK(list.size() == 1, "it was given ", list.size(), " tensors; it takes one");
  return Pin(list[0]);
}

// Only the root has a list.
Tensors OnlyOrNone(const std::vector<Tensors>& lists) {
  return lists.empty() ? Tensors() : Only(lists);
}

void CheckPairs(const Tensors& outputs, const Tensors& inputs) {
  TORCH_CHECK(outputs.size() == inputs.size(), "it was given ", outputs.size(), " outputs for ",
              inputs.size(), " inputs");
}

// Bool and the 8-bit floats all travel as bytes.
uint8_t SubtypeOf(const at::Tensor& tensor) {
  return static_cast<uint8_t>(c10::toRealValueType(tensor.scalar_type()));
}

}  // namespace

Backend::Backend(const c10d::DistributedBackendOptions& options)
    : c10d::Backend(options.group_rank, options.group_size),
      group_(Group::Join({.rank = options.group_rank,
                          .world_size = options.group_size,
                          .timeout = options.timeout},
                         options.store, options.global_ranks_in_group)),
      options_(c10::make_intrusive<BackendOptions>(
          "tileweave", std::chrono::duration_cast<std::chrono::milliseconds>(options.timeout))),
      global_ranks_(options.global_ranks_in_group) {
  options_->group = group_;
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  TORCH_CHECK(timeout.count() > 0, "the timeout is ", timeout.count(), " ms; it must be positive");
  options_->timeout = timeout;
  group_->job().SetTimeout(timeout);
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  const auto own = std::ranges::find(ranks, getRank());
  if (own == ranks.end()) return nullptr;
  c10d::DistributedBackendOptions part{};
  part.store = store;
  part.group_rank = static_cast<int>(own - ranks.begin());
  part.group_size = static_cast<int>(ranks.size());
  part.timeout = options ? options->timeout : options_->timeout;
  for (const int rank : ranks)
    part.global_ranks_in_group.push_back(global_ranks_.empty() ? rank : global_ranks_.at(rank));
  return c10::make_intrusive<Backend>(part);
}

void Backend::abort() { group_->job().Abort("the process group was aborted"); }

template <typename CallOptions, typename MakePlan>
WorkPtr Backend::Launch(std::string_view name, OpType type, const CallOptions& options,
                        const MakePlan& make_plan) {
  ++calls_;
  return StartCollective(group_, type, group_->Checked(name, make_plan), options.asyncOp,
                         ToTimeout(options.timeout));
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  return Launch("barrier", OpType::BARRIER, options, [] { return Plan{{}, &Team::Barrier}; });
}

// Every wait names the ranks that are missing.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
  barrier(options)->wait();
}

WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return Launch("broadcast", OpType::BROADCAST, options,
                [&] { return PlanBroadcast(place(), Only(tensors), options.rootRank); });
}

WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return Launch("all_reduce", OpType::ALLREDUCE, options,
                [&] { return PlanReduce(Only(tensors), options.reduceOp, std::nullopt); });
}

WorkPtr Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return allreduce(tensors, options);
}

WorkPtr Backend::allreduce_coalesced(Tensors& tensors,
                                     const c10d::AllreduceCoalescedOptions& options) {
  return Launch("all_reduce", OpType::ALLREDUCE_COALESCED, options, [&] {
    return PlanEach(tensors, [&](size_t i) {
      return PlanReduce(Pin(tensors[i]), options.reduceOp, std::nullopt);
    });
  });
}

WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return Launch("reduce", OpType::REDUCE, options, [&] {
    Plan plan = PlanReduce(Only(tensors), options.reduceOp, options.rootRank);
    plan.writes = options.rootRank == getRank();
    return plan;
  });
}

WorkPtr Backend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                           const c10d::AllgatherOptions& options) {
  return Launch("all_gather", OpType::ALLGATHER, options,
                [&] { return PlanGather(place(), Only(outputs), Only(inputs), std::nullopt); });
}

WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                 const c10d::AllgatherOptions& options) {
  return Launch("all_gather", OpType::_ALLGATHER_BASE, options,
                [&] { return PlanGather(place(), Pin(output), Pin(input), std::nullopt); });
}

// Here the outer list is over ranks.
WorkPtr Backend::allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                     const c10d::AllgatherOptions& options) {
  return Launch("all_gather", OpType::ALLGATHER_COALESCED, options, [&] {
    for (const Tensors& list : outputs) CheckPairs(list, inputs);
    return PlanEach(inputs, [&](size_t i) {
      Tensors parts;
      for (const Tensors& list : outputs) parts.push_back(list[i]);
      return PlanGather(place(), Pin(parts), Pin(inputs[i]), std::nullopt);
    });
  });
}

WorkPtr Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::AllgatherOptions& options) {
  return Launch("all_gather", OpType::COALESCED, options, [&] {
    CheckPairs(outputs, inputs);
    return PlanEach(inputs, [&](size_t i) {
      return PlanGather(place(), Pin(outputs[i]), Pin(inputs[i]), std::nullopt);
    });
  });
}

WorkPtr Backend::gather(std::vector<Tensors>& outputs, Tensors& inputs,
                        const c10d::GatherOptions& options) {
  return Launch("gather", OpType::GATHER, options, [&] {
    return PlanGather(place(), OnlyOrNone(outputs), Only(inputs), options.rootRank);
  });
}

#ifdef TILEWEAVE_HAS_GATHER_SINGLE
WorkPtr Backend::gather_single(at::Tensor& output, at::Tensor& input,
                               const c10d::GatherOptions& options) {
  return Launch("gather", OpType::GATHER, options,
                [&] { return PlanGather(place(), Pin(output), Pin(input), options.rootRank); });
}
#endif

WorkPtr Backend::scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ScatterOptions& options) {
  return Launch("scatter", OpType::SCATTER, options, [&] {
    return PlanScatter(place(), Only(outputs), OnlyOrNone(inputs), options.rootRank);
  });
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                const c10d::ReduceScatterOptions& options) {
  return Launch("reduce_scatter", OpType::REDUCE_SCATTER, options, [&] {
    return PlanReduceScatter(place(), Only(outputs), Only(inputs), options.reduceOp);
  });
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                      const c10d::ReduceScatterOptions& options) {
  return Launch("reduce_scatter", OpType::_REDUCE_SCATTER_BASE, options, [&] {
    return PlanReduceScatter(place(), Pin(output), Pin(input), options.reduceOp);
  });
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::ReduceScatterOptions& options) {
  return Launch("reduce_scatter", OpType::COALESCED, options, [&] {
    CheckPairs(outputs, inputs);
    return PlanEach(inputs, [&](size_t i) {
      return PlanReduceScatter(place(), Pin(outputs[i]), Pin(inputs[i]), options.reduceOp);
    });
  });
}

WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                               std::vector<int64_t>& output_splits,
                               std::vector<int64_t>& input_splits,
                               const c10d::AllToAllOptions& options) {
  return Launch("all_to_all", OpType::ALLTOALL_BASE, options, [&] {
    return PlanAllToAll(place(), Pin(output), Pin(input), output_splits, input_splits);
  });
}

WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return Launch("all_to_all", OpType::ALLTOALL, options,
                [&] { return PlanAllToAll(place(), Pin(outputs), Pin(inputs)); });
}

// The partner could not otherwise know not to wait, so a bad argument fails the job.
at::Tensor Backend::CheckTransfer(std::string_view name, const Tensors& tensors, bool written) {
  try {
    (written ? CheckWritable : CheckDense)("tensor", Only(tensors));
    return Only(tensors);
  } catch (const c10::Error& error) {
    const std::string message = c10::str(name, ": ", Group::Reason(error));
    group_->job().Abort(message);
    C10_THROW_ERROR(DistBackendError, message);
  }
}

WorkPtr Backend::send(Tensors& tensors, int to, int tag) {
  const auto dense = std::make_shared<at::Tensor>(Plain(CheckTransfer("send", tensors, false)));
  const Elements in = InputElements(*dense);
  auto request = Translated(group_->context(), [&] {
    return group_->job().Send(in.data, in.count, in.dtype, SubtypeOf(*dense), to, tag, dense);
  });
  return TrackTransfer(group_, OpType::SEND, std::move(request), tensors[0], nullptr);
}

WorkPtr Backend::recv(Tensors& tensors, int from, int tag) {
  const auto staged = std::make_shared<Staged>(CheckTransfer("receive", tensors, true));
  NoteWrite(tensors[0]);
  const Elements out = staged->elements();
  auto request = Translated(group_->context(), [&] {
    return group_->job().Receive(out.data, out.count, out.dtype, SubtypeOf(tensors[0]), from, tag,
                                 staged);
  });
  return TrackTransfer(group_, from < 0 ? OpType::RECVANYSOURCE : OpType::RECV, std::move(request),
                       tensors[0], staged);
}

WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) { return recv(tensors, -1, tag); }

}  // namespace tileweave::adapter
