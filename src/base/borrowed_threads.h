#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

#include "tileweave/error.h"
#include "tileweave/executor.h"

namespace tileweave::internal {

// The type of torch_parallel_for, in PyTorch's stable C interface. It returns 0 on success.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain,
                                void (*run)(int64_t begin, int64_t end, void* context),
                                void* context);

// The threads of a framework, which are reached through its C function.
class BorrowedThreads : public Executor {
 public:
  explicit BorrowedThreads(ParallelFor parallel_for) : parallel_for_(parallel_for) {}

  void Run(int count, const std::function<void(int)>& task) final {
    Batch batch = {task, false, nullptr};
    if (parallel_for_(0, count, 1, &RunTasks, &batch) != 0)
      throw Error(ErrorKind::kSystem, "the framework's threads could not be used");
    if (batch.error) std::rethrow_exception(batch.error);
  }

 private:
  struct Batch {
    const std::function<void(int)>& task;
    std::atomic<bool> failed;
    std::exception_ptr error;
  };

  static void RunTasks(int64_t begin, int64_t end, void* context) {
    Batch& batch = *static_cast<Batch*>(context);
    try {
      for (int64_t i = begin; i < end; ++i) batch.task(static_cast<int>(i));
    } catch (...) {
      if (!batch.failed.exchange(true)) batch.error = std::current_exception();
    }
  }

  ParallelFor parallel_for_;
};

}  // namespace tileweave::internal
