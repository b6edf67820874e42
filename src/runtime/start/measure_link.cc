#include "runtime/start/measure_link.h"

#include <bit>
#include <cmath>
#include <thread>
#include <vector>

#include "base/bytes.h"

namespace tileweave::internal {
namespace {

constexpr size_t kMostBytes = 4 * kMiB;
constexpr double kLongEnough = 4e-3;

class Probe {
 public:
  Probe(Bootstrap& bootstrap, Transport& transport, const WaitPolicy& policy)
      : bootstrap_(bootstrap), transport_(transport), policy_(policy) {
    while (transport.HostOf(peer_) == transport.HostOf(0)) --peer_;
  }

  Link Run() {
    double trip = HUGE_VAL;
    double call = HUGE_VAL;
    for (const Deadline deadline(Seconds{kLongEnough}); !deadline.Expired();) {
      trip = std::min(trip, Read(8));
      call = std::min(call, issued_);
    }
    // A shaped link lets a short burst through at once, so the last size is what counts.
    size_t bytes = 4 * kKiB;
    double time = 0;
    while (bytes < kMostBytes && time < kLongEnough + 4 * trip) time = Read(bytes *= 4);
    for (int repeat = 0; repeat < 2 && time < kLongEnough * 4; ++repeat)
      time = std::min(time, Read(bytes));
    return {static_cast<double>(bytes) / std::max(time - trip, time / 2), trip / 2, 2 * call};
  }

 private:
  double Read(size_t bytes) {
    const Deadline deadline(policy_.timeout);
    const Clock::time_point start = Clock::now();
    for (size_t done = 0; done < bytes; done += room_.size())
      transport_.Get({peer_, 0}, room_.data(), std::min(room_.size(), bytes - done));
    issued_ = Seconds(Clock::now() - start).count();
    try {
      for (; !transport_.IsQuiet(peer_); std::this_thread::yield()) {
        transport_.Progress();
        if (Clock::now() - start < kCheckInterval) continue;
        bootstrap_.CheckPeers();
        CheckInterrupt(policy_, "start-up");
        if (deadline.Expired())
          Throw(ErrorKind::kTimeout, "start-up: rank {} has stopped answering", peer_);
      }
    } catch (...) {
      transport_.Abandon();
      throw;
    }
    return Seconds(Clock::now() - start).count();
  }

  Bootstrap& bootstrap_;
  Transport& transport_;
  const WaitPolicy& policy_;
  int peer_ = transport_.size() - 1;
  std::vector<std::byte> room_{std::min(Link::kEagerBytes, transport_.heap_bytes())};
  double issued_ = 0;
};

}  // namespace

Link MeasureLink(Bootstrap& bootstrap, Transport& transport, const WaitPolicy& policy) {
  const Link own = bootstrap.rank() == 0 ? Probe(bootstrap, transport, policy).Run() : Link();
  using Bits = std::array<uint64_t, sizeof(Link) / sizeof(uint64_t)>;
  return std::bit_cast<Link>(Decode<Bits>(bootstrap.AllGather(Encode(std::bit_cast<Bits>(own)))[0]));
}

}  // namespace tileweave::internal
