#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/job/job.h"
#include "runtime/team/hosts.h"

namespace tileweave::internal {

// Bytes at one heap offset on each of several ranks, numbered from 0 in the order of `members`.
// Destroying it tells them all that this rank has let go.
struct SymmetricRegion {
  // Takes over a block of the job's allocator.
  SymmetricRegion(std::shared_ptr<Job> owner, std::vector<int> world_ranks, size_t block,
                  size_t data_bytes);
  SymmetricRegion(const SymmetricRegion&) = delete;
  SymmetricRegion& operator=(const SymmetricRegion&) = delete;
  ~SymmetricRegion();

  int size() const { return static_cast<int>(members.size()); }
  std::byte* local() const { return job->heap() + offset; }
  Address At(int member, size_t at) const { return {members[member], offset + at}; }

  // Null if loads and stores cannot reach the member.
  std::byte* PeerPointer(int member) const;

  // Waits for this rank's operations on all members, or on one, to complete.
  void Quiet() const { job->Quiet(members); }
  void Quiet(int member) const { job->Quiet({&members[member], 1}); }
  void Flush() const { job->Flush(members); }
  void Flush(int member) const { job->Flush({&members[member], 1}); }

  // Throws kInvalidArgument unless `member` is one.
  void CheckMember(std::string_view name, int member) const;

  const std::shared_ptr<Job> job;
  const std::vector<int> members;  // World ranks.
  const int rank;                  // This rank's index in `members`.
  const size_t offset;
  const size_t bytes;
  const Hosts hosts{job->transport(), members};
};

}  // namespace tileweave::internal
