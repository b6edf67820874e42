#include "cli/commands.h"
#include "cli/supervisor.h"
#include "compute/isa.h"
#include "runtime/start/settings.h"

namespace tileweave::cli {

size_t JobFlags::Check() const {
  internal::ActiveIsa();
  RuntimeOptions first = options;
  first.rank = 0;
  first.world_size = ranks;
  first.rendezvous = "local://unused";
  return internal::ResolveSettings(first).heap_bytes;
}

void JobFlags::Check(const std::vector<Workload>& workloads,
                     double (*bytes_needed)(const Workload&)) const {
  const size_t heap_bytes = Check();
  for (const Workload& workload : workloads) {
    CheckFits(workload.Describe(), bytes_needed(workload), local_ranks(), heap_bytes);
  }
}

bool JobFlags::Start(const std::function<int(int)>& body,
                     const std::function<void()>& on_signal) const {
  return own_rank ? body(*own_rank) == 0 : SuperviseRanks(ranks, body, on_signal);
}

}  // namespace tileweave::cli
