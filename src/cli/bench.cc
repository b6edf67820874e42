#include <algorithm>
#include <cstring>

#include "base/check.h"
#include "base/text.h"
#include "cli/collective_cases.h"
#include "cli/commands.h"
#include "cli/fused_fixture.h"
#include "cli/moe_fixture.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "cli/timing.h"

namespace tileweave::cli {
namespace {

struct Measurement {
  Json entry;
  std::string line;
};

// Half the interquartile range, as a share of the median.
double Spread(const Samples& samples) {
  return (Quantile(samples, 0.75) - Quantile(samples, 0.25)) / 2 / Median(samples);
}

int MeasureCases(const JobFlags& job, const std::string& columns, size_t cases,
                 const std::function<Measurement(Runtime&, size_t)>& measure) {
  const auto body = [&](int rank) {
    Runtime runtime(job.options);
    Progress progress(rank == 0);
    Json report = JobJson(runtime);
    if (!job.json) progress.Print(JobHeading(runtime) + "\n" + columns);
    for (size_t i = 0; i < cases; ++i) {
      progress.Set(fmt::format("timing case {} of {}", i + 1, cases));
      Measurement measurement = measure(runtime, i);
      if (!job.json) progress.Print(measurement.line);
      report["cases"].push_back(std::move(measurement.entry));
    }
    if (job.json) progress.Print(report.dump(2));
    return 0;
  };
  return job.Start(body) ? 0 : 1;
}

// Of the fused operator, the unfused sequence and the GEMM alone.
std::vector<Samples> TimeVariants(Runtime& runtime, const Workload& workload, double seconds) {
  const auto time = [&](auto& fixture, const std::function<void()>& unfused) {
    const std::vector<std::function<void()>> variants = {[&] { fixture.RunFused(); }, unfused,
                                                         [&] { fixture.RunGemmAlone(); }};
    return TimeInterleaved(runtime.world(), variants, {seconds});
  };
  if (workload.IsMoe()) {
    MoeFixture fixture(workload, runtime);
    return time(fixture, [&] {
      fixture.RunWireAlone();
      fixture.RunGemmAlone();
    });
  }
  FusedFixture fixture(workload, runtime);
  const Communicator communicator = TileweaveCommunicator(runtime.world());
  return time(fixture, [&] { fixture.RunUnfused(communicator); });
}

Measurement MeasureFused(Runtime& runtime, const Workload& workload, double seconds) {
  const std::vector<Samples> times = TimeVariants(runtime, workload, seconds);
  const double gflops = workload.FlopsPerRank() / Median(times[0]) / 1e9;
  Json entry = WorkloadJson(workload);
  entry["seconds"] = Median(times[0]);
  entry["spread"] = Spread(times[0]);
  entry["gflops_per_rank"] = gflops;
  entry["unfused_seconds"] = Median(times[1]);
  entry["gemm_seconds"] = Median(times[2]);
  return {entry, fmt::format("{:<48} {:9.3f} {:6.1f}% {:12.1f} {:10.3f} {:9.3f}",
                             workload.Describe(), 1e3 * Median(times[0]), 100 * Spread(times[0]),
                             gflops, 1e3 * Median(times[1]), 1e3 * Median(times[2]))};
}

Measurement MeasureCollective(Team& team, const CollectiveCase& collective, size_t bytes,
                              DType dtype, double seconds) {
  const size_t count = bytes / SizeOf(dtype);
  const std::vector<size_t> parts(team.size(), internal::CeilDiv(count, team.size()));
  const internal::Buffer in(parts[0] * team.size() * SizeOf(dtype) + 1);
  const internal::Buffer out(in.size());
  std::memset(in.data(), 0, in.size());
  std::memset(out.data(), 0, out.size());
  CollectiveCall call = {team, in.data(), out.data(), count, dtype, parts, 0};
  const std::function<void()> variant = [&] {
    collective.run(call);
    call.root = (call.root + 1) % team.size();
  };
  const Samples times = TimeInterleaved(team, {&variant, 1}, {seconds})[0];
  const double rate = static_cast<double>(bytes) / Median(times) / 1e9;
  return {{{"op", collective.name},
           {"bytes", bytes},
           {"dtype", Name(dtype)},
           {"seconds", Median(times)},
           {"spread", Spread(times)}},
          fmt::format("{:<16} {:>10} {:12.2f} {:6.1f}% {:8.2f}", collective.name,
                      internal::FormatBytes(static_cast<double>(bytes)), 1e6 * Median(times),
                      100 * Spread(times), rate)};
}

}  // namespace

int BenchFused(const JobFlags& job, const std::vector<Workload>& workloads, double seconds) {
  job.Check(workloads, [](const Workload& workload) {
    return (workload.IsMoe() ? MoeFixture::BytesNeeded : FusedFixture::BytesNeeded)(workload);
  });
  const std::string columns =
      fmt::format("{:<48} {:>9} {:>7} {:>12} {:>10} {:>9}", "case", "fused ms", "spread",
                  "GFLOP/s/rank", "unfused ms", "GEMM ms");
  return MeasureCases(job, columns, workloads.size(), [&](Runtime& runtime, size_t i) {
    return MeasureFused(runtime, workloads[i], seconds);
  });
}

int BenchCollective(const JobFlags& job, const std::string& name, const std::vector<size_t>& sizes,
                    DType dtype, double seconds) {
  const size_t heap_bytes = job.Check();
  for (const size_t bytes : sizes) {
    internal::Require(bytes % SizeOf(dtype) == 0,
                      "--bytes is {}; for {} it must be a multiple of {}", bytes, Name(dtype),
                      SizeOf(dtype));
    CheckFits(fmt::format("{} of {} bytes", name, bytes), 2 * static_cast<double>(bytes),
              job.local_ranks(), heap_bytes);
  }
  const CollectiveCase& collective =
      *std::ranges::find(CollectiveCases(), name, &CollectiveCase::name);
  const std::string columns =
      fmt::format("{:<16} {:>10} {:>12} {:>7} {:>8}", "collective", "size", "us", "spread", "GB/s");
  return MeasureCases(job, columns, sizes.size(), [&](Runtime& runtime, size_t i) {
    return MeasureCollective(runtime.world(), collective, sizes[i], dtype, seconds);
  });
}

}  // namespace tileweave::cli
