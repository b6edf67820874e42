// Takes the place of worker.cc where UCX's headers are missing.
#include "base/check.h"
#include "runtime/transport/ucx/worker.h"

namespace tileweave::internal {

std::string UcxWorker::Version() {
  Throw(ErrorKind::kSystem, "Tileweave was built without UCX; install libucx-dev and rebuild it");
}

std::unique_ptr<UcxWorker> UcxWorker::Open(Listener& /*listener*/, int /*ranks*/,
                                           const Route& /*route*/) {
  Version();
  return nullptr;
}

}  // namespace tileweave::internal
