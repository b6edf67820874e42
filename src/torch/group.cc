#include "group.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace tileweave::adapter {
namespace {

class StoreDirectory final : public bridge::Directory {
 public:
  explicit StoreDirectory(const c10::intrusive_ptr<c10d::Store>& store)
      : store_(c10::make_intrusive<c10d::PrefixStore>("tileweave", store)) {}

  void Set(const std::string& key, const std::string& value) override {
    store_->set(key, std::vector<uint8_t>(value.begin(), value.end()));
  }

  std::optional<std::string> TryGet(const std::string& key) override {
    if (!store_->check({key})) return std::nullopt;
    return store_->get_to_str(key);
  }

  std::string host() const override {
    const c10::intrusive_ptr<c10d::Store> inner = store_->getUnderlyingNonPrefixStore();
    if (const auto* tcp = dynamic_cast<const c10d::TCPStore*>(inner.get())) return tcp->getHost();
    std::array<char, 256> name{};
    gethostname(name.data(), name.size() - 1);
    return name.data();
  }

 private:
  c10::intrusive_ptr<c10d::PrefixStore> store_;
};

std::mutex open_groups_mutex;
std::vector<std::weak_ptr<Group>> open_groups;

}  // namespace

std::shared_ptr<Group> Group::Join(RuntimeOptions options,
                                   const c10::intrusive_ptr<c10d::Store>& store,
                                   const std::vector<int64_t>& global_ranks) {
  options.threads = 1;  // Computing is left to PyTorch's.
  options.interrupted = &RunSignalHandlers;
  // A script's data loaders would inherit the binding, so it has to be asked for.
  if (std::getenv("TILEWEAVE_BIND") == nullptr || !global_ranks.empty()) options.bind = false;
  // Each group is a job, and so has a trace of its own.
  static std::atomic<int> subgroups = 0;
  if (const char* trace = std::getenv("TILEWEAVE_TRACE");
      trace != nullptr && *trace != 0 && !global_ranks.empty()) {
    options.trace = c10::str(trace, ".rank", global_ranks[0], "-group", ++subgroups, ".json");
  }
  const std::string context =
      global_ranks.empty()
          ? ""
          : c10::str(" (ranks are counted within the group ", at::IntArrayRef(global_ranks), ")");
  std::optional<StoreDirectory> directory;
  if (store) directory.emplace(store);
  std::shared_ptr<Group> group(Translated(
      context, [&] { return new Group(options, directory ? &*directory : nullptr, context); }));
  const std::lock_guard lock(open_groups_mutex);
  std::erase_if(open_groups, [](const std::weak_ptr<Group>& old) { return old.expired(); });
  open_groups.push_back(group);
  return group;
}

void Group::CloseAll(const std::optional<std::string>& reason) {
  std::vector<std::shared_ptr<Group>> groups;
  {
    const std::lock_guard lock(open_groups_mutex);
    for (const std::weak_ptr<Group>& weak : open_groups) {
      if (auto group = weak.lock()) groups.push_back(std::move(group));
    }
  }
  for (const auto& group : groups) {
    if (reason) group->job_.Abort(*reason);
  }
  for (const auto& group : groups) group->Close(std::chrono::seconds(2));
}

void Group::Close(bridge::Timeout patience) {
  const WithoutGil released;  // The calls that it waits for may run Python callbacks.
  job_.Close(patience);
}

void Group::Refuse(std::string_view name, std::string_view reason) {
  Translated(context_, [&] { job_.Refuse(name, reason); });
  std::terminate();
}

const char* Group::Reason(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
}

}  // namespace tileweave::adapter
