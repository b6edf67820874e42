// An Ethernet switch that holds each frame back for a time, for kernels without netem. It passes
// the kernel's packets of 64 KiB whole, so it leaves the CPUs to the ranks.
//
// Usage: tileweave_delay_switch MICROSECONDS FD...
// Each descriptor is a tap device with virtio headers. The last byte of a MAC address is its index.
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <deque>
#include <string>
#include <tuple>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kVirtioHeaderBytes = 10;

struct Frame {
  Clock::time_point due;
  int from;
  std::vector<uint8_t> bytes;
};

void Forward(const Frame& frame, const std::vector<pollfd>& ports) {
  const uint8_t* address = frame.bytes.data() + kVirtioHeaderBytes;
  const bool floods = (address[0] & 1) != 0;
  for (size_t port = 0; port < ports.size(); ++port) {
    if (ports[port].fd != frame.from && (floods || port == address[5]))
      std::ignore = write(ports[port].fd, frame.bytes.data(), frame.bytes.size());
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::chrono::microseconds delay(std::stoi(argv[1]));
  std::vector<pollfd> ports;
  for (int i = 2; i < argc; ++i) ports.push_back({std::stoi(argv[i]), POLLIN, 0});
  // Ranks that poll would otherwise add their time slices to the delay.
  const sched_param priority = {1};
  sched_setscheduler(0, SCHED_FIFO, &priority);
  prctl(PR_SET_TIMERSLACK, 1);
  std::deque<Frame> held;
  for (std::array<uint8_t, 66000> room;;) {
    for (; !held.empty() && held.front().due <= Clock::now(); held.pop_front())
      Forward(held.front(), ports);
    const int64_t wait = held.empty()
                             ? 100'000'000
                             : std::max<int64_t>((held.front().due - Clock::now()).count(), 0);
    const timespec limit = {wait / 1'000'000'000, wait % 1'000'000'000};
    ppoll(ports.data(), ports.size(), &limit, nullptr);
    for (const pollfd& port : ports) {
      if (port.revents == 0) continue;
      const ssize_t bytes = read(port.fd, room.data(), room.size());
      if (bytes < 0) return 1;
      held.push_back({Clock::now() + delay, port.fd, {room.begin(), room.begin() + bytes}});
    }
  }
}
