#include "executor.h"

#include <ATen/Parallel.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>

namespace tileweave::adapter {
namespace {

class IntraOpThreads final : public Executor {
 public:
  int threads() const override { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

  // at::parallel_for is inline, and would use this compiler's OpenMP rather than PyTorch's.
  void Run(int count, const std::function<void(int)>& task) override {
    Batch batch = {task, false, nullptr};
    TORCH_CHECK(torch_parallel_for(0, count, 1, &RunTasks, &batch) == AOTI_TORCH_SUCCESS,
                "PyTorch's threads could not be used");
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
};

}  // namespace

Executor& TorchExecutor() {
  static IntraOpThreads executor;
  return executor;
}

}  // namespace tileweave::adapter
