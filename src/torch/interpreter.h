#pragma once

#include <exception>
#include <string_view>

#include "tileweave/error.h"

// Ctrl-C, exceptions and the GIL.
namespace tileweave::adapter {

// The thread on which Python handles signals.
void SetMainThread(unsigned long ident);

// For RuntimeOptions::interrupted: runs Python's signal handlers, and says whether one raised.
bool RunSignalHandlers();

// Call when an operation begins. Short ones then never take the GIL.
void PostponeSignalHandlers();

// Throws what a signal handler has raised on this thread, if one has.
void RethrowInterrupt();

// Error becomes DistBackendError, with `context` appended. Anything else stays as it is.
std::exception_ptr ToTorchError(const std::exception_ptr& error, std::string_view context);

// Every call from PyTorch into Tileweave goes through this.
template <typename Operation>
auto Translated(std::string_view context, const Operation& operation) {
  PostponeSignalHandlers();
  try {
    return operation();
  } catch (const Error&) {
    RethrowInterrupt();
    std::rethrow_exception(ToTorchError(std::current_exception(), context));
  }
}

// Releases the GIL for its lifetime, if this thread holds it.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  void* thread_state_ = nullptr;
};

}  // namespace tileweave::adapter
