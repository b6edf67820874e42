#include "executor.h"

#include <ATen/Parallel.h>
#include <torch/csrc/stable/c/shim.h>

#include "base/borrowed_threads.h"
#include "bridge/program.h"

namespace tileweave::adapter {
namespace {

class IntraOpThreads final : public internal::BorrowedThreads {
 public:
  // at::parallel_for is inline, and would use this compiler's OpenMP rather than PyTorch's.
  IntraOpThreads() : BorrowedThreads(&torch_parallel_for) {}

  int threads() const override { return at::in_parallel_region() ? 1 : at::get_num_threads(); }
};

}  // namespace

Executor& TorchExecutor() {
  static IntraOpThreads executor;
  Executor* crew = bridge::Program::CurrentThreads();
  return crew != nullptr ? *crew : executor;
}

}  // namespace tileweave::adapter
