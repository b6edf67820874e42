#pragma once

#include <c10/util/intrusive_ptr.h>

#include <memory>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "bridge/group.h"
#include "interpreter.h"

namespace tileweave::adapter {

// This rank's place in the group.
struct Place {
  int rank;
  int size;
};

// A Tileweave job whose errors are PyTorch's.
class Group {
 public:
  // Collective. `global_ranks` are the members' in the default group; empty for that one itself.
  static std::shared_ptr<Group> Join(RuntimeOptions options,
                                     const c10::intrusive_ptr<c10d::Store>& store,
                                     const std::vector<int64_t>& global_ranks = {});

  // Closes every group at exit. With a reason, their jobs fail.
  static void CloseAll(const std::optional<std::string>& reason);

  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() { Close(); }

  void Close(bridge::Timeout patience = std::nullopt);

  bridge::Group& job() { return job_; }
  Place place() const { return {job_.rank(), job_.size()}; }

  // Ends every error message.
  const std::string& context() const { return context_; }

  void Run(bridge::FunctionRef<void(const Team&)> body, bridge::Timeout timeout = std::nullopt) {
    Translated(context_, [&] { job_.Run(body, timeout); });
  }

  // Returns what `prepare` does. If it throws, the call `name` is refused on all ranks.
  template <typename Prepare>
  auto Checked(std::string_view name, const Prepare& prepare) {
    try {
      return prepare();
    } catch (const std::exception& error) {
      Refuse(name, Reason(error));
    }
  }

  [[noreturn]] void Refuse(std::string_view name, std::string_view reason);

  // An exception's message, without a C++ stack.
  static const char* Reason(const std::exception& error);

 private:
  Group(const RuntimeOptions& options, bridge::Directory* directory, std::string context)
      : job_(options, directory), context_(std::move(context)) {}

  bridge::Group job_;
  std::string context_;
};

}  // namespace tileweave::adapter
