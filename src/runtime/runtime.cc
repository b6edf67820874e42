#include "tileweave/runtime.h"

#include <exception>
#include <thread>

#include "runtime/access.h"
#include "runtime/threads/thread_pool.h"

namespace tileweave {
namespace {

std::shared_ptr<internal::Job> MakeJob(internal::Connection& connection,
                                       internal::WaitPolicy policy) {
  const internal::Placement& placement = connection.placement;
  policy.crowded = placement.crowded;
  const auto bind = [topology = connection.topology, placement](int thread) {
    if (topology) PlaceThread(*topology, placement, thread);
  };
  auto pool = std::make_unique<internal::ThreadPool>(static_cast<int>(placement.threads.size()),
                                                     !placement.crowded, bind);
  return std::make_shared<internal::Job>(std::move(connection.transport), std::move(policy),
                                         std::move(pool), std::move(connection.extras));
}

}  // namespace

struct Runtime::State {
  State(internal::Connection connection, const internal::WaitPolicy& policy)
      : job(MakeJob(connection, policy)),
        world(internal::Access::MakeTeam(internal::TeamState::World(job))) {
    if (!connection.topology) return;
    original_cpus = connection.topology->CurrentCpus();
    if (original_cpus == connection.placement.share) return;
    topology = connection.topology;
    topology->BindThread(connection.placement.share);
  }

  static std::unique_ptr<State> Join(const RuntimeOptions& options) {
    const internal::Settings settings = internal::ResolveSettings(options);
    return std::make_unique<State>(internal::Join(settings), settings.wait);
  }

  std::shared_ptr<internal::Job> job;
  Team world;
  int exceptions_at_start = std::uncaught_exceptions();
  // For undoing the binding of the thread that made the runtime. Null if there was none.
  std::shared_ptr<const internal::Topology> topology;
  internal::CpuSet original_cpus;
  std::thread::id thread = std::this_thread::get_id();
};

Runtime::Runtime(const RuntimeOptions& options) : state_(State::Join(options)) {}

Runtime::Runtime(std::unique_ptr<State> state) : state_(std::move(state)) {}

Runtime::~Runtime() {
  state_->job->Leave(std::uncaught_exceptions() > state_->exceptions_at_start);
  if (state_->topology && state_->thread == std::this_thread::get_id()) {
    state_->topology->BindThread(state_->original_cpus);
  }
}

Team& Runtime::world() { return state_->world; }

Executor& Runtime::executor() { return state_->job->executor(); }

std::unique_ptr<Runtime> internal::Access::MakeRuntime(Connection connection,
                                                       const WaitPolicy& policy) {
  return std::unique_ptr<Runtime>(
      new Runtime(std::make_unique<Runtime::State>(std::move(connection), policy)));
}

std::unique_ptr<Runtime> internal::JoinGroup(RuntimeOptions options, Directory* directory) {
  if (directory != nullptr) options.rendezvous = "local://unused";
  const Settings settings = ResolveSettings(options);
  return Access::MakeRuntime(Join(settings, directory), settings.wait);
}

}  // namespace tileweave
