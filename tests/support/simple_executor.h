#pragma once

#include <algorithm>
#include <thread>
#include <vector>

#include "tileweave/executor.h"

namespace tileweave::test {

// A new thread for each task.
class SimpleExecutor final : public Executor {
 public:
  explicit SimpleExecutor(int threads) : threads_(threads) {}

  int threads() const override { return threads_; }
  int most_tasks() const { return most_tasks_; }

  void Run(int count, const std::function<void(int)>& task) override {
    most_tasks_ = std::max(most_tasks_, count);
    std::vector<std::jthread> running(count);
    for (int i = 0; i < count; ++i) running[i] = std::jthread(task, i);
  }

 private:
  int threads_;
  int most_tasks_ = 0;
};

}  // namespace tileweave::test
