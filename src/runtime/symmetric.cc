#include "tileweave/symmetric.h"

#include <cstring>
#include <numeric>

#include "base/arithmetic.h"
#include "runtime/access.h"
#include "runtime/team/allocate.h"

namespace tileweave {

using internal::Address;
using internal::Require;
using internal::RunOneSided;
using internal::SymmetricRegion;

namespace {

// Each signal has a cache line, so that raising one does not disturb a wait on another.
constexpr size_t kSignalBytes = internal::kCacheLine;

using RegionPtr = std::shared_ptr<const SymmetricRegion>;

RegionPtr AllocateZeroed(const Team& team, std::string_view name, std::string_view unit,
                         size_t count, size_t width) {
  RegionPtr region;
  const auto check = [&] {
    Require(count <= (size_t{1} << 50), "{} is {}; it must be at most 2^50", unit, count);
  };
  const auto body = [&](internal::Call& call) {
    std::vector<int> everyone(call.size());
    std::iota(everyone.begin(), everyone.end(), 0);
    region = AllocateRegion(call, everyone, count * width, [](const SymmetricRegion& fresh) {
      std::memset(fresh.local(), 0, fresh.bytes);
    });
  };
  internal::Call::Run(internal::Access::StateOf(team), name, {{unit, static_cast<int64_t>(count)}},
                      check, body);
  return region;
}

const SymmetricRegion& Live(const RegionPtr& region) {
  Require(region != nullptr, "this SymmetricBuffer or Signals was moved from");
  return *region;
}

size_t SignalOffset(const SymmetricRegion& signals, size_t index) {
  Require(index < signals.bytes / kSignalBytes, "index is {}; there are only {} signals", index,
          signals.bytes / kSignalBytes);
  return index * kSignalBytes;
}

Address SignalAddress(const SymmetricRegion& signals, int rank, size_t index) {
  signals.CheckMember("rank", rank);
  return signals.At(rank, SignalOffset(signals, index));
}

Address DataAddress(const SymmetricRegion& buffer, int rank, size_t offset, const void* local,
                    size_t bytes) {
  buffer.CheckMember("rank", rank);
  Require(offset <= buffer.bytes && bytes <= buffer.bytes - offset,
          "{} bytes at offset {} do not fit in a buffer of {} bytes", bytes, offset, buffer.bytes);
  Require(local != nullptr || bytes == 0, "the local pointer for {} bytes is null", bytes);
  return buffer.At(rank, offset);
}

// A network transport copies what it cannot send at once.
void LimitBacklog(const SymmetricRegion& region, int rank) {
  constexpr size_t kMaxBacklog = size_t{32} << 20;
  if (region.job->transport().Backlog() > kMaxBacklog) region.Quiet(rank);
}

}  // namespace

Signals::Signals(const Team& team, size_t count)
    : region_(AllocateZeroed(team, "allocate_signals", "count", count, kSignalBytes)) {}

size_t Signals::size() const { return Live(region_).bytes / kSignalBytes; }

void Signals::Add(int rank, size_t index, uint64_t value) const {
  const SymmetricRegion& region = Live(region_);
  RunOneSided(*region.job, "add", [&] {
    region.job->transport().AtomicAdd(SignalAddress(region, rank, index), value, nullptr);
  });
}

uint64_t Signals::FetchAdd(int rank, size_t index, uint64_t value) const {
  const SymmetricRegion& region = Live(region_);
  uint64_t previous = 0;
  RunOneSided(*region.job, "fetch_add", [&] {
    region.job->transport().AtomicAdd(SignalAddress(region, rank, index), value, &previous);
    region.Quiet(rank);
  });
  return previous;
}

uint64_t Signals::Load(size_t index) const {
  const SymmetricRegion& region = Live(region_);
  return RunOneSided(*region.job, "load", [&] {
    return internal::LoadSignal(region.local() + SignalOffset(region, index));
  });
}

uint64_t Signals::WaitUntil(size_t index, uint64_t value, int from) const {
  const SymmetricRegion& region = Live(region_);
  return RunOneSided(*region.job, "wait_until", [&] {
    if (from != kAnyRank) region.CheckMember("from", from);
    std::byte* signal = region.local() + SignalOffset(region, index);
    const auto pending = [&] {
      std::vector<int> ranks = region.members;
      if (from != kAnyRank) {
        ranks = {region.members[from]};
      } else if (ranks.size() > 1) {
        ranks.erase(ranks.begin() + region.rank);
      }
      return internal::Pending{
          "wait_until", ranks, ranks.size() > 1,
          fmt::format(" (signal {} of rank {} is {}, expected {})", index,
                      region.members[region.rank], internal::LoadSignal(signal), value)};
    };
    region.job->Wait([&] { return internal::LoadSignal(signal) >= value; }, pending);
    return internal::LoadSignal(signal);
  });
}

SymmetricBuffer::SymmetricBuffer(const Team& team, size_t bytes)
    : region_(AllocateZeroed(team, "allocate_buffer", "bytes", bytes, 1)) {}

size_t SymmetricBuffer::size() const { return Live(region_).bytes; }

void* SymmetricBuffer::data() const { return Live(region_).local(); }

void* SymmetricBuffer::PeerPointer(int rank) const {
  const SymmetricRegion& region = Live(region_);
  return RunOneSided(*region.job, "peer_pointer", [&] {
    region.CheckMember("rank", rank);
    return region.PeerPointer(rank);
  });
}

void SymmetricBuffer::Put(int rank, size_t offset, const void* from, size_t bytes) const {
  const SymmetricRegion& region = Live(region_);
  RunOneSided(*region.job, "put", [&] {
    region.job->transport().Put(DataAddress(region, rank, offset, from, bytes), {from, bytes});
    LimitBacklog(region, rank);
  });
}

void SymmetricBuffer::PutWithSignal(int rank, size_t offset, const void* from, size_t bytes,
                                    const Signals& signals, size_t index, uint64_t value) const {
  const SymmetricRegion& region = Live(region_);
  RunOneSided(*region.job, "put_with_signal", [&] {
    const Address to = DataAddress(region, rank, offset, from, bytes);
    const SymmetricRegion& counters = Live(signals.region_);
    const Address signal = SignalAddress(counters, rank, index);
    Require(counters.job == region.job && signal.rank == to.rank,
            "the buffer and the signals belong to different teams");
    region.job->transport().PutSignal(to, {from, bytes}, signal.offset, value);
    LimitBacklog(region, rank);
  });
}

void SymmetricBuffer::Get(int rank, size_t offset, void* to, size_t bytes) const {
  const SymmetricRegion& region = Live(region_);
  RunOneSided(*region.job, "get", [&] {
    region.job->transport().Get(DataAddress(region, rank, offset, to, bytes), to, bytes);
    region.Quiet(rank);
  });
}

}  // namespace tileweave
