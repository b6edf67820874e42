#include "ops/fused/host_sums.h"

#include <vector>

#include "base/buffer.h"
#include "base/dtype.h"
#include "ops/rounds/reduction_plan.h"

namespace tileweave::internal {

bool ShouldCombineOnHosts(const Call& call, size_t bytes) {
  return call.hosts().nested() && ShouldReduceBySlices(call.size(), bytes);
}

void SendCombined(Call& call, Round round, FunctionRef<Piece(int)> part, DType dtype) {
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
           static_cast<int64_t>(piece.bytes / SizeOf(dtype)), dtype, ReduceOp::kSum);
    call.Send(round, member, piece.offset, piece.bytes);
  }
  call.SendRest(round);
}

std::vector<const void*> ReceivePartials(Call& call, Round round, bool combined) {
  std::vector<const void*> inputs(combined ? call.hosts().count() : call.size());
  for (int i = 0; i < std::ssize(inputs); ++i)
    inputs[i] = call.Receive(round, combined ? call.hosts().Agent(i, call.rank()) : i).data();
  return inputs;
}

void AddPartials(const Hosts& hosts, std::span<const Addend> inputs, float* out, int64_t count) {
  std::vector<Addend> by_host;
  Buffer sums;
  if (hosts.nested() && std::ssize(inputs) == hosts.members()) {  // Only small calls get here.
    auto* room = sums.Reserve<float>(hosts.count() * count);
    for (int host = 0; host < hosts.count(); ++host, room += count) {
      std::vector<const void*> own;
      for (const int member : hosts.Members(host)) own.push_back(inputs[member].data);
      Reduce(own, room, count, inputs[0].dtype, ReduceOp::kSum);
      by_host.push_back({room, inputs[0].dtype});
    }
    inputs = by_host;
  }
  ReduceMixed(inputs, hosts.count() > 1 ? ReduceOrder::kTree : ReduceOrder::kChain, out,
              DType::kFp32, count, ReduceOp::kSum, 1);
}

}  // namespace tileweave::internal
