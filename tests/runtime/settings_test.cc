#include "runtime/start/settings.h"

#include <cstdlib>
#include <map>

#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using Environment = std::map<std::string, std::string>;
using internal::Settings;
using testing::StartsWith;

Settings Resolve(const Environment& variables, const RuntimeOptions& options = {}) {
  clearenv();
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  return internal::ResolveSettings(options);
}

// Puts the environment back afterwards.
class SettingsTest : public testing::Test {
 protected:
  void SetUp() override {
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
      saved_.push_back(*entry);
  }
  void TearDown() override {
    clearenv();
    for (char* entry : saved_) putenv(entry);
  }

 private:
  std::vector<char*> saved_;
};

Environment With(const Environment& base, Environment changes) {
  changes.insert(base.begin(), base.end());
  return changes;
}

const Environment kTorchrun = {{"RANK", "2"},
                               {"WORLD_SIZE", "4"},
                               {"LOCAL_WORLD_SIZE", "4"},
                               {"MASTER_ADDR", "127.0.0.1"},
                               {"MASTER_PORT", "29500"}};
const Environment kOpenMpi = {{"OMPI_COMM_WORLD_RANK", "1"},
                              {"OMPI_COMM_WORLD_SIZE", "3"},
                              {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"},
                              {"PMIX_NAMESPACE", "77"}};
const Environment kSlurm = {{"SLURM_PROCID", "5"},
                            {"SLURM_STEP_NUM_TASKS", "6"},
                            {"SLURM_STEP_NUM_NODES", "1"},
                            {"SLURM_JOB_ID", "9"},
                            {"SLURM_STEP_ID", "0"}};

TEST_F(SettingsTest, WithoutALauncherTheJobIsOneRank) {
  EXPECT_EQ(Resolve({}).size, 1);
  EXPECT_EQ(Resolve({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}).size, 1);  // A batch script.
}

TEST_F(SettingsTest, ReadsEachLauncherAndPrefersTheInnermost) {
  EXPECT_EQ(Resolve(kSlurm).rank, 5);
  EXPECT_EQ(
      Resolve(With(kSlurm, {{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}, {"MPI_LOCALNRANKS", "4"}})).rank,
      3);
  EXPECT_EQ(Resolve(With(kSlurm, kOpenMpi)).size, 3);
  EXPECT_EQ(Resolve(With(With(kSlurm, kOpenMpi), kTorchrun)).rank, 2);
  EXPECT_EQ(Resolve(kTorchrun, {.rank = 0, .world_size = 1}).size, 1);
}

TEST_F(SettingsTest, JobsOnOneHostUseNoPortAndAreToldApart) {
  for (const auto& [launcher, variable] : {std::pair{kTorchrun, "MASTER_PORT"},
                                           {kOpenMpi, "PMIX_NAMESPACE"},
                                           {kSlurm, "SLURM_STEP_ID"}}) {
    const Settings first = Resolve(launcher);
    const Settings second = Resolve(With(launcher, {{variable, "1234"}}));
    EXPECT_THAT(first.rendezvous, StartsWith("local://"));
    EXPECT_NE(first.rendezvous, second.rendezvous);
    EXPECT_NE(first.job_id, second.job_id);
  }
}

TEST_F(SettingsTest, FindsRankZeroOnAnotherHost) {
  const Environment spread = With(kTorchrun, {{"LOCAL_WORLD_SIZE", "2"}});
  EXPECT_EQ(Resolve(spread).rendezvous, "tcp://127.0.0.1:29501");
  EXPECT_EQ(Resolve(With(spread, {{"MASTER_ADDR", "::1"}})).rendezvous, "tcp://[::1]:29501");
  EXPECT_THAT(Resolve(With(kSlurm, {{"SLURM_STEP_NUM_NODES", "2"},
                                    {"SLURM_STEP_NODELIST", "a[03-07,9]-ib,b1"}}))
                  .rendezvous,
              StartsWith("tcp://a03-ib:2"));
  EXPECT_TRUE(Raises([] { Resolve(With(kOpenMpi, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}})); },
                     ErrorKind::kInvalidArgument, {"set TILEWEAVE_RENDEZVOUS"}));
}

TEST_F(SettingsTest, OptionsOverrideVariables) {
  const Environment variables = {{"TILEWEAVE_HEAP", "8M"},
                                 {"TILEWEAVE_TIMEOUT", "2.5"},
                                 {"TILEWEAVE_THREADS", "3"},
                                 {"TILEWEAVE_BIND", "0"}};
  const Settings read = Resolve(variables);
  EXPECT_EQ(read.heap_bytes, 8 << 20);
  EXPECT_EQ(read.wait.timeout.count(), 2.5);
  EXPECT_EQ(read.threads, 3);
  EXPECT_FALSE(read.bind);
  const Settings given = Resolve(variables, {.heap_bytes = 1 << 20, .threads = 1, .bind = true});
  EXPECT_EQ(given.heap_bytes, 1 << 20);
  EXPECT_EQ(given.threads, 1);
  EXPECT_TRUE(given.bind);
}

TEST_F(SettingsTest, NamesABadValue) {
  const Environment bad = {{"TILEWEAVE_HEAP", "100"},
                           {"TILEWEAVE_TIMEOUT", "soon"},
                           {"TILEWEAVE_THREADS", "-2"},
                           {"TILEWEAVE_RENDEZVOUS", "host:1"},
                           {"RANK", "17"},
                           {"WORLD_SIZE", "many"}};
  for (const auto& entry : bad) {
    EXPECT_TRUE(Raises([&] { Resolve(With(kTorchrun, {entry})); }, ErrorKind::kInvalidArgument,
                       {entry.second}));
  }
  for (const char* url :
       {"tcp://", "tcp://host", "tcp://:1", "tcp://h:0", "tcp://[::1]", "local://"}) {
    EXPECT_TRUE(Raises([&] { Resolve({}, {.rendezvous = url}); }, ErrorKind::kInvalidArgument,
                       {"rendezvous"}));
  }
}

}  // namespace
}  // namespace tileweave::test
