#include "runtime/transport/ucx/library.h"

#include <dlfcn.h>

#include <array>
#include <csignal>

#include <cstdlib>
#include "base/check.h"
#include "base/text.h"

namespace tileweave::internal {
namespace {

// UCX takes these signals for its own debugging as it is loaded. They are the application's.
void* OpenKeepingSignals(const char* name) {
  constexpr std::array kSignals = {SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGHUP};
  std::array<struct sigaction, kSignals.size()> saved{};
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], nullptr, &saved[i]);
  void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &saved[i], nullptr);
  return library;
}

UcxLibrary LoadUcx() {
  setenv("UCX_LOG_FILE", "stderr", /*overwrite=*/0);  // Or its warnings would go to stdout.
  const std::string name = GetEnv("TILEWEAVE_UCX").value_or("libucp.so.0");
  void* library = OpenKeepingSignals(name.c_str());
  if (library == nullptr) {
    const char* why = dlerror();
    Throw(ErrorKind::kSystem,
          "UCX cannot be loaded ({}); install libucx0, or name libucp.so in TILEWEAVE_UCX",
          why != nullptr ? why : name);
  }
  const auto find = [&](const char* symbol) {
    void* address = dlsym(library, symbol);
    if (address == nullptr)
      Throw(ErrorKind::kSystem, "{} lacks {}; it must be UCX 1.13 or later", name, symbol);
    return address;
  };
#define TILEWEAVE_FIND(name) reinterpret_cast<decltype(&::name)>(find(#name)),
  return {TILEWEAVE_UCX_FUNCTIONS(TILEWEAVE_FIND)};
#undef TILEWEAVE_FIND
}

}  // namespace

const UcxLibrary& Ucx() {
  static const UcxLibrary library = LoadUcx();
  return library;
}

}  // namespace tileweave::internal
