#include "ops/host_sums.h"

#include <vector>

#include "base/buffer.h"
#include "base/dtype.h"
#include "compute/reduce.h"
#include "ops/reduction_plan.h"

namespace tileweave::internal {

bool ShouldCombineOnHosts(const Call& call, size_t bytes) {
  return call.hosts().nested() && ShouldReduceBySlices(call.size(), bytes);
}

void SendCombined(Call& call, Round round, FunctionRef<Piece(int)> part, DType dtype, ReduceOp op) {
  const Hosts& hosts = call.hosts();
  const int host = hosts.Of(call.rank());
  call.MeetNeighbours();
  std::vector<const void*> inputs;
  for (int step = 1; step <= call.size(); ++step) {
    const int member = (call.rank() + step) % call.size();
    if (hosts.Agent(host, member) != call.rank()) continue;
    const Piece piece = part(member);
    inputs.clear();
    for (const int neighbour : hosts.Members(host))
      inputs.push_back(call.OutboxOf(round, neighbour) + piece.offset);
    // In place: only the agent reads this part of any outbox.
    Reduce(inputs, call.Outbox(round) + piece.offset,
           static_cast<int64_t>(piece.bytes / SizeOf(dtype)), dtype, op);
    call.Send(round, member, piece.offset, piece.bytes);
  }
  call.SendRest(round);
}

std::span<const void* const> ReceiveContributions(Call& call, Round round, bool combined,
                                                  const void* own, std::span<const void*> inputs) {
  const int count = combined ? call.hosts().count() : call.size();
  for (int i = 0; i < count; ++i) {
    const int sender = combined ? call.hosts().Agent(i, call.rank()) : i;
    inputs[i] = sender == call.rank() && own != nullptr ? own : call.Receive(round, sender).data();
  }
  return inputs.first(count);
}

void CombineContributions(const Call& call, std::span<const void* const> inputs, DType in_type,
                          void* out, DType out_type, int64_t count, ReduceOp op) {
  const Hosts& hosts = call.hosts();
  const bool in_fp32 = IsMatmulType(in_type);
  if (!hosts.nested() || (!in_fp32 && in_type != DType::kFp64)) {
    if (in_type == out_type) return Reduce(inputs, out, count, in_type, op);
    return ReduceInFp32(inputs, in_type, out, out_type, count, op, call.size());
  }
  const ReduceOp first = op == ReduceOp::kAverage ? ReduceOp::kSum : op;
  std::vector<const void*> by_host;
  Buffer sums;
  if (std::ssize(inputs) == call.size()) {  // Only small calls get here.
    double* room = sums.Reserve<double>(hosts.count() * count);
    for (int host = 0; host < hosts.count(); ++host, room += count) {
      std::vector<const void*> own;
      for (const int member : hosts.Members(host)) own.push_back(inputs[member]);
      in_fp32 ? ReduceInFp32(own, in_type, room, DType::kFp32, count, first, 1)
              : Reduce(own, room, count, in_type, first);
      by_host.push_back(room);
    }
    inputs = by_host;
    if (in_fp32) in_type = DType::kFp32;
  }
  if (in_fp32) return ReduceInFp32(inputs, in_type, out, out_type, count, op, call.size());
  Reduce(inputs, out, count, in_type, first);
  for (int64_t i = 0; op == ReduceOp::kAverage && i < count; ++i)
    static_cast<double*>(out)[i] /= call.size();
}

}  // namespace tileweave::internal
