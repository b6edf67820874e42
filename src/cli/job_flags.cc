#include "cli/commands.h"
#include "cli/supervisor.h"
#include "compute/isa.h"
#include "runtime/settings.h"

namespace tileweave::cli {

size_t JobFlags::Check() const {
  internal::ActiveIsa();
  RuntimeOptions first = options;
  first.rank = 0;
  first.world_size = ranks;
  first.rendezvous = "local://unused";
  return internal::ResolveSettings(first).heap_bytes;
}

bool JobFlags::Start(const std::function<int(int)>& body,
                     const std::function<void()>& on_signal) const {
  return own_rank ? body(*own_rank) == 0 : SuperviseRanks(ranks, body, on_signal);
}

}  // namespace tileweave::cli
