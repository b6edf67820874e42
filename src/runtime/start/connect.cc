#include "runtime/start/connect.h"

#include <unistd.h>

#include <array>
#include <fstream>
#include <map>
#include <set>

#include <sys/stat.h>
#include "base/bytes.h"
#include "base/check.h"
#include "base/hash.h"
#include "base/output_file.h"
#include "base/text.h"
#include "runtime/machine/cgroups.h"
#include "runtime/start/rendezvous.h"
#include "runtime/transport/network/network_transport.h"
#include "runtime/transport/shm/attach.h"

namespace tileweave::internal {
namespace {

// Followed by the rank's limits of memory and of CPU time, and by its CPU mask as text.
struct Introduction {
  uint64_t machine;
  uint64_t place;  // Ranks that differ in it will not share memory.
  uint64_t process;
  uint64_t heap_bytes;
  uint64_t heap_is_default;
  uint64_t memory_limits;
  uint64_t cpu_limits;
};

using Limits = std::vector<Limit>;

std::string EncodeLimits(const Limits& limits, uint64_t machine) {
  std::string text;
  for (const Limit& limit : limits) text += Encode(Limit{limit.owner + machine, limit.amount});
  return text;
}

Limits TakeLimits(std::string_view& message, uint64_t count) {
  Limits limits;
  for (; count > 0 && message.size() >= sizeof(Limit); --count) {
    limits.push_back(Decode<Limit>(message));
    message.remove_prefix(sizeof(Limit));
  }
  return limits;
}

// Equal for processes that compete for one kernel's CPUs and memory, in containers or not.
uint64_t MachineId() {
  std::string id;
  if (std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), id)) return Hash(id);
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return Hash(name.data());
}

uint64_t PlaceId(const Settings& settings) {
  struct stat network{};
  stat("/proc/self/ns/net", &network);
  return Mix(MachineId() + network.st_ino) ^ Mix(Hash(settings.host_label) + geteuid());
}

uint64_t ProcessId() {
  struct stat ids{};
  stat("/proc/self/ns/pid", &ids);
  return Mix(MachineId() + ids.st_ino) + getpid();
}

// Every rank checks every rank's figures, so all give the same answer.
void CheckHeaps(const std::vector<Introduction>& ranks, const std::vector<Limits>& memory) {
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (ranks[rank].heap_bytes == ranks[0].heap_bytes) continue;
    Throw(ErrorKind::kMismatch,
          "start-up: rank 0 has a heap of {} bytes and rank {} one of {} bytes; they must be equal",
          ranks[0].heap_bytes, rank, ranks[rank].heap_bytes);
  }
  const size_t bytes = ranks[0].heap_bytes;
  std::map<uint64_t, int64_t> sharers;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const Limit& limit : memory[rank]) {
      int64_t& heaps = sharers[limit.owner];
      if (heaps == 0) heaps = CountSharers(memory, limit);
      if (heaps * bytes <= limit.amount) continue;
      Throw(ErrorKind::kOutOfMemory,
            "start-up: the host or cgroup of rank {} cannot hold {} heaps of {}: {} bytes needed, "
            "{} bytes available; lower TILEWEAVE_HEAP",
            rank, heaps, FormatBytes(static_cast<double>(bytes)), heaps * bytes, limit.amount);
    }
  }
}

struct Resources {
  Placement placement;
  size_t heap_bytes;
  bool on_first_machine;
  bool own_processes;
  int64_t ranks_per_cpu;  // On this machine.
};

Resources AgreeOnResources(const Settings& settings, Bootstrap& bootstrap,
                           const Topology& topology) {
  const Limits own_memory = MemoryLimits();
  const Limits own_time = CpuLimits();
  const Introduction mine = {MachineId(),         PlaceId(settings),        ProcessId(),
                             settings.heap_bytes, settings.heap_is_default, own_memory.size(),
                             own_time.size()};
  std::vector<Introduction> ranks;
  std::vector<Limits> memory;
  std::vector<Limits> time;
  std::set<uint64_t> processes;
  std::vector<CpuSet> masks;
  int index = 0;
  for (const std::string& message : bootstrap.AllGather(
           Encode(mine) + EncodeLimits(own_memory, mine.machine) +
           EncodeLimits(own_time, mine.machine) + FormatCpus(topology.CurrentCpus()))) {
    if (std::ssize(ranks) == settings.rank) index = static_cast<int>(masks.size());
    const Introduction& rank = ranks.emplace_back(Decode<Introduction>(message));
    std::string_view rest = std::string_view(message).substr(sizeof(Introduction));
    memory.push_back(TakeLimits(rest, rank.memory_limits));
    time.push_back(TakeLimits(rest, rank.cpu_limits));
    processes.insert(rank.process);
    if (rank.machine == mine.machine) masks.push_back(ParseCpus(std::string(rest)));
  }
  // Half of a workspace that spans hosts is inboxes.
  const bool spread = std::ranges::count(ranks, mine.place, &Introduction::place) < settings.size;
  if (spread && std::ranges::count(ranks, 0U, &Introduction::heap_is_default) == 0) {
    for (Introduction& rank : ranks) rank.heap_bytes *= 2;
  }
  CheckHeaps(ranks, memory);
  std::set<int> cpus;
  for (const CpuSet& mask : masks) cpus.insert(mask.begin(), mask.end());
  return {PlaceRank(topology, masks, index, settings.threads, CpuQuota(time, settings.rank)),
          ranks[0].heap_bytes, mine.machine == ranks[0].machine, processes.size() == ranks.size(),
          CeilDiv(std::ssize(masks), std::ssize(cpus))};
}

