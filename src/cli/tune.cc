#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include <set>
#include "base/output_file.h"
#include "cli/commands.h"
#include "cli/fused_fixture.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "cli/timing.h"
#include "ops/fused/cost_model.h"
#include "runtime/access.h"

namespace tileweave::cli {
namespace {

using internal::RoundPlan;
using Choice = std::optional<RoundPlan>;  // Nothing: the default.

// A plan has to beat the default by this much, or noise would fill the cache.
constexpr double kLeastGain = 1.01;
constexpr size_t kFinalists = 3;

class Tuner {
 public:
  Tuner(Runtime& runtime, const Workload& workload)
      : team_(runtime.world()),
        state_(internal::Access::StateOf(team_)),
        shape_(workload.AsCall(team_)),
        fixture_(workload, runtime) {}

  std::string key() const { return shape_.Key(); }

  // The best choice, and its speed relative to the default. A short run picks the finalists, and a
  // second one judges them, so that the winner's luck in the first does not count.
  std::pair<Choice, double> Run(double seconds) {
    std::vector<Choice> choices;
    for (const RoundPlan& plan : internal::CandidatePlans(shape_)) choices.emplace_back(plan);
    auto ranking = Rank(choices, {seconds / 2, 3});
    choices.clear();
    for (size_t i = 0; i < std::min(kFinalists, ranking.size()); ++i)
      choices.push_back(ranking[i].first);
    ranking = Rank(choices, {seconds / 2, 9});
    return ranking[0].second >= kLeastGain ? ranking[0] : std::pair(Choice(), 1.0);
  }

 private:
  // Fastest first. All ranks get the same samples, and so the same order.
  std::vector<std::pair<Choice, double>> Rank(const std::vector<Choice>& choices,
                                              TimingPlan timing) {
    std::vector<std::function<void()>> variants = {[&] { RunWith(std::nullopt); }};
    for (const Choice& choice : choices) variants.emplace_back([&] { RunWith(choice); });
    const std::vector<Samples> times = TimeInterleaved(team_, variants, timing);
    std::vector<std::pair<Choice, double>> ranking;
    ranking.reserve(choices.size());
    for (size_t i = 0; i < choices.size(); ++i)
      ranking.emplace_back(choices[i], Median(Ratios(times[0], times[i + 1])));
    std::ranges::sort(ranking, std::greater(), &std::pair<Choice, double>::second);
    return ranking;
  }

  void RunWith(const Choice& choice) {
    internal::TunedPlans& plans = state_.job().tuning().plans;
    plans.clear();
    if (choice) plans[key()] = *choice;
    fixture_.RunFused();
  }

  Team& team_;
  internal::TeamState& state_;
  internal::CallShape shape_;
  FusedFixture fixture_;
};

// Keeps the cache's other entries, also those that another run is adding.
void Store(const std::filesystem::path& path, const std::string& key, const Choice& choice) {
  const internal::UniqueFd folder(open(path.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  flock(folder.get(), LOCK_EX);
  const std::string machine = internal::Topology().MachineName();
  internal::TunedPlans plans = internal::LoadPlans(path, machine);
  plans.erase(key);
  if (choice) plans[key] = *choice;
  internal::WriteFile(path, internal::FormatPlans(plans, machine));
}

// A file that is no cache of this machine's may be another machine's, or anything at all.
std::filesystem::path PrepareCache() {
  internal::Require(!internal::TuningPath().empty(),
                    "there is no home folder; set TILEWEAVE_TUNING");
  const std::filesystem::path path = std::filesystem::absolute(internal::TuningPath());
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  internal::OutputFile(path, 0).Discard();
  if (!std::filesystem::exists(path)) return path;
  try {
    internal::ReadPlans(path, internal::Topology().MachineName());
  } catch (const Error& error) {
    internal::Throw(error.kind(), "will not overwrite {}: {}; remove it, or set TILEWEAVE_TUNING",
                    path.string(), error.what());
  }
  return path;
}

}  // namespace

int Tune(const JobFlags& job, const std::vector<Workload>& workloads, double seconds) {
  for (const Workload& workload : workloads)
    internal::Require(!workload.IsMoe(), "{} has nothing to tune: its routes decide its rounds",
                      Name(workload.op));
  job.Check(workloads, &FusedFixture::BytesNeeded);
  const auto body = [&](int rank) {
    Runtime runtime(job.options);
    const std::filesystem::path path = rank == 0 ? PrepareCache() : "";
    Progress progress(rank == 0);
    Json report = JobJson(runtime);
    report["cache"] = path.string();
    if (!job.json) progress.Print(JobHeading(runtime));
    std::set<std::string> keys;
    for (const Workload& workload : workloads) {
      if (!keys.insert(workload.AsCall(runtime.world()).Key()).second) {
        if (rank == 0)
          internal::Warn(workload.Describe() + " shares an earlier case's entry; skipped");
        continue;
      }
      progress.Set("tuning " + workload.Describe());
      Tuner tuner(runtime, workload);
      const auto [choice, gain] = tuner.Run(seconds);
      if (rank == 0) Store(path, tuner.key(), choice);
      Json entry = WorkloadJson(workload);
      entry["speedup"] = gain;
      entry["plan"] = choice ? Json{{"rows", choice->rows},
                                    {"col_parts", choice->col_parts},
                                    {"halvings", choice->halvings}}
                             : Json();
      report["cases"].push_back(std::move(entry));
      if (job.json) continue;
      progress.Print(fmt::format(
          "{:<48} {}", workload.Describe(),
          choice ? fmt::format("rows={} col_parts={} halvings={}: {:.2f} times the default's speed",
                               choice->rows, choice->col_parts, choice->halvings, gain)
                 : "the default is best"));
    }
    progress.Print(job.json ? report.dump(2) : "Stored in " + path.string());
    return 0;
  };
  return job.Start(body) ? 0 : 1;
}

}  // namespace tileweave::cli
