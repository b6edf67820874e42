#include "runtime/start/measure_link.h"

#include <bit>
#include <thread>
#include <vector>

#include "base/bytes.h"

namespace tileweave::internal {
namespace {

constexpr size_t kMostBytes = 4 * kMiB;
constexpr double kLongEnough = 4e-3;
constexpr int kBurstMessages = 16;

class Probe {
 public:
  Probe(Bootstrap& bootstrap, Transport& transport, const WaitPolicy& policy)
      : bootstrap_(bootstrap), transport_(transport), policy_(policy) {
    while (transport.HostOf(peer_) == transport.HostOf(0)) --peer_;
  }

  // The peer polls meanwhile, as it would in a call.
  Link Run() {
    if (transport_.rank() != 0 && transport_.rank() != peer_) return {};
    Link link;
    const Slip end = {peer_ - transport_.rank(), 0, 0, 0, {}};
    if (transport_.rank() == 0) link = Measure();
    transport_.rank() == 0 ? transport_.Send(end, {}, ended_) : transport_.Receive(end, {}, ended_);
    Poll([&] { return ended_.done.load(); });
    return link;
  }

 private:
  Link Measure() {
    double trip = Read(8);
    for (const Deadline deadline(Seconds{kLongEnough}); !deadline.Expired();)
      trip = std::min(trip, Read(8));
    double burst = Burst();
    for (int repeat = 0; repeat < 2; ++repeat) burst = std::min(burst, Burst());
    // A shaped link lets a short burst through at once, so the last size is what counts.
    size_t bytes = 4 * kKiB;
    double time = 0;
    while (bytes < kMostBytes && time < kLongEnough + 4 * trip) time = Read(bytes *= 4);
    for (int repeat = 0; repeat < 2 && time < kLongEnough * 4; ++repeat)
      time = std::min(time, Read(bytes));
    return {static_cast<double>(bytes) / std::max(time - trip, time / 2), trip / 2,
            std::max(burst - trip, 0.0) / (kBurstMessages - 1)};
  }

  double Burst() {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kBurstMessages; ++i) transport_.Get({peer_, 0}, room_.data(), 8);
    Poll([&] { return transport_.IsQuiet(peer_); });
    return Seconds(Clock::now() - start).count();
  }

  double Read(size_t bytes) {
    const Clock::time_point start = Clock::now();
    for (size_t done = 0; done < bytes; done += room_.size())
      transport_.Get({peer_, 0}, room_.data(), std::min(room_.size(), bytes - done));
    Poll([&] { return transport_.IsQuiet(peer_); });
    return Seconds(Clock::now() - start).count();
  }

  void Poll(FunctionRef<bool()> is_ready) try {
    const Deadline deadline(policy_.timeout);
    for (const Deadline soon(kCheckInterval); !is_ready(); std::this_thread::yield()) {
      transport_.Progress();
      if (!soon.Expired()) continue;
      bootstrap_.CheckPeers();
      CheckInterrupt(policy_, "start-up");
      if (deadline.Expired())
        Throw(ErrorKind::kTimeout, "start-up: rank {} has stopped answering",
              peer_ - transport_.rank());
    }
  } catch (...) {
    transport_.Abandon();
    throw;
  }

  Bootstrap& bootstrap_;
  Transport& transport_;
  const WaitPolicy& policy_;
  int peer_ = transport_.size() - 1;
  std::vector<std::byte> room_{std::min(128 * kKiB, transport_.heap_bytes())};
  Receipt ended_;
};

}  // namespace

Link MeasureLink(Bootstrap& bootstrap, Transport& transport, const WaitPolicy& policy) {
  const Link own = Probe(bootstrap, transport, policy).Run();
  using Bits = std::array<uint64_t, sizeof(Link) / sizeof(uint64_t)>;
  return std::bit_cast<Link>(
      Decode<Bits>(bootstrap.AllGather(Encode(std::bit_cast<Bits>(own)))[0]));
}

}  // namespace tileweave::internal
