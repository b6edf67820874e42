#include "registry.h"

#include <list>
#include <map>
#include <mutex>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "backend.h"

namespace tileweave::adapter {
namespace {

constexpr std::string_view kNoteMark = " # ";

// The job that accompanies a process group of another backend.
struct Companion {
  explicit Companion(const c10::intrusive_ptr<c10d::ProcessGroup>& group) : process_group(group) {}

  c10::weak_intrusive_ptr<c10d::ProcessGroup> process_group;
  std::mutex joining;
  std::shared_ptr<Group> group;
};

struct Registry {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Group>> standalone;
  std::list<std::shared_ptr<Companion>> companions;
};

Registry& GetRegistry() {
  static auto* const registry = new Registry;  // PyTorch may be gone when statics are destroyed.
  return *registry;
}

std::shared_ptr<Companion> CompanionOf(
    const c10::intrusive_ptr<c10d::ProcessGroup>& process_group) {
  Registry& registry = GetRegistry();
  const std::lock_guard lock(registry.mutex);
  for (const std::shared_ptr<Companion>& companion : registry.companions) {
    if (companion->process_group._unsafe_get_target() == process_group.get()) return companion;
  }
  registry.companions.remove_if([](const auto& old) { return old->process_group.expired(); });
  return registry.companions.emplace_back(std::make_shared<Companion>(process_group));
}

std::shared_ptr<Group> Accompany(c10d::ProcessGroup& process_group, c10d::Backend& backend) {
  RuntimeOptions options = {.rank = process_group.getRank(), .world_size = process_group.getSize()};
  std::vector<int64_t> global_ranks;
  if (backend.getBackendName() == "gloo") {
    const auto theirs = backend.getBackendOptions();
    options.timeout = theirs->timeout;
    global_ranks.assign(theirs->global_ranks_in_group.begin(), theirs->global_ranks_in_group.end());
  }
  return Group::Join(options, process_group.getStore(), global_ranks);
}

}  // namespace

std::string_view NoteOf(const std::string& name) {
  const size_t mark = name.find(kNoteMark);
  return mark == name.npos ? "" : std::string_view(name).substr(mark + kNoteMark.size());
}

std::shared_ptr<Group> GroupNamed(const std::string& name) {
  if (const size_t mark = name.find(kNoteMark); mark != name.npos)
    return GroupNamed(name.substr(0, mark));
  {
    Registry& registry = GetRegistry();
    const std::lock_guard lock(registry.mutex);
    if (const auto found = registry.standalone.find(name); found != registry.standalone.end())
      return found->second;
  }
  const c10::intrusive_ptr<c10d::ProcessGroup> process_group = c10d::resolve_process_group(name);
  const c10::intrusive_ptr<c10d::Backend> backend = process_group->getBackend(at::kCPU);
  if (const auto* own = dynamic_cast<const Backend*>(backend.get())) return own->group();
  // TORCH_DISTRIBUTED_DEBUG=DETAIL wraps a backend in another, which passes these questions on.
  if (backend->getBackendName() == "tileweave") {
    const auto options = backend->getBackendOptions();
    if (auto own = dynamic_cast<const BackendOptions&>(*options).group.lock()) return own;
  }
  const std::shared_ptr<Companion> companion = CompanionOf(process_group);
  const std::lock_guard lock(companion->joining);
  if (!companion->group) companion->group = Accompany(*process_group, *backend);
  return companion->group;
}

void SetStandaloneGroup(const std::string& name, std::shared_ptr<Group> group) {
  Registry& registry = GetRegistry();
  std::unique_lock lock(registry.mutex);
  const auto old = registry.standalone.extract(name);
  if (group) registry.standalone[name] = std::move(group);
  lock.unlock();
  if (old) old.mapped()->Close();
}

}  // namespace tileweave::adapter
