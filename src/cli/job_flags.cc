#include "cli/commands.h"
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

}  // namespace tileweave::cli
