#include "ops/host_sums.h"

#include <vector>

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

}  // namespace tileweave::internal
