// The C functions by which Python, and kernels that were built ahead of time, launch kernels. Each
// that can fail returns 0, or else 1 + an ErrorKind, and leaves a message for tileweave_error.
#include <mutex>

#include "base/borrowed_threads.h"
#include "base/cache_folder.h"
#include "base/text.h"
#include "launch/grid.h"
#include "runtime/access.h"
#include "runtime/cgroups.h"
#include "runtime/meeting_point.h"
#include "runtime/thread_list.h"
#include "runtime/thread_pool.h"

namespace tileweave::internal {

// Every field takes 8 bytes, and `count` arguments follow. Those of a collective kernel end with
// the offsets of its symmetric tensors, those of its signals, and a place for the context.
struct KernelCall {
  const KernelImage* image;
  const char* name;
  KernelJob* job;
  // The framework's threads, if `threads` is not 0.
  ParallelFor parallel;
  // 0 leaves either to the library.
  int64_t threads, blocks;
  int64_t identity, symmetric_bytes, signals;
  int64_t first_symmetric, symmetric_count, count;
};

// A framework's process group.
struct GroupCallbacks {
  int64_t rank, size;
  double timeout;  // In seconds; 0 if it is not known.
  const char* host;
  // These two return -1 on failure. `get` gives the length, or 0 if the key is absent.
  int64_t (*set)(const char* key, const char* value, int64_t length);
  int64_t (*get)(const char* key, char* value, int64_t room);
};

namespace {

// So that blocks of unequal cost, or threads of unequal speed, still end together.
constexpr int64_t kBlocksPerThread = 16;
constexpr int64_t kMaxWaitingBlocks = 1024;

thread_local std::string last_error;

class CallbackDirectory final : public Directory {
 public:
  explicit CallbackDirectory(const GroupCallbacks& group) : group_(group) {}

  void Set(const std::string& key, const std::string& value) override {
    Require(group_.set(key.c_str(), value.data(), std::ssize(value)) == 0,
            "cannot write to the group's store");
  }

  std::optional<std::string> TryGet(const std::string& key) override {
    std::string value(4096, '\0');
    const int64_t length = group_.get(key.c_str(), value.data(), std::ssize(value));
    Require(length >= 0, "cannot read the group's store");
    return length > 0 ? std::optional(value.substr(0, length)) : std::nullopt;
  }

  std::string host() const override { return group_.host; }

 private:
  const GroupCallbacks& group_;
};

class FrameworkThreads final : public BorrowedThreads {
 public:
  explicit FrameworkThreads(const KernelCall& call)
      : BorrowedThreads(call.parallel), threads_(static_cast<int>(call.threads)) {}

  int threads() const override { return threads_; }

 private:
  int threads_;
};

Executor& LocalThreads() {
  // Other threads may launch while the process exits, so it is never destroyed.
  static auto* const pool = [] {
    const int wanted = ResolveSettings({.rank = 0, .world_size = 1}).threads;
    const int usable = UsableCpus();
    return new ThreadPool(wanted > 0 ? wanted : usable, wanted <= usable, [](int) {});
  }();
  return *pool;
}

void Launch(const KernelCall& call) {
  Require(call.image->abi_version == kKernelAbiVersion,
          "{} was built for version {} of the kernel interface, and this library has {}", call.name,
          call.image->abi_version, kKernelAbiVersion);
  FrameworkThreads borrowed(call);
  Executor& executor = call.threads > 0      ? borrowed
                       : call.job != nullptr ? call.job->executor()
                                             : LocalThreads();
  const int64_t threads = executor.threads();
  const int64_t blocks = call.blocks > 0                       ? call.blocks
                         : threads == 1 || call.job != nullptr ? threads
                                                               : kBlocksPerThread * threads;
  const auto* given = reinterpret_cast<const int64_t*>(&call + 1);
  if (call.job == nullptr) return RunGrid(*call.image, given, blocks, executor, nullptr);

  const std::string refusal =
      blocks <= kMaxWaitingBlocks
          ? ""
          : fmt::format("blocks is {}, but a collective kernel has at most {}", blocks,
                        kMaxWaitingBlocks);
  call.job->Begin({call.name, call.identity, call.symmetric_bytes, call.signals}, refusal);
  std::vector<int64_t> arguments(given, given + call.count);
  for (int64_t i = 0; i < call.symmetric_count; ++i)
    arguments[call.first_symmetric + i] += reinterpret_cast<intptr_t>(call.job->memory());
  arguments.back() = reinterpret_cast<intptr_t>(call.job->context());
  RunGrid(*call.image, arguments.data(), blocks, executor, call.job);
  call.job->team().Quiet();
}

std::unique_ptr<Runtime> JoinJob(const GroupCallbacks* group, int (*interrupted)()) {
  RuntimeOptions options;
  if (interrupted != nullptr) {
    options.interrupted = [interrupted, mutex = std::make_shared<std::mutex>()] {
      const std::scoped_lock lock(*mutex);
      return interrupted() != 0;
    };
  }
  if (group == nullptr) return std::make_unique<Runtime>(options);
  // The framework has the threads, and its own job writes the trace.
  options.rank = group->rank;
  options.world_size = group->size;
  if (group->timeout > 0 && !GetEnv("TILEWEAVE_TIMEOUT")) options.timeout = Seconds(group->timeout);
  options.threads = 1;
  options.bind = false;
  options.trace = "";
  CallbackDirectory directory(*group);
  return JoinGroup(options, &directory);
}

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

TILEWEAVE_API int tileweave_launch(const KernelCall* call) {
  return Guarded([&] { Launch(*call); });
}

// Without a group, the ranks are those of the launcher. `place` receives the rank and their number.
TILEWEAVE_API int tileweave_join(const GroupCallbacks* group, int (*interrupted)(), KernelJob** job,
                                 int64_t* place) {
  return Guarded([&] {
    *job = new KernelJob(JoinJob(group, interrupted));
    place[0] = (*job)->team().rank();
    place[1] = (*job)->team().size();
  });
}

// Takes the place of a launch that this rank cannot make, so that all ranks fail. `job` may be
// null.
TILEWEAVE_API int tileweave_refuse(KernelJob* job, const char* name, const char* reason) {
  return Guarded([&] {
    Require(job != nullptr, "{}: {}", name, reason);
    job->Begin({name, 0, 0, 0}, reason);
  });
}

TILEWEAVE_API void tileweave_leave(KernelJob* job) { delete job; }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tileweave::internal