// What rank 0 decides for all. Its tuning cache follows, as text.
struct Decisions {
  int64_t threads;
  int64_t link_bytes_per_second;
  int64_t traced;
  int64_t ranks_per_cpu;
};

std::string Decide(const Settings& settings, const Topology& topology, const Resources& resources) {
  if (!settings.trace.empty())
    OutputFile(settings.trace, 0).Discard();  // Better now than at the end.
  const Decisions decisions = {std::ssize(resources.placement.threads),
                               static_cast<int64_t>(settings.link_bytes_per_second),
                               !settings.trace.empty(), resources.ranks_per_cpu};
  return Encode(decisions) + FormatPlans(LoadPlans(TuningPath(), topology.MachineName()), "");
}

// Ranks leave an all-gather within about a latency of each other, which aligns their clocks.
Clock::time_point AgreeOnOrigin(Bootstrap& bootstrap, bool on_first_machine) {
  bootstrap.AllGather("");
  const Clock::time_point own = Clock::now();
  const std::string first = bootstrap.AllGather(Encode(own.time_since_epoch().count()))[0];
  return on_first_machine ? Clock::time_point(Clock::duration(Decode<Clock::rep>(first))) : own;
}

Job::Extras AgreeOnExtras(const Settings& settings, Bootstrap& bootstrap,
                          const std::string& message, const Resources& resources) {
  const auto decisions = Decode<Decisions>(message);
  Job::Extras extras;
  extras.wire = settings.wire;
  extras.own_processes = resources.own_processes;
  extras.tuning = {ParsePlans(message.substr(sizeof(decisions)), ""),
                   static_cast<int>(decisions.threads)};
  if (decisions.traced != 0) {
    extras.trace = std::make_shared<Trace>(
        std::filesystem::absolute(settings.rank == 0 ? settings.trace : "."),
        AgreeOnOrigin(bootstrap, resources.on_first_machine));
  }
  return extras;
}

Connection ConnectOrThrow(const Settings& settings, Bootstrap& bootstrap) {
  const auto topology = std::make_shared<const Topology>();
  const Resources resources = AgreeOnResources(settings, bootstrap, *topology);
  const Placement& placement = resources.placement;
  const std::string decided =
      bootstrap.AllGather(settings.rank == 0 ? Decide(settings, *topology, resources) : "")[0];
  Job::Extras extras = AgreeOnExtras(settings, bootstrap, decided, resources);

  const auto segment = std::make_shared<Segment>(resources.heap_bytes);
  if (settings.bind) topology->BindMemory(segment->memory(), placement.share);
  segment->Commit();

  auto [peers, hosts] =
      AttachPeers(bootstrap, segment, resources.heap_bytes, settings.host_label, settings.wait);
  auto local =
      std::make_unique<ShmTransport>(settings.rank, resources.heap_bytes, std::move(peers));
  std::unique_ptr<Transport> transport;
  if (std::ranges::max(hosts) == 0) {
    transport = std::move(local);
  } else {
    Link& link = extras.tuning.link;
    transport =
        ConnectHosts(bootstrap, std::move(local), std::move(hosts), settings, extras.trace, link);
    const auto decisions = Decode<Decisions>(decided);
    if (decisions.link_bytes_per_second > 0)
      link.bytes_per_second = static_cast<double>(decisions.link_bytes_per_second);
    link.message_seconds *= static_cast<double>(decisions.ranks_per_cpu);
    link.crowding_seconds =
        Link::kCpuSecondsPerByte * static_cast<double>(decisions.ranks_per_cpu - 1);
  }
  bootstrap.AllGather("");  // Nobody goes on unless everybody can.
  return {std::move(transport), settings.bind ? topology : nullptr, placement, std::move(extras)};
}

}  // namespace

Connection Connect(const Settings& settings, Bootstrap& bootstrap) {
  try {
    return ConnectOrThrow(settings, bootstrap);
  } catch (const Error& error) {
    bootstrap.Abort(error);
    throw;
  }
}

Connection Join(const Settings& settings, Directory* directory) {
  std::unique_ptr<Bootstrap> bootstrap = OpenRendezvous(settings, directory);
  Connection connection = Connect(settings, *bootstrap);
  if (connection.extras.trace) connection.extras.trace->SetChannel(std::move(bootstrap));
  return connection;
}

}  // namespace tileweave::internal
