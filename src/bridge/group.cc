#include "bridge/group.h"

#include <unistd.h>

#include <mutex>

#include "bridge/call_queue.h"
#include "bridge/mailroom.h"
#include "bridge/scoped_value.h"
#include "launch/launch.h"
#include "runtime/access.h"
#include "runtime/team/call.h"

namespace tileweave::bridge {
namespace {

internal::Job& JobOf(const Team& team) { return internal::Access::StateOf(team).job(); }

void CheckJob(const Team& team) {
  JobOf(team).Check([] { return std::string("waiting for an earlier call"); });
}

std::shared_ptr<internal::CallQueue> NewQueue(const Team& team) {
  const auto clash = [team](std::string_view reason) {
    if (team.size() > 1) JobOf(team).Abort({ErrorKind::kInvalidArgument, std::string(reason)});
  };
  return std::make_shared<internal::CallQueue>([team] { CheckJob(team); }, clash);
}

// Which thread runs a callback differs between ranks.
internal::CallerPtr CurrentCaller(const Team& team) {
  if (internal::CallbackScope::Place()) return internal::Callers::Anyone();
  return internal::Access::StateOf(team).callers().Current();
}

void RunBody(const Team& team, const internal::CallerPtr& caller,
             FunctionRef<void(const Team&)> body, Timeout timeout) {
  const internal::ScopedValue acting(internal::Access::StateOf(team).context().caller, &caller);
  const internal::ScopedTimeout scope(timeout);
  try {
    body(team);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& other) {
    const std::string_view text = other.what();
    JobOf(team).Abort({ErrorKind::kSystem, std::string(text.substr(0, text.find('\n')))});
    throw;
  }
}

}  // namespace

struct Group::State final : internal::LaunchSite {
  State(Group& owner, std::unique_ptr<Runtime> joined)
      : group(owner),
        runtime(std::move(joined)),
        team(runtime->world()),
        queue(NewQueue(team)),
        mailroom(std::make_shared<internal::Mailroom>(team)) {}

  // A forked child has the locks, but not the threads that may hold them.
  void CheckUsable() const {
    if (!team.usable()) CheckJob(team);
  }

  void Run(FunctionRef<void(internal::KernelJob&)> body) override {
    group.Run([&](const Team&) { body(kernels); });
  }

  Group& group;
  std::unique_ptr<Runtime> runtime;
  Team team;
  internal::KernelJob kernels{team};
  std::shared_ptr<internal::CallQueue> queue;
  std::shared_ptr<internal::Mailroom> mailroom;
  pid_t process = getpid();
  std::atomic<bool> closed = false;
};

Group::Group(const RuntimeOptions& options, Directory* directory)
    : state_(std::make_unique<State>(*this, internal::JoinGroup(options, directory))) {}

Group::~Group() {
  Close();
  if (state_->process != getpid()) std::ignore = state_.release();
}

int Group::rank() const { return state_->team.rank(); }
int Group::size() const { return state_->team.size(); }

void Group::SetTimeout(std::chrono::duration<double> timeout) {
  JobOf(state_->team).set_timeout(timeout);
}

void Group::Run(FunctionRef<void(const Team&)> body, Timeout timeout) {
  state_->CheckUsable();
  const internal::CallerPtr caller = CurrentCaller(state_->team);
  state_->queue->Run([&] { RunBody(state_->team, caller, body, timeout); });
}

std::shared_ptr<Request> Group::Start(Body body, std::function<void(std::exception_ptr)> done,
                                      Timeout timeout) {
  state_->CheckUsable();
  const auto error = std::make_shared<std::exception_ptr>();
  return state_->queue->Submit(
      [team = state_->team, caller = CurrentCaller(state_->team), body = std::move(body), error,
       timeout] {
        try {
          RunBody(team, caller, body, timeout);
        } catch (...) {
          *error = std::current_exception();
        }
      },
      [done = std::move(done), error] { done(*error); });
}

void Group::Refuse(std::string_view name, std::string_view reason) {
  const auto refuse = [&] { throw Error(ErrorKind::kInvalidArgument, std::string(reason)); };
  Run([&](const Team& team) {
    internal::Call::Run(internal::Access::StateOf(team), name, {}, refuse, [](internal::Call&) {});
  });
  std::terminate();  // A refused call always throws.
}

std::shared_ptr<Request> Group::Send(const void* data, size_t count, DType dtype, uint8_t subtype,
                                     int to, int tag, std::shared_ptr<void> owner) {
  return state_->mailroom->Send({to, data, count, dtype, tag, subtype}, std::move(owner));
}

std::shared_ptr<Request> Group::Receive(void* data, size_t count, DType dtype, uint8_t subtype,
                                        int from, int tag, std::shared_ptr<void> owner) {
  return state_->mailroom->Receive(
      {std::max(from, internal::Mailroom::kAnyMember), data, count, dtype, tag, subtype},
      std::move(owner));
}

internal::LaunchSite& Group::kernels() { return *state_; }

void Group::Abort(const std::string& reason) {
  JobOf(state_->team).Abort({ErrorKind::kSystem, reason});
}

void Group::Close(Timeout patience) {
  if (state_->process != getpid() || state_->closed.exchange(true)) return;
  try {
    state_->queue->Drain(patience);
  } catch (const Error&) {
    Abort("it closed the group with a call still unfinished");
  }
  JobOf(state_->team).Leave(false, "its process group has been destroyed");
  state_->queue->Stop();
  state_->mailroom->Stop();
  state_->runtime.reset();
}

}  // namespace tileweave::bridge
