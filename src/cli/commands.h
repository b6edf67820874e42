#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <functional>
#include "cli/workload.h"
#include "tileweave/runtime.h"

// The subcommands. Each returns the exit status, or throws Error to reject its input.
namespace tileweave::cli {

// The ranks of `run`, `bench` and `tune`.
struct JobFlags {
  int ranks = 0;
  // If set, another launcher has started this process as that rank.
  std::optional<int> own_rank;
  RuntimeOptions options;
  bool json = false;

  // Checks the options and the environment as the ranks will, and returns the size of a heap.
  size_t Check() const;

  // The same, and that each workload fits in memory, given what it needs on one rank.
  void Check(const std::vector<Workload>& workloads, double (*bytes_needed)(const Workload&)) const;

  int local_ranks() const { return own_rank ? 1 : ranks; }

  // Runs `body` as each rank that is this command's to start. Returns whether all have succeeded.
  bool Start(const std::function<int(int rank)>& body,
             const std::function<void()>& on_signal = nullptr) const;
};

int Run(const JobFlags& job, const std::vector<Workload>& workloads,
        const std::optional<std::filesystem::path>& data_dir);

int BenchFused(const JobFlags& job, const std::vector<Workload>& workloads, double seconds);

int BenchCollective(const JobFlags& job, const std::string& name, const std::vector<size_t>& sizes,
                    DType dtype, double seconds);

int Tune(const JobFlags& job, const std::vector<Workload>& workloads, double seconds);

int Launch(int ranks, const std::vector<std::string>& command);

// By default there is a rank for each NUMA node. The arguments are those of tileweave.chat.
int Chat(std::optional<int> wanted, const std::vector<std::string>& arguments);

int Info(bool json);
int RanksInfo(const JobFlags& job);

// Hands the command line to the compiler's own program, which lies beside this one.
[[noreturn]] void BecomeCompiler(char** argv);

// Runs the function `main` of a module of the Python package.
[[noreturn]] void BecomePython(const std::string& module,
                               const std::vector<std::string>& arguments);

}  // namespace tileweave::cli
