#include "runtime/team/region.h"

#include <algorithm>

#include "base/check.h"

namespace tileweave::internal {

SymmetricRegion::SymmetricRegion(std::shared_ptr<Job> owner, std::vector<int> world_ranks,
                                 size_t block, size_t data_bytes)
    : job(std::move(owner)),
      members(std::move(world_ranks)),
      rank(static_cast<int>(std::ranges::find(members, job->transport().rank()) - members.begin())),
      offset(block + HeapAllocator::kHeaderBytes),
      bytes(data_bytes) {}

SymmetricRegion::~SymmetricRegion() {
  if (!job->usable()) return;
  try {
    Quiet();  // No put of this rank may land in the block's next life.
    for (const int member : members) {
      job->transport().AtomicAdd({member, offset - HeapAllocator::kHeaderBytes}, 1, nullptr);
    }
  } catch (const Error& error) {
    job->Abort(error);  // The next call reports it.
  }
}

std::byte* SymmetricRegion::PeerPointer(int member) const {
  std::byte* heap = job->transport().PeerPointer(members[member]);
  return heap != nullptr ? heap + offset : nullptr;
}

void SymmetricRegion::CheckMember(std::string_view name, int member) const {
  Require(member >= 0 && member < size(), "{} is {}; in a team of {} it must be from 0 to {}", name,
          member, size(), size() - 1);
}

}  // namespace tileweave::internal
