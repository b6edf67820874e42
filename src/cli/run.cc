#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/check.h"
#include "base/output_file.h"
#include "cli/commands.h"
#include "cli/moe_fixture.h"
#include "cli/progress.h"
#include "cli/reference.h"
#include "cli/report.h"
#include "cli/timing.h"

namespace tileweave::cli {
namespace {

namespace fs = std::filesystem;

using internal::OutputFile;

constexpr TimingPlan kTiming = {.seconds = 0.05, .min_rounds = 3};

double BytesNeeded(const Workload& workload) {
  if (workload.IsMoe()) return MoeFixture::BytesNeeded(workload);
  const auto m = static_cast<double>(workload.shape.m);
  const auto k = static_cast<double>(workload.shape.k);
  const auto n = static_cast<double>(workload.shape.n);
  const auto rows = static_cast<double>(workload.ResultRows(0));
  return static_cast<double>(SizeOf(workload.dtype)) *
             (3 * m * k + k * (2 * n + 64) + 2 * rows * n) +
         ReferenceBytes(workload);
}

// Where the result of `rank` begins in output.bin. An all-reduce has only rank 0's.
size_t OutputOffset(const Workload& workload, int rank) {
  const int shards = workload.op == Operator::kMatmulAllReduce ? std::min(rank, 1) : rank;
  int64_t rows = 0;
  for (int earlier = 0; earlier < shards; ++earlier) rows += workload.ResultRows(earlier);
  return rows * workload.ResultCols() * SizeOf(workload.dtype);
}

// Empty if the case has passed.
std::string DescribeFailure(const Workload& workload, const std::vector<Verdict>& verdicts) {
  int64_t wrong = 0;
  for (const Verdict& verdict : verdicts) wrong += verdict.wrong;
  const auto worst = std::ranges::max_element(verdicts, {}, &Verdict::worst_share);
  if (wrong > 0) {
    return fmt::format(
        "{} elements are out of tolerance; on rank {}, [{},{}] is {:.9g} and should be {:.9g} "
        "within {:.2g}",
        wrong, worst - verdicts.begin(), worst->row, worst->col, worst->value, worst->expected,
        worst->tolerance);
  }
  for (size_t rank = 0; rank < verdicts.size() && workload.op == Operator::kMatmulAllReduce;
       ++rank) {
    if (verdicts[rank].hash == verdicts[0].hash) continue;
    return fmt::format("the results of ranks 0 and {} differ", rank);
  }
  return "";
}

class RankRun {
 public:
  RankRun(const JobFlags& job, const std::optional<fs::path>& data_dir, const OutputFile* output)
      : job_(job),
        data_dir_(data_dir),
        output_(output),
        runtime_(job.options),
        team_(runtime_.world()),
        progress_(team_.rank() == 0),
        report_(JobJson(runtime_)) {}

  // Returns whether all cases have passed.
  bool RunAll(const std::vector<Workload>& workloads) {
    if (!job_.json) progress_.Print(JobHeading(runtime_));
    size_t passed = 0;
    for (size_t i = 0; i < workloads.size(); ++i) {
      const std::string label =
          fmt::format("case {} of {}, {}", i + 1, workloads.size(), workloads[i].Describe());
      passed += RunCase(workloads[i], label) ? 1 : 0;
    }
    report_["passed"] = passed;
    report_["failed"] = workloads.size() - passed;
    progress_.Print(job_.json
                        ? report_.dump(2)
                        : fmt::format("{} passed, {} failed", passed, workloads.size() - passed));
    return passed == workloads.size();
  }

 private:
  struct Outcome {
    double seconds;
    Verdict verdict;
  };
  using Checking = internal::FunctionRef<void(double)>;

  double Time(const std::string& label, const std::function<void()>& call) {
    progress_.Set(label + ": running");
    return Median(TimeInterleaved(team_, {&call, 1}, kTiming)[0]);
  }

