#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/team/call.h"

namespace tileweave::internal {

// An all-to-all of parts of any lengths that goes on between the blocks of a computation. Round i
// carries the i-th piece of every part. No other round may be open until it has finished.
class PartExchange {
 public:
  // By member. This rank's own are ignored.
  struct Parts {
    explicit Parts(int members) : outgoing(members), incoming(members) {}

    std::vector<std::span<const std::byte>> outgoing;
    std::vector<std::span<std::byte>> incoming;
  };

  // Equal parts that lie one after another.
  static Parts EqualParts(int members, const void* outgoing, void* incoming, size_t bytes);

  // All members give the same `longest` part, and `piece`. A piece may come out shorter.
  PartExchange(Call& call, Parts parts, size_t longest, size_t piece = SIZE_MAX);

  // The first `bytes` of each outgoing part are ready. Sends what it can.
  void Release(size_t bytes = SIZE_MAX);

  // Takes what has arrived, and sends what that makes room for.
  void Advance() { Await(0); }

  // Returns once the first `bytes` of each incoming part are there. As many must be released.
  void Await(size_t bytes);

  void Finish();

 private:
  void SendNext();
  void ReceiveNext();

  Call& call_;
  Parts parts_;
  size_t longest_;
  size_t piece_;
  size_t pieces_;
  size_t released_ = 0;  // These three count pieces.
  size_t sent_ = 0;
  size_t received_ = 0;
  Round first_ = 0;
};

}  // namespace tileweave::internal
