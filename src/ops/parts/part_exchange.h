#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ops/rounds/stream.h"
#include "ops/schedules/pipeline.h"

namespace tileweave::internal {

// An all-to-all of parts of any lengths that goes on, piece by piece, between the blocks of a
// computation: as a stream on one host, and as a pipeline across hosts. All members release and
// await the same bytes, and do nothing else collective from the first release until the end.
class PartExchange {
 public:
  struct Layout {
    const std::byte* in;
    std::byte* out;
    // In bytes, by member. This rank's own are ignored.
    std::vector<Range> outgoing;
    std::vector<Range> incoming;
    size_t longest;  // All members give the same bound.
  };

  // Equal parts that lie one after another.
  static Layout EqualParts(int members, const void* in, void* out, size_t bytes);

  // All members give the same `piece`, which may come out shorter.
  PartExchange(Call& call, Layout layout, size_t piece = SIZE_MAX);

  // The first `bytes` of each outgoing part are ready. Sends what it can.
  void Release(size_t bytes = SIZE_MAX);

  // Takes what has arrived, and sends what that makes room for.
  void Poll();

  // Returns once the first `bytes` of each incoming part are there. As many must be released.
  void Await(size_t bytes);

  void Finish();

 private:
  void AdvanceStream(size_t needed);
  void StartSchedule(Piece piece);

  Call& call_;
  Layout layout_;
  size_t piece_;
  size_t pieces_;
  size_t released_ = 0;  // These two count pieces.
  size_t received_ = 0;
  Stream stream_;
  std::optional<schedules::Pipeline> pipeline_;
};

}  // namespace tileweave::internal
