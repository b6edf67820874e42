#include "runtime/start/launcher_env.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <initializer_list>
#include <vector>

#include "base/check.h"
#include "base/hash.h"
#include "base/text.h"

namespace tileweave::internal {
namespace {

int Number(const char* name, int max = INT_MAX) {
  const std::optional<std::string> text = GetEnv(name);
  Require(text.has_value(), "{} is not set, but the launcher's other variables are", name);
  return static_cast<int>(ParseInteger(name, text.value_or(""), 0, max));
}

std::string JoinEnv(std::initializer_list<const char*> names) {
  std::string joined;
  for (const char* name : names) joined += GetEnv(name).value_or("") + "/";
  return joined;
}

std::string TcpUrl(const std::string& host, int port) {
  const bool ipv6 = host.find(':') != std::string::npos && host.front() != '[';
  return ipv6 ? fmt::format("tcp://[{}]:{}", host, port) : fmt::format("tcp://{}:{}", host, port);
}

// A job on one host needs no port. Otherwise PyTorch's variables say where rank 0 is; its own
// store has MASTER_PORT, so take the next.
LaunchInfo Describe(const char* rank, const char* size, bool one_host, const std::string& job_id) {
  LaunchInfo info = {Number(rank), Number(size), job_id, ""};
  if (one_host) {
    info.rendezvous = "local://" + job_id;
  } else if (const auto host = GetEnv("MASTER_ADDR"); host && GetEnv("MASTER_PORT")) {
    info.rendezvous = TcpUrl(*host, Number("MASTER_PORT", 65534) + 1);
  }
  return info;
}

bool AreEqual(const char* x, const char* y) { return GetEnv(x) && GetEnv(x) == GetEnv(y); }

// "a[03-07,9]-ib,b1" gives "a03-ib".
std::string FirstSlurmHost(std::string_view list) {
  std::string host;
  for (size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    host += list.substr(i + 1, list.find_first_of(",-]", i) - i - 1);
    i = std::min(list.find(']', i), list.size());
  }
  return host;
}

LaunchInfo FromSlurm() {
  const std::string job_id = "slurm/" + JoinEnv({"SLURM_JOB_ID", "SLURM_STEP_ID"});
  LaunchInfo info = Describe("SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
                             GetEnv("SLURM_STEP_NUM_NODES") == "1", job_id);
  if (const auto nodes = GetEnv("SLURM_STEP_NODELIST"); nodes && info.rendezvous.empty()) {
    // Below Linux's ephemeral ports, and likely to differ between steps that share a host.
    info.rendezvous = TcpUrl(FirstSlurmHost(*nodes), 20000 + static_cast<int>(Hash(job_id) % 9000));
  }
  return info;
}

// A file of /proc whose entries each end in a null byte.
std::vector<std::string> ReadEntries(pid_t process, std::string_view name) {
  std::ifstream file(fmt::format("/proc/{}/{}", process, name));
  std::vector<std::string> entries;
  for (std::string entry; std::getline(file, entry, '\0');) entries.push_back(entry);
  return entries;
}

pid_t ParentOf(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  pid_t parent = 0;
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) parent = std::stoi(line.substr(line.find(':') + 1));
  }
  return parent;
}

// The ranks of a host descend from one proxy. It is the nearest ancestor that was started without
// this rank's variables, since a wrapper script has them too.
pid_t HydraProxy() {
  for (pid_t process = getppid();; process = ParentOf(process)) {
    const std::vector<std::string> variables = ReadEntries(process, "environ");
    for (const std::string name : {"PMI_RANK", "MPI_LOCALNRANKS"}) {
      const std::string entry = name + "=" + GetEnv(name.c_str()).value_or("");
      if (std::ranges::count(variables, entry) == 0) return process;
    }
  }
}

// MPICH's launcher sets no job id. But it tells the proxies of all hosts where it listens.
LaunchInfo FromHydra() {
  const pid_t proxy = HydraProxy();
  if (AreEqual("MPI_LOCALNRANKS", "PMI_SIZE"))
    return Describe("PMI_RANK", "PMI_SIZE", true, fmt::format("hydra/{}", proxy));
  const std::vector<std::string> words = ReadEntries(proxy, "cmdline");
  const auto option = std::ranges::find(words, "--control-port");
  return Describe("PMI_RANK", "PMI_SIZE", false,
                  words.end() - option > 1 ? "hydra/" + option[1] : "");
}

}  // namespace

LaunchInfo ReadLauncherEnvironment() {
  if (GetEnv("TILEWEAVE_RANK") || GetEnv("TILEWEAVE_WORLD_SIZE")) {
    return Describe("TILEWEAVE_RANK", "TILEWEAVE_WORLD_SIZE", false, "");
  }
  if (GetEnv("RANK") && GetEnv("WORLD_SIZE")) {
    // Not MASTER_ADDR, which hosts may spell differently, nor the restart count, which may differ.
    return Describe("RANK", "WORLD_SIZE", AreEqual("LOCAL_WORLD_SIZE", "WORLD_SIZE"),
                    "torchrun/" + JoinEnv({"TORCHELASTIC_RUN_ID", "MASTER_PORT"}));
  }
  if (GetEnv("OMPI_COMM_WORLD_RANK")) {
    // Open MPI 4's namespace has only 16 bits that vary; its transport key is random.
    return Describe("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                    AreEqual("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
                    "ompi/" + JoinEnv({"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}));
  }
  if (GetEnv("PMI_RANK") && GetEnv("MPI_LOCALNRANKS")) return FromHydra();
  // A batch script has SLURM_PROCID too, but only srun starts a step.
  if (GetEnv("SLURM_PROCID") && GetEnv("SLURM_STEP_NUM_TASKS")) return FromSlurm();
  return {};
}

}  // namespace tileweave::internal
