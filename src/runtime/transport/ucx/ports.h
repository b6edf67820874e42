#pragma once

#include <string>
#include <vector>

#include "base/function_ref.h"
#include "runtime/start/bootstrap.h"

namespace tileweave::internal {

// The TCP ports on which a UCX worker listens.
//
// UCX's TCP transport carries out a put to any address of the process for whoever has connected,
// before Tileweave sees a header, and no setting turns that off. So a key in messages is not
// enough: the ports close once the ranks are connected. UCX has no call for that, so this works on
// its descriptors.
class UcxPorts {
 public:
  // `open` makes the worker, and returns its address.
  explicit UcxPorts(FunctionRef<std::string()> open);

  // Collective, once all ranks have connected. Stops listening, and ends each accepted connection
  // whose other end is no socket of a rank.
  void Close(Bootstrap& bootstrap);

 private:
  struct Listener {
    int fd;
    std::string address;
  };

  std::vector<Listener> listeners_;
};

}  // namespace tileweave::internal
