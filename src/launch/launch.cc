#include "launch/launch.h"

#include "base/check.h"
#include "launch/grid.h"
#include "tileweave/launcher.h"

namespace tileweave {
namespace internal {
namespace {

// So that blocks of unequal cost, or threads of unequal speed, still end together.
constexpr int64_t kBlocksPerThread = 16;
constexpr int64_t kMaxWaitingBlocks = 1024;

class FrameworkThreads final : public BorrowedThreads {
 public:
  explicit FrameworkThreads(const KernelCall& call)
      : BorrowedThreads(call.parallel), threads_(static_cast<int>(call.threads)) {}

  int threads() const override { return threads_; }

 private:
  int threads_;
};

// It cannot pass through a kernel's C.
thread_local std::exception_ptr launcher_error;

int Catching(FunctionRef<void()> body) noexcept {
  try {
    body();
    return 0;
  } catch (...) {
    launcher_error = std::current_exception();
    return 1;
  }
}

}  // namespace

void Launch(const KernelCall& call, Executor* own) {
  Require(call.image->abi_version >= 1 && call.image->abi_version <= kKernelAbiVersion,
          "{} was built for version {} of the kernel interface, and this library has {}", call.name,
          call.image->abi_version, kKernelAbiVersion);
  FrameworkThreads borrowed(call);
  Executor* executor = call.threads > 0 ? &borrowed : own;
  const int64_t threads = executor != nullptr ? executor->threads() : 1;
  const int64_t blocks = call.blocks > 0                        ? call.blocks
                         : threads == 1 || call.site != nullptr ? threads
                                                                : kBlocksPerThread * threads;
  const auto* given = reinterpret_cast<const int64_t*>(&call + 1);
  if (call.site == nullptr) return RunGrid(*call.image, given, blocks, executor, nullptr);
  if (blocks > kMaxWaitingBlocks) {
    RefuseLaunch(call.site, call.name,
                 fmt::format("blocks is {}, but a collective kernel has at most {}", blocks,
                             kMaxWaitingBlocks));
  }
  call.site->Run([&](KernelJob& job) {
    job.Begin({call.name, call.identity, call.symmetric_bytes, call.signals});
    std::vector<int64_t> arguments(given, given + call.count);
    for (int64_t i = 0; i < call.symmetric_count; ++i)
      arguments[call.first_symmetric + i] += reinterpret_cast<intptr_t>(job.memory());
    arguments.back() = reinterpret_cast<intptr_t>(job.context());
    RunGrid(*call.image, arguments.data(), blocks, executor, &job);
    job.team().Quiet();
  });
}

void RefuseLaunch(LaunchSite* site, std::string_view name, std::string_view reason) {
  Require(site != nullptr, "{}: {}", name, reason);
  site->Run([&](KernelJob& job) { job.Begin({name, 0, 0, 0}, reason); });
}

}  // namespace internal

struct Launcher::State final : tileweave_launcher, internal::LaunchSite {
  State(const Team& team, Executor* threads)
      : tileweave_launcher{this, team.rank(), team.size(), Launch, Refuse},
        job(team),
        executor(threads) {}

  void Run(internal::FunctionRef<void(internal::KernelJob&)> body) override { body(job); }

  static int Launch(const tileweave_launcher* self, const internal::KernelCall* call) {
    return internal::Catching(
        [&] { internal::Launch(*call, static_cast<const State*>(self)->executor); });
  }
  static int Refuse(internal::LaunchSite* site, const char* name, const char* reason) {
    return internal::Catching([&] { internal::RefuseLaunch(site, name, reason); });
  }

  internal::KernelJob job;
  Executor* executor;
};

Launcher::Launcher(const Team& team, Executor* executor)
    : state_(std::make_unique<State>(team, executor)) {}
Launcher::~Launcher() = default;

const tileweave_launcher* Launcher::handle() const { return state_.get(); }

void Launcher::Rethrow() {
  std::rethrow_exception(std::exchange(internal::launcher_error, nullptr));
}

}  // namespace tileweave
