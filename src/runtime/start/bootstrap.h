#pragma once

#include <string>
#include <vector>

#include <optional>
#include "runtime/job/wait_policy.h"
#include "tileweave/error.h"

namespace tileweave::internal {

// The slow channel over which ranks set up a transport. It is closed once they have, unless
// it is to carry a trace at the end.
class Bootstrap {
 public:
  Bootstrap(int rank, int size) : rank_(rank), size_(size) {}
  Bootstrap(const Bootstrap&) = delete;
  Bootstrap& operator=(const Bootstrap&) = delete;
  virtual ~Bootstrap() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Every rank's `mine`, in rank order.
  virtual std::vector<std::string> AllGather(const std::string& mine) = 0;

  // The last use. Rank 0 gets every `mine` that comes within `patience`; the others get nothing.
  virtual std::vector<std::optional<std::string>> Collect(const std::string& /*mine*/,
                                                          Seconds /*patience*/) {
    return {};
  }

  // This rank's IP address, if it reaches others over TCP. Known after the first AllGather.
  virtual std::string OwnAddress() const { return ""; }

  // Throws if a rank is known to have failed. Does not wait.
  virtual void CheckPeers() = 0;

  // Makes the other ranks throw too.
  virtual void Abort(const Error& error) = 0;

 private:
  int rank_;
  int size_;
};

}  // namespace tileweave::internal
