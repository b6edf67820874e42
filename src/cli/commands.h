#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/workload.h"
#include "tileweave/runtime.h"

// The subcommands. Each returns the exit status, or throws Error to reject its input.
namespace tileweave::cli {

// The ranks that `run` and `bench` start.
struct JobFlags {
  int ranks = 0;
  RuntimeOptions options;
  bool json = false;

  // Checks the options and the environment as the ranks will, and returns the size of a heap.
  size_t Check() const;
};

int Run(const JobFlags& job, const std::vector<Workload>& workloads,
        const std::optional<std::filesystem::path>& data_dir);

int BenchFused(const JobFlags& job, const std::vector<Workload>& workloads, double seconds);

int BenchCollective(const JobFlags& job, const std::string& name, const std::vector<size_t>& sizes,
                    DType dtype, double seconds);

int Launch(int ranks, const std::vector<std::string>& command);

int Info(bool json);

}  // namespace tileweave::cli
