#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/function_ref.h"
#include "base/kernel_call.h"
#include "bridge/request.h"
#include "runtime/start/meeting_point.h"
#include "tileweave/dtype.h"
#include "tileweave/export.h"
#include "tileweave/runtime.h"
#include "tileweave/team.h"

// The bridge is all that a framework's adapter needs and that does not depend on the framework. It
// is compiled ahead of time, and is private to the Python package.
namespace tileweave::bridge {

using internal::Directory;
using internal::FunctionRef;

// A framework's process group. Each is a job of its own, so only its members need to know of it,
// and it has its own deadline. Thread-safe.
class TILEWEAVE_API Group {
 public:
  using Body = std::function<void(const Team&)>;

  // Collective. With a directory, the options need no rendezvous.
  Group(const RuntimeOptions& options, Directory* directory);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  int rank() const;
  int size() const;
  void SetTimeout(std::chrono::duration<double> timeout);

  // These two run collective calls in the order in which they are made. The job fails if two
  // threads race for that order, or if `body` throws anything but Error. `done` gets what it threw,
  // or null, and must not throw.
  void Run(FunctionRef<void(const Team&)> body, Timeout timeout = std::nullopt);
  std::shared_ptr<Request> Start(Body body, std::function<void(std::exception_ptr)> done,
                                 Timeout timeout);

  // Takes the place of a collective call that this rank cannot make, so that all ranks throw.
  [[noreturn]] void Refuse(std::string_view name, std::string_view reason);

  // See Mailroom and Channels::Transfer. A negative `from` means any rank.
  std::shared_ptr<Request> Send(const void* data, size_t count, DType dtype, uint8_t subtype,
                                int to, int tag, std::shared_ptr<void> owner);
  std::shared_ptr<Request> Receive(void* data, size_t count, DType dtype, uint8_t subtype, int from,
                                   int tag, std::shared_ptr<void> owner);

  // For kernels of the language, whose launches then take their turn among the other calls. It
  // lasts as long as the group.
  internal::LaunchSite& kernels();

  // Fails the job on all ranks.
  void Abort(const std::string& reason);

  // Finishes the collective calls that have been started, and leaves the job. If they take longer
  // than `patience`, the job fails instead.
  void Close(Timeout patience = std::nullopt);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tileweave::bridge
