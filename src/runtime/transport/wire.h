#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace tileweave::internal {

// Each rank draws its own, and listens only to those who show it.
using Key = std::array<uint64_t, 2>;

// Takes as long for any wrong key.
inline bool IsSameKey(const Key& a, const Key& b) { return ((a[0] ^ b[0]) | (a[1] ^ b[1])) == 0; }

// Carries messages, each a short header and data of any length, to ranks on other hosts. They may
// arrive in any order. Nothing blocks. Not thread-safe.
class Wire {
 public:
  using Bytes = std::span<const std::byte>;
  using Done = std::function<void()>;

  static constexpr size_t kMaxHeaderBytes = 72;

  // Its functions must not call the wire.
  class Listener {
   public:
    virtual ~Listener() = default;

    // Where a message's data begins, or null if the message is not valid. It may be asked again,
    // once `filled` bytes are there, and may then move those elsewhere.
    virtual std::byte* Place(Bytes header, size_t bytes, size_t filled) = 0;
    virtual void Arrived(Bytes header, size_t bytes) = 0;
    virtual void Lost(int peer) = 0;
  };

  enum class Data : uint8_t {
    kCopied,  // The caller may reuse it at once.
    kEager,   // It is the wire's until `done`, which does not wait for the peer.
    kLent,    // The same, but it is read where it lies, which takes a round trip more.
  };

  // Drops whatever has not been sent, and calls nobody.
  virtual ~Wire() = default;

  // `done` is also called if the peer is lost.
  virtual void Send(int peer, Bytes header, Bytes data, Data kind, Done done) = 0;

  // The bytes that have been copied and not yet sent.
  virtual size_t backlog() const = 0;

  // False if there was nothing to do.
  virtual bool Progress() = 0;

  // A descriptor that becomes readable when there is something to do, or -1 if there already is.
  virtual int Arm() = 0;
};

}  // namespace tileweave::internal
