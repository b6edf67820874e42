// Takes the place of ucx_wire.cc where UCX's headers are missing.
#include "base/check.h"
#include "runtime/transport/ucx/ucx_wire.h"

namespace tileweave::internal {

std::string UcxWire::Version() {
  Throw(ErrorKind::kSystem, "Tileweave was built without UCX; install libucx-dev and rebuild it");
}

std::unique_ptr<UcxWire> UcxWire::Open(Listener& /*listener*/, int /*ranks*/, const Key& /*key*/,
                                       const std::vector<std::string>& /*devices*/) {
  Version();
  return nullptr;
}

}  // namespace tileweave::internal
