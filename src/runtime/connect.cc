#include "runtime/connect.h"

#include <unistd.h>

#include <array>
#include <fstream>

#include "base/bytes.h"
#include "base/check.h"
#include "base/hash.h"
#include "base/text.h"
#include "runtime/available_memory.h"
#include "runtime/shm/attach.h"

namespace tileweave::internal {
namespace {

// Followed by the rank's CPU mask, as text.
struct Introduction {
  uint64_t machine;
  uint64_t heap_bytes;
  uint64_t available_bytes;
};

// Equal for processes that compete for one kernel's CPUs and memory, in containers or not.
uint64_t MachineId() {
  std::string id;
  if (std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), id)) return Hash(id);
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return Hash(name.data());
}

// Every rank checks every rank's figures, so all give the same answer.
void CheckHeaps(const std::vector<Introduction>& ranks) {
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (ranks[rank].heap_bytes == ranks[0].heap_bytes) continue;
    Throw(ErrorKind::kMismatch,
          "start-up: rank 0 has a heap of {} bytes and rank {} one of {} bytes; they must be equal",
          ranks[0].heap_bytes, rank, ranks[rank].heap_bytes);
  }
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const Introduction& one = ranks[rank];
    const auto heaps = std::ranges::count(ranks, one.machine, &Introduction::machine);
    const size_t needed = heaps * one.heap_bytes;
    if (needed <= one.available_bytes) continue;
    Throw(ErrorKind::kOutOfMemory,
          "start-up: the host of rank {} cannot hold {} heaps of {}: {} bytes needed, {} bytes "
          "available; lower TILEWEAVE_HEAP",
          rank, heaps, FormatBytes(static_cast<double>(one.heap_bytes)), needed,
          one.available_bytes);
  }
}

Placement AgreeOnResources(const Settings& settings, Bootstrap& bootstrap,
                           const Topology& topology) {
  const Introduction mine = {MachineId(), settings.heap_bytes, AvailableMemory()};
  std::vector<Introduction> ranks;
  std::vector<CpuSet> masks;
  int index = 0;
  for (const std::string& message :
       bootstrap.AllGather(Encode(mine) + FormatCpus(topology.CurrentCpus()))) {
    if (std::ssize(ranks) == settings.rank) index = static_cast<int>(masks.size());
    ranks.push_back(Decode<Introduction>(message));
    if (ranks.back().machine != mine.machine) continue;
    masks.push_back(ParseCpus(message.substr(sizeof(Introduction))));
  }
  CheckHeaps(ranks);
  return PlaceRank(topology, masks, index, settings.threads);
}

Connection ConnectOrThrow(const Settings& settings, Bootstrap& bootstrap) {
  const auto topology = std::make_shared<const Topology>();
  Placement placement = AgreeOnResources(settings, bootstrap, *topology);

  const auto segment = std::make_shared<Segment>(settings.heap_bytes);
  if (settings.bind) topology->BindMemory(segment->memory(), placement.share);
  segment->Commit();

  std::vector<ShmPeer> peers = AttachPeers(bootstrap, segment, settings.heap_bytes, settings.wait);
  for (int peer = 0; peer < settings.size; ++peer) {
    if (peers[peer].segment) continue;
    Throw(ErrorKind::kSystem,
          "start-up: ranks {} and {} cannot share memory, and there is no network transport; run "
          "all ranks on one host, as one user, in one network namespace",
          settings.rank, peer);
  }
  bootstrap.AllGather("");  // Nobody goes on unless everybody can.
  return {std::make_unique<ShmTransport>(settings.rank, settings.heap_bytes, std::move(peers)),
          settings.bind ? topology : nullptr, std::move(placement)};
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

}  // namespace tileweave::internal
