#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace tileweave::internal {

// A thread for work that callers usually end up doing themselves, as when they start an operation
// and wait for it at once. It comes about a millisecond late on purpose: while nudges keep coming,
// they cost no system call and take no CPU from the caller.
class HelperThread {
 public:
  // `work` does all that there is to do, and does not throw. The thread starts when first needed.
  explicit HelperThread(std::function<void()> work);
  HelperThread(const HelperThread&) = delete;
  HelperThread& operator=(const HelperThread&) = delete;
  ~HelperThread() { Stop(); }

  // Has `work` called soon, or at once.
  void Nudge() { Request(false); }
  void Hurry() { Request(true); }

  // Waits for `work` to return, unless called from it.
  void Stop();

 private:
  // Shared with the thread, which `work` may cause to outlive this object.
  struct State {
    std::function<void()> work;
    std::mutex mutex;
    std::condition_variable wake;
    bool wanted = false;
    bool urgent = false;
    bool parked = false;
    bool stopped = false;
  };

  static void Loop(const std::shared_ptr<State>& state);
  void Request(bool urgent);

  std::shared_ptr<State> state_ = std::make_shared<State>();
  std::thread thread_;
};

}  // namespace tileweave::internal
