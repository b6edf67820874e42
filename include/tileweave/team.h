#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "tileweave/export.h"

namespace tileweave {

namespace internal {
struct Access;
class TeamState;
}  // namespace internal

// A handle to an ordered set of ranks. Every rank given to a team's functions, or to those of its
// buffers and signals, is a rank within that team.
//
// All members must make the same collective calls in the same order, one at a time. Different
// threads may use different teams at once, and may hand one on; if they race for one, the job
// fails.
class TILEWEAVE_API Team {
 public:
  // Copies refer to the same team. A handle is never empty, so there is no move.
  Team(const Team&) = default;
  Team& operator=(const Team&) = default;
  ~Team() = default;

  int rank() const;
  int size() const;
  int WorldRank(int rank) const;

  // False once a call has found that the job has failed; every call then throws. It stays true
  // after a collective call that all members refused because of its arguments.
  bool usable() const;

  // Returns once every put and add that this rank has issued to a member is visible there.
  void Quiet() const;

  // Collective. Quiet, then waits for all members.
  void Barrier() const;

  // Collective. Members with the same `color` form a team, ordered by `key` and then by rank. A
  // negative color joins none. The team's collectives stream through `workspace_bytes` of the
  // heap; 0 means 4 MiB, or a sixteenth of a smaller heap.
  std::optional<Team> Split(int color, int key = 0, size_t workspace_bytes = 0) const;

 private:
  friend struct internal::Access;
  explicit Team(std::shared_ptr<internal::TeamState> state);

  std::shared_ptr<internal::TeamState> state_;
};

}  // namespace tileweave
