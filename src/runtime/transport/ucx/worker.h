#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "runtime/transport/ucx/route.h"

namespace tileweave::internal {

// Active messages between ranks: all that Tileweave uses of UCX. Not thread-safe.
//
// Each message carries the key of the sender's route, and one with another key is dropped unread.
// UCX is loaded when the first worker is made, so a job on one host never needs it.
class UcxWorker {
 public:
  using Bytes = std::span<const std::byte>;

  // Its functions are called during Progress, and must not call the worker but to fetch a loan.
  class Listener {
   public:
    virtual ~Listener() = default;

    // Where a message's data belongs, or null to drop the message. Called before its arrival.
    virtual std::byte* Place(Bytes header, size_t bytes) = 0;
    virtual void Arrived(Bytes header, size_t bytes) = 0;
    // Of Mail. The data lasts for this call. If it is null, there is a loan to Fetch instead.
    virtual void Mailed(Bytes header, const std::byte* data, size_t bytes, void* loan) = 0;
    virtual void Lost(int peer) = 0;
  };

  enum class Data {
    kCopied,    // The caller may reuse it at once.
    kBorrowed,  // It stays unchanged until it has arrived.
    kEager,     // Borrowed, and written to its place in one step with the call to Place.
  };

  // The most data in one message. It then fits one segment of UCX's TCP transport.
  static constexpr size_t kMaxBytes = size_t{256} << 10;
  static constexpr size_t kMaxHeaderBytes = 72;

  // Throws kSystem, saying why UCX cannot be used.
  static std::unique_ptr<UcxWorker> Open(Listener& listener, int ranks, const Route& route);
  static std::string Version();

  virtual ~UcxWorker() = default;

  // Drops whatever has not been sent. After it, loans can only be declined, and nobody is told.
  virtual void Close() = 0;

  virtual std::string Address() const = 0;
  virtual void Connect(int peer, const std::string& address) = 0;

  // Messages may arrive in any order. A failure is reported through Lost.
  virtual void Send(int peer, Bytes header, Bytes data, Data kind) = 0;

  // A message whose receiver chooses its place later. The data is borrowed until `done`, which is
  // told whether all went well. If it `lends`, that is after Fetch, and RDMA needs no copy.
  using Done = std::function<void(bool)>;
  virtual void Mail(int peer, Bytes header, Bytes data, bool lends, Done done) = 0;
  // Without `done`, it declines the loan.
  virtual void Fetch(void* loan, std::span<std::byte> to, Done done) = 0;

  // The bytes that have been copied and not yet sent.
  virtual size_t backlog() const = 0;

  // False if there was nothing to do.
  virtual bool Progress() = 0;

  // An epoll descriptor that, once armed, becomes readable when there is something to do. Arming
  // fails if there already is.
  virtual int events() const = 0;
  virtual bool Arm() = 0;
};

}  // namespace tileweave::internal
