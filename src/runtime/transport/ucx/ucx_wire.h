#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/transport/wire.h"

namespace tileweave::internal {

// Active messages over RDMA: all that Tileweave uses of UCX. Long data takes UCX's rendezvous, from
// the sender's buffer to its place. A message without its receiver's key is dropped unread.
//
// UCX is loaded when the first wire is made, so a job without RDMA never needs it.
class UcxWire : public Wire {
 public:
  // These two throw kSystem, saying why UCX cannot be used. It is given no other `devices`: its TCP
  // transport writes to any address of the process for whoever connects.
  static std::unique_ptr<UcxWire> Open(Listener& listener, int ranks, const Key& key,
                                       const std::vector<std::string>& devices);
  static std::string Version();

  virtual std::string Address() const = 0;

  // Before the first message to a peer. False if no device leads there.
  virtual bool Connect(int peer, const Key& key, const std::string& address) = 0;
};

}  // namespace tileweave::internal
