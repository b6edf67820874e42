#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "runtime/transport/transport.h"
#include "tileweave/error.h"

namespace tileweave::internal {

// What a wait still lacks.
struct Pending {
  std::string activity;    // "all_reduce #12"
  std::vector<int> ranks;  // World ranks.
  bool any = false;        // One of the ranks would do, rather than all.
  std::string detail;      // " (signal 3 is 0, expected 1)"
};

// The start of every heap, where each rank can leave two notes for others, each at most once:
// how it ended, and what it was waiting for when the job stalled.
class NoticeBoard {
 public:
  static size_t Bytes(int ranks);

  explicit NoticeBoard(Transport& transport) : transport_(transport) {}

  // Without an error, the rank leaves in good order.
  void PostEnd(const std::optional<Error>& error, std::span<const int> readers);
  bool HasEnded(int rank) const;
  std::optional<Error> FirstFailure() const;

  void PostWait(const Pending& pending);
  bool AnyWaitPosted() const;

  // Follows the posted waits from `own` to the ranks that hold everyone up, or around a cycle.
  std::string ExplainStall(const Pending& own) const;

 private:
  template <typename Note>
  void Post(size_t offset, const Note& note, std::span<const int> readers);
  template <typename Note>
  const Note* Read(int rank, size_t offset) const;

  Transport& transport_;
};

}  // namespace tileweave::internal
