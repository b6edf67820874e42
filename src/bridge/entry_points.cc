// The C functions by which Python, and kernels that were built ahead of time, launch kernels. Each
// that can fail returns 0, or else 1 + an ErrorKind, and leaves a message for tileweave_error.
#include <mutex>

#include "base/cache_folder.h"
#include "compute/isa.h"
#include "launch/launch.h"
#include "launch/phases.h"
#include "runtime/access.h"
#include "runtime/machine/available_memory.h"
#include "runtime/machine/cgroups.h"
#include "runtime/threads/thread_list.h"
#include "runtime/threads/thread_pool.h"

namespace tileweave::internal {
namespace {

thread_local std::string last_error;

// The threads of launches that bring none: those of the launcher's job, once it has been joined.
class OwnThreads {
 public:
  static OwnThreads& Get() {
    // Other threads may launch while the process exits, so it is never destroyed.
    static auto* const instance = new OwnThreads;
    return *instance;
  }

  std::shared_ptr<Executor> executor() {
    const std::scoped_lock lock(mutex_);
    if (!executor_) {
      const int wanted = ResolveSettings({.rank = 0, .world_size = 1}).threads;
      const int usable = UsableCpus();
      executor_ =
          std::make_shared<ThreadPool>(wanted > 0 ? wanted : usable, wanted <= usable, [](int) {});
    }
    return executor_;
  }

  void Replace(std::shared_ptr<Executor> executor) {
    const std::scoped_lock lock(mutex_);
    executor_ = std::move(executor);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<Executor> executor_;
};

// The ranks that a launcher has started.
class LaunchedJob final : public LaunchSite {
 public:
  explicit LaunchedJob(const RuntimeOptions& options)
      : runtime_(std::make_shared<Runtime>(options)), job_(runtime_->world()) {
    OwnThreads::Get().Replace({runtime_, &runtime_->executor()});
  }
  ~LaunchedJob() override { OwnThreads::Get().Replace(nullptr); }

  const Team& team() const { return job_.team(); }
  void Run(FunctionRef<void(KernelJob&)> body) override { body(job_); }

 private:
  std::shared_ptr<Runtime> runtime_;
  KernelJob job_;
};

template <typename Body>
int Guarded(const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
    const auto* ours = dynamic_cast<const Error*>(&error);
    return 1 + static_cast<int>(ours != nullptr ? ours->kind() : ErrorKind::kSystem);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

TILEWEAVE_API const char* tileweave_error() { return last_error.c_str(); }

// The text lasts until this thread's next call.
TILEWEAVE_API const char* tileweave_cache_folder() {
  thread_local std::string folder;
  folder = CacheFolder();
  return folder.c_str();
}

TILEWEAVE_API void tileweave_set_thread_lister(ThreadLister lister) { SetThreadLister(lister); }

// Whether products of BF16 have instructions of their own here.
TILEWEAVE_API int tileweave_multiplies_bf16(int64_t* answer) {
  return Guarded([&] { *answer = ActiveIsa().gemm->dot[0] != nullptr ? 1 : 0; });
}

TILEWEAVE_API int tileweave_available_memory(size_t* bytes) {
  return Guarded([&] { *bytes = AvailableMemory(); });
}

TILEWEAVE_API int tileweave_threads(int64_t* count) {
  return Guarded([&] { *count = OwnThreads::Get().executor()->threads(); });
}

TILEWEAVE_API int tileweave_launch(const KernelCall* call) {
  return Guarded([&] {
    const bool needs_threads = call->threads == 0 && call->blocks != 1;
    Launch(*call, needs_threads ? OwnThreads::Get().executor().get() : nullptr);
  });
}

// Turns the timing of phases on or off, and hands over those that were timed since the last call.
TILEWEAVE_API void tileweave_time_phases(int on, void (*take)(const char* name, double seconds)) {
  for (const auto& [name, seconds] : TimePhases(on != 0)) take(name.c_str(), seconds);
}

// The first argument is null. `place` receives the rank and their number.
TILEWEAVE_API int tileweave_join(const void*, int (*interrupted)(), LaunchSite** site,
                                 int64_t* place) {
  return Guarded([&] {
    RuntimeOptions options;
    if (interrupted != nullptr) {
      options.interrupted = [interrupted, mutex = std::make_shared<std::mutex>()] {
        const std::scoped_lock lock(*mutex);
        return interrupted() != 0;
      };
    }
    auto* job = new LaunchedJob(options);
    *site = job;
    place[0] = job->team().rank();
    place[1] = job->team().size();
  });
}

TILEWEAVE_API int tileweave_refuse(LaunchSite* site, const char* name, const char* reason) {
  return Guarded([&] { RefuseLaunch(site, name, reason); });
}

TILEWEAVE_API void tileweave_leave(LaunchSite* site) { delete site; }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tileweave::internal
