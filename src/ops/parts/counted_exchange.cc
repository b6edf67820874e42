#include "ops/parts/counted_exchange.h"

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "ops/cache_aware_copies.h"
#include "ops/rounds/direct_copy.h"
#include "ops/schedules/copies.h"
#include "ops/schedules/execute.h"

namespace tileweave::internal {
namespace {

// Copying this much twice takes about as long as a further message to another host.
constexpr size_t kLongNetworkBytes = 64 * kKiB;

}  // namespace

// After the header comes a short part, or where a long one starts in the sender's input.
CountedExchange::CountedExchange(Call& call, size_t header_bytes,
                                 FunctionRef<void(std::byte*)> write, const std::byte* in,
                                 Parts::Of outgoing)
    : call_(call),
      in_(in),
      outgoing_(outgoing),
      header_bytes_(header_bytes),
      long_bytes_(std::min(call.spans_hosts() ? kLongNetworkBytes : kDirectReadBytes,
                           call.part_capacity() - header_bytes)),
      round_(call.Open()) {
  size_t offset = 0;
  for (int step = 1; step <= call.size(); ++step) {
    const int member = (call.rank() + step) % call.size();
    std::byte* message = call.Outbox(round_) + offset;
    write(message);
    const Range part = step < call.size() ? outgoing(member) : Range();
    const size_t bytes = IsLong(part) ? sizeof(part.begin) : part.size;
    (IsLong(part) || call.spans_hosts() ? CopyBytes : CopyToOutbox)(
        message + header_bytes,
        IsLong(part) ? static_cast<const void*>(&part.begin) : in + part.begin, bytes);
    call.Send(round_, member, offset, header_bytes + bytes);
    offset += RoundUp(header_bytes + bytes, kCacheLine);
  }
}

void CountedExchange::Finish(std::byte* out, Parts::Of incoming, size_t longest) {
  std::vector<size_t> starts(longest >= long_bytes_ ? call_.size() : 0);
  size_t result_bytes = 0;
  for (int member = 0; member < call_.size(); ++member) {
    const Range part = incoming(member);
    const std::byte* rest = HeaderOf(member) + header_bytes_;
    result_bytes += part.size;
    if (member == call_.rank()) continue;
    IsLong(part) ? CopyBytes(&starts[member], rest, sizeof(size_t))
                 : CopyBytes(out + part.begin, rest, part.size);
  }
  call_.Close(round_);
  const int own = call_.rank();
  if (starts.empty())
    return CopyToResult(out + incoming(own).begin, in_ + outgoing_(own).begin, incoming(own).size,
                        result_bytes);
  starts[own] = outgoing_(own).begin;
  const auto rest_of = [&](Parts::Of parts) {
    return [=, this](int member) {
      return member == own || IsLong(parts(member)) ? parts(member) : Range();
    };
  };
  MoveLongParts({in_, out, rest_of(outgoing_), rest_of(incoming), longest, result_bytes}, starts);
}

void CountedExchange::MoveLongParts(const Parts& parts, std::span<const size_t> starts) {
  if (call_.spans_hosts()) {
    return Execute(
        call_, PlanParts(schedules::PartyOf(call_), parts.outgoing, parts.incoming, parts.longest),
        parts.in, parts.out);
  }
  const auto reads = [&](DirectRead read) {
    for (int member = 0; member < call_.size(); ++member) {
      const Range part = parts.incoming(member);
      if (part.size > 0) read(member, starts[member], parts.out + part.begin, part.size);
    }
  };
  if (ShouldCopyDirectly(call_, parts.longest) &&
      TryDirectCopy(call_, parts.in, parts.result_bytes, reads))
    return;
  parts.RunStream(call_, PieceBytes(call_.part_capacity(), call_.size() - 1));
}

}  // namespace tileweave::internal
