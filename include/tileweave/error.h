#pragma once

#include <stdexcept>
#include <string>

#include "tileweave/export.h"

namespace tileweave {

enum class ErrorKind {
  kInvalidArgument,  // This rank passed a bad argument or setting.
  kMismatch,         // Ranks made different calls.
  kPeerFailed,       // Another rank died, left, or raised an error.
  kTimeout,          // A wait reached its deadline.
  kInterrupted,      // RuntimeOptions::interrupted returned true.
  kOutOfMemory,      // The machine or the symmetric heap is too small.
  kSystem,           // The operating system refused something.
};

// What every Tileweave function throws. Team::usable() tells whether the job can go on.
class TILEWEAVE_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace tileweave
