#include "ops/rounds/direct_copy.h"

#include "ops/cache_aware_copies.h"

namespace tileweave::internal {
namespace {

struct Offer {
  const std::byte* data;
  uint64_t willing;
};

}  // namespace

bool ShouldCopyDirectly(const Call& call, size_t bytes) {
  return bytes >= kDirectReadBytes && call.team().reads_directly();
}

bool TryDirectCopy(Call& call, const std::byte* offered, size_t result_bytes,
                   FunctionRef<void(DirectRead)> reads, bool willing) {
  TeamState& team = call.team();
  const Round offers = call.ShareValue(Offer{offered, willing ? 1U : 0U});
  for (int member = 0; member < call.size(); ++member) {
    if (call.ValueFrom<Offer>(offers, member).willing != 0) continue;
    call.Close(offers);
    return false;
  }
  bool done = true;
  reads([&](int member, size_t offset, std::byte* to, size_t bytes) {
    const std::byte* from = call.ValueFrom<Offer>(offers, member).data + offset;
    if (member == call.rank()) return CopyToResult(to, from, bytes, result_bytes);
    done = done && team.job().ReadDirectly(team.WorldRank(member), from, to, bytes);
  });
  call.Close(offers);

  const Round outcomes = call.ShareValue(done);
  for (int member = 0; member < call.size(); ++member) {
    done = call.ValueFrom<bool>(outcomes, member) && done;
  }
  call.Close(outcomes);
  if (!done) team.StopReadingDirectly();
  return done;
}

bool TryDirectGather(Call& call, const std::byte* in, size_t offset, std::byte* out, size_t bytes,
                     bool willing) {
  const auto reads = [&](DirectRead read) {
    for (int step = 0; out != nullptr && step < call.size(); ++step) {
      const int member = (call.rank() + step) % call.size();
      read(member, offset, out + member * bytes, bytes);
    }
  };
  return ShouldCopyDirectly(call, bytes) &&
         TryDirectCopy(call, in, bytes * call.size(), reads, willing);
}

}  // namespace tileweave::internal
