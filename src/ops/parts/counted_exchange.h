#pragma once

#include <cstddef>
#include <span>

#include "base/function_ref.h"
#include "ops/rounds/stream.h"

namespace tileweave::internal {

// An all-to-all of parts whose lengths the members first have to learn or compare. Each message of
// one round holds its sender's header, and its part if that is short. So only long parts need more.
class CountedExchange {
 public:
  // Opens that round. All members' headers are equally long, a multiple of 8 bytes and at most 16
  // for each member plus 64. write(to) makes this rank's. `outgoing` must outlive this.
  CountedExchange(Call& call, size_t header_bytes, FunctionRef<void(std::byte*)> write,
                  const std::byte* in, Parts::Of outgoing);

  Round round() const { return round_; }
  const std::byte* HeaderOf(int member) const { return call_.Receive(round_, member).data(); }

  // Closes the round. All members give the same `longest` of all their parts.
  void Finish(std::byte* out, Parts::Of incoming, size_t longest);

 private:
  bool IsLong(Range part) const { return part.size >= static_cast<int64_t>(long_bytes_); }
  void MoveLongParts(const Parts& parts, std::span<const size_t> starts);

  Call& call_;
  const std::byte* in_;
  Parts::Of outgoing_;
  size_t header_bytes_;
  size_t long_bytes_;  // The least that counts as long.
  Round round_;
};

}  // namespace tileweave::internal