  Outcome RunDense(const Workload& workload, const std::string& label, Checking checking) {
    const int rank = team_.rank();
    const Inputs inputs(workload, data_dir_);
    const Matrix a = inputs.Load(Operand::kA, rank);
    const PackedWeight b(inputs.Load(Operand::kB, rank).view(), workload.weights);
    const Matrix out(workload.dtype, workload.ResultRows(rank), workload.ResultCols());
    if (out.bytes() != 0) std::memset(out.data(), 0xFF, out.bytes());  // NaN in every type.

    const double seconds = Time(label, [&] { workload.RunFused(team_, a.view(), b, out.view()); });
    if (output_ != nullptr && OutputOffset(workload, rank + 1) > OutputOffset(workload, rank)) {
      output_->Write(OutputOffset(workload, rank), out.data(), out.bytes());
    }
    return {seconds, CheckResult(workload, inputs, rank, out, runtime_.executor(), checking)};
  }

  Outcome RunMoe(const Workload& workload, const std::string& label, Checking checking) {
    MoeFixture fixture(workload, runtime_);
    return {Time(label, [&] { fixture.RunFused(); }), fixture.Check(checking)};
  }

  bool RunCase(const Workload& workload, const std::string& label) {
    progress_.Set(label + ": loading");
    const auto checking = [&](double done) {
      progress_.Set(fmt::format("{}: checking, {:.0f}%", label, 100 * done));
    };
    const auto [seconds, mine] =
        workload.IsMoe() ? RunMoe(workload, label, checking) : RunDense(workload, label, checking);
    std::vector<Verdict> verdicts(team_.size());
    AllGather(team_, &mine, verdicts.data(), sizeof(Verdict), DType::kUint8);
    const std::string failure = DescribeFailure(workload, verdicts);
    Report(workload, seconds, std::ranges::max(verdicts, {}, &Verdict::worst_share).worst_share,
           failure);
    return failure.empty();
  }

  void Report(const Workload& workload, double seconds, double error, const std::string& failure) {
    const double gflops = workload.FlopsPerRank() / seconds / 1e9;
    Json entry = WorkloadJson(workload);
    entry["passed"] = failure.empty();
    entry["seconds"] = seconds;
    entry["gflops_per_rank"] = gflops;
    entry["error_over_tolerance"] = error;
    if (!failure.empty()) entry["failure"] = failure;
    report_["cases"].push_back(std::move(entry));
    if (job_.json) return;
    progress_.Print(failure.empty() ? fmt::format("PASS {:<48} {:9.3f} ms {:7.1f} GFLOP/s per rank",
                                                  workload.Describe(), 1e3 * seconds, gflops)
                                    : fmt::format("FAIL {}: {}", workload.Describe(), failure));
  }

  const JobFlags& job_;
  const std::optional<fs::path>& data_dir_;
  const OutputFile* output_;
  Runtime runtime_;
  Team& team_;
  Progress progress_;
  Json report_;
};

}  // namespace

int Run(const JobFlags& job, const std::vector<Workload>& workloads,
        const std::optional<fs::path>& data_dir) {
  job.Check(workloads, &BytesNeeded);
  std::optional<OutputFile> output;
  if (data_dir) {
    internal::Require(!job.own_rank, "--data-dir needs --ranks, since all ranks write one file");
    internal::Require(workloads.size() == 1,
                      "--data-dir holds the files of one case, but there are {}", workloads.size());
    internal::Require(!workloads[0].IsMoe(), "--data-dir holds no routes, so {} cannot use it",
                      Name(workloads[0].op));
    Inputs(workloads[0], data_dir).CheckFiles();
    output.emplace(*data_dir / "output.bin", OutputOffset(workloads[0], job.ranks));
  }

  // A failed check is no failed rank, so the verdict does not travel as an exit status.
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) internal::ThrowErrno("cannot map a page");
  bool& all_passed = *static_cast<bool*>(page);
  const auto body = [&](int rank) {
    const bool passed = RankRun(job, data_dir, output ? &*output : nullptr).RunAll(workloads);
    if (rank == job.own_rank.value_or(0)) all_passed = passed;
    return 0;
  };
  if (!job.Start(body, [&] { output.reset(); })) return 1;
  if (output) output->Commit();
  return all_passed ? 0 : 1;
}

}  // namespace tileweave::cli
