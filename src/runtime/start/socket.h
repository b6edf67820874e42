#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/unique_fd.h"

// Stream sockets. All are non-blocking and closed on exec.
namespace tileweave::internal {

// "tcp://host:port", or "local://name": a Unix socket in Linux's abstract namespace, which has no
// file and vanishes with its process.
class Endpoint {
 public:
  // Throws kInvalidArgument.
  explicit Endpoint(std::string_view url);

  const std::string& url() const { return url_; }
  bool is_local() const { return port_.empty(); }

  // Listens on this address only.
  UniqueFd Listen() const;

  // One attempt, of at most about a second. On failure, returns no descriptor and sets `why`.
  UniqueFd TryConnect(std::string& why) const;

  // Begins to connect to a numeric address. No descriptor if that has failed already, and not
  // because nobody listens there.
  UniqueFd StartConnecting() const;

 private:
  std::string url_;
  std::string host_;  // Or the local name.
  std::string port_;
};

// The address from which this host would reach `host`, as it is written in a URL. Sends nothing.
std::string OwnAddressToward(const std::string& host);

// "tcp://host:port" of a listening socket.
std::string UrlOf(const UniqueFd& listener);

// The address of this end of a socket, as it is written in a URL; empty for a Unix socket.
std::string OwnAddressOf(const UniqueFd& socket);

bool IsLoopback(std::string_view address);

// Listens on a free port of one address.
UniqueFd ListenOnFreePort(const std::string& host);

// No descriptor if nobody is waiting.
UniqueFd TryAccept(const UniqueFd& listener);

bool IsUnixSocket(const UniqueFd& socket);

// Whether the other end of a Unix socket runs as this user.
bool IsSameUser(const UniqueFd& socket);

// The id of the process at the other end; 0 if this process cannot see it.
pid_t PeerProcess(const UniqueFd& socket);

// Waits for `events`, at most for kCheckInterval.
bool PollBriefly(const UniqueFd& fd, int16_t events);

}  // namespace tileweave::internal
