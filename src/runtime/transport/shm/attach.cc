#include "runtime/transport/shm/attach.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>

#include <utility>
#include "base/check.h"
#include "base/hash.h"
#include "base/text.h"
#include "runtime/start/socket.h"

namespace tileweave::internal {
namespace {

// A descriptor that becomes readable when this process ends. A pidfd is best, because children
// that the process forks do not keep it alive. Before Linux 5.3 it is one end of a pipe.
int OwnLifeline() {
  static pid_t owner = 0;
  static int lifeline = -1;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (owner == getpid()) return lifeline;
  lifeline = static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0));
  if (lifeline < 0) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) ThrowErrno("cannot create a pipe");
    lifeline = ends[0];
  }
  owner = getpid();
  return lifeline;
}

// One message: the sender's rank, with the descriptors of its segment and its lifeline.
struct Parcel {
  using Fds = std::array<int, 2>;

  Parcel() {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;

  int32_t rank = -1;
  iovec body = {&rank, sizeof(rank)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Fds))> control{};
  msghdr header{};
};

// A rank joins the first host all of whose ranks it reaches and is reached by.
std::vector<int> GroupByHost(const std::vector<std::string>& probes) {
  std::vector<int> hosts;
  for (size_t rank = 0; rank < probes.size(); ++rank) {
    std::vector<bool> barred(rank + 1);
    for (size_t earlier = 0; earlier < rank; ++earlier) {
      const bool both = probes[rank].at(earlier) == 'y' && probes[earlier].at(rank) == 'y';
      if (!both) barred[hosts[earlier]] = true;
      if (std::cmp_not_equal(hosts[earlier], earlier)) barred[earlier] = true;
    }
    hosts.push_back(
        static_cast<int>(std::find(barred.begin(), barred.end(), false) - barred.begin()));
  }
  return hosts;
}

class Attacher {
 public:
  Attacher(Bootstrap& bootstrap, size_t heap_bytes, const WaitPolicy& policy)
      : bootstrap_(bootstrap), heap_bytes_(heap_bytes), policy_(policy), peers_(bootstrap.size()) {}

  Neighbourhood Run(const std::shared_ptr<Segment>& own, const std::string& label) {
    const int rank = bootstrap_.rank();
    const int size = bootstrap_.size();
    peers_[rank].segment = own;
    const std::string prefix = fmt::format("local://{:016x}", Hash(label));
    const Endpoint endpoint(prefix + RandomId());
    listener_ = endpoint.Listen();
    urls_ = bootstrap_.AllGather(endpoint.url());

    std::string reached(size, 'n');
    for (int peer = 0; peer < size; ++peer) {
      std::string why;
      if (peer != rank && urls_[peer].starts_with(prefix) && Endpoint(urls_[peer]).TryConnect(why))
        reached[peer] = 'y';
      TryAccept(listener_);  // Keeps the peers' probes from filling the backlog.
    }
    const std::vector<std::string> probes = bootstrap_.AllGather(reached);
    std::vector<int> hosts = GroupByHost(probes);
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank && hosts[peer] == hosts[rank]) neighbours_.push_back(peer);
    }

    // One parcel out, one in: the kernel limits how many descriptors a user has in flight.
    const auto first = std::ranges::upper_bound(neighbours_, rank) - neighbours_.begin();
    for (size_t i = 0; i < neighbours_.size(); ++i) {
      const int peer = neighbours_[(first + i) % neighbours_.size()];
      Retry([&] { return TrySend(peer, {own->fd().get(), OwnLifeline()}); });
      Retry([&] { return TryReceive(); });
    }
    return {std::move(peers_), std::move(hosts)};
  }

 private:
  void Retry(FunctionRef<bool()> attempt) {
    for (const Deadline deadline(policy_.timeout); !attempt();) {
      bootstrap_.CheckPeers();
      CheckInterrupt(policy_, "start-up");
      if (!deadline.Expired()) continue;
      std::vector<int> missing = neighbours_;
      std::erase_if(missing, [&](int peer) { return peers_[peer].segment != nullptr; });
      Throw(ErrorKind::kTimeout, "start-up: could not exchange heaps with {} within {:g} s",
            FormatRanks(missing.empty() ? neighbours_ : missing), policy_.timeout.count());
    }
  }

  bool TrySend(int peer, Parcel::Fds fds) {
    Parcel parcel;
    parcel.rank = bootstrap_.rank();
    cmsghdr* rights = CMSG_FIRSTHDR(&parcel.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(fds));
    std::memcpy(CMSG_DATA(rights), fds.data(), sizeof(fds));
    std::string why;
    const UniqueFd socket = Endpoint(urls_[peer]).TryConnect(why);
    if (socket && sendmsg(socket.get(), &parcel.header, MSG_NOSIGNAL) > 0) return true;
    PollBriefly({}, 0);
    return false;
  }

  bool TryReceive() {
    if (!caller_ && PollBriefly(listener_, POLLIN)) caller_ = TryAccept(listener_);
    if (caller_ && !IsSameUser(caller_)) caller_ = {};
    if (!caller_ || !PollBriefly(caller_, POLLIN)) return false;
    const UniqueFd socket = std::exchange(caller_, {});
    Parcel parcel;
    if (recvmsg(socket.get(), &parcel.header, MSG_CMSG_CLOEXEC) <= 0) return false;  // A probe.
    Parcel::Fds fds{};
    const cmsghdr* rights = CMSG_FIRSTHDR(&parcel.header);
    if (rights == nullptr || rights->cmsg_len != CMSG_LEN(sizeof(fds))) {
      Throw(ErrorKind::kSystem, "cannot receive the heap of rank {}; is `ulimit -n` too low?",
            parcel.rank);
    }
    std::memcpy(fds.data(), CMSG_DATA(rights), sizeof(fds));
    const UniqueFd heap(fds[0]);
    peers_.at(parcel.rank) = {std::make_shared<Segment>(heap, heap_bytes_), UniqueFd(fds[1]),
                              PeerProcess(socket)};
    return true;
  }

  Bootstrap& bootstrap_;
  size_t heap_bytes_;
  const WaitPolicy& policy_;
  std::vector<ShmPeer> peers_;
  UniqueFd listener_;
  UniqueFd caller_;
  std::vector<std::string> urls_;
  std::vector<int> neighbours_;
};

}  // namespace

Neighbourhood AttachPeers(Bootstrap& bootstrap, const std::shared_ptr<Segment>& own,
                          size_t heap_bytes, const std::string& label, const WaitPolicy& policy) {
  return Attacher(bootstrap, heap_bytes, policy).Run(own, label);
}

}  // namespace tileweave::internal
