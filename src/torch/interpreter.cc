#include "interpreter.h"

#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>

#include <atomic>
#include <utility>

namespace tileweave::adapter {
namespace {

// Taking the GIL from a busy Python thread takes 5 ms, so only every 100 ms.
constexpr int kChecksPerLook = 5;

std::atomic<unsigned long> main_thread = 0;
thread_local int checks_since_look = 0;
thread_local std::exception_ptr interrupt;

}  // namespace

void SetMainThread(unsigned long ident) { main_thread = ident; }

void PostponeSignalHandlers() { checks_since_look = 0; }

bool RunSignalHandlers() {
  if (++checks_since_look < kChecksPerLook) return false;
  checks_since_look = 0;
  if (PyThread_get_thread_ident() != main_thread || Py_IsInitialized() == 0) return false;
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return false;
  interrupt = std::make_exception_ptr(pybind11::error_already_set());
  return true;
}

void RethrowInterrupt() {
  if (interrupt) std::rethrow_exception(std::exchange(interrupt, nullptr));
}

std::exception_ptr ToTorchError(const std::exception_ptr& error, std::string_view context) {
  try {
    std::rethrow_exception(error);
  } catch (const Error& own) {
    return std::make_exception_ptr(
        c10::DistBackendError({__func__, __FILE__, __LINE__}, c10::str(own.what(), context)));
  } catch (...) {
    return error;
  }
}

WithoutGil::WithoutGil() {
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) thread_state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  if (thread_state_ != nullptr) PyEval_RestoreThread(static_cast<PyThreadState*>(thread_state_));
}

}  // namespace tileweave::adapter
