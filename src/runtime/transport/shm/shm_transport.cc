#include "runtime/transport/shm/shm_transport.h"

#include <poll.h>
#include <sys/uio.h>

#include <cstring>

namespace tileweave::internal {

ShmTransport::ShmTransport(int rank, size_t heap_bytes, std::vector<ShmPeer> peers)
    : Transport(rank, static_cast<int>(peers.size()), heap_bytes), peers_(std::move(peers)) {}

void ShmTransport::Put(Address to, Payload payload) {
  if (payload.bytes == 0) return;
  std::memmove(PeerPointer(to.rank) + to.offset, payload.data, payload.bytes);
}

void ShmTransport::Get(Address from, void* to, size_t bytes) {
  if (bytes != 0) std::memmove(to, PeerPointer(from.rank) + from.offset, bytes);
}

void ShmTransport::PutSignal(Address to, Payload payload, size_t signal_offset, uint64_t value) {
  Put(to, payload);
  if (payload.label)
    std::memcpy(PeerPointer(to.rank) + signal_offset + sizeof(uint64_t), payload.label->data(),
                sizeof(Label));
  AtomicAdd({to.rank, signal_offset}, value, nullptr);  // Releases both.
}

uint64_t ShmTransport::Traffic() const {
  uint64_t total = 0;
  for (const ShmPeer& peer : peers_) total += peer.segment ? peer.segment->traffic().load() : 0;
  return total;
}

void ShmTransport::AtomicAdd(Address signal, uint64_t value, uint64_t* previous) {
  const Segment& segment = *peers_[signal.rank].segment;
  const uint64_t before = SignalAt(segment.heap() + signal.offset).fetch_add(value);
  if (previous != nullptr) *previous = before;
  segment.doorbell().Ring();
}

// Other ranks learn of earlier stores only through a later signal, which releases them.
bool ShmTransport::IsQuiet(int /*rank*/) { return true; }

bool ShmTransport::ReadDirectly(int rank, const void* from, void* to, size_t bytes) {
  const iovec local = {to, bytes};
  const iovec remote = {const_cast<void*>(from), bytes};
  return process_vm_readv(peers_[rank].pid, &local, 1, &remote, 1, 0) ==
         static_cast<ssize_t>(bytes);
}

void ShmTransport::Sleep(FunctionRef<bool()> ready, std::chrono::nanoseconds limit) {
  peers_[rank()].segment->doorbell().Sleep(ready, limit);
}

std::vector<int> ShmTransport::EndedRanks() {
  std::vector<pollfd> fds(peers_.size());
  for (int peer = 0; peer < size(); ++peer) {
    fds[peer] = {peer == rank() ? -1 : peers_[peer].lifeline.get(), POLLIN, 0};
  }
  std::vector<int> ended;
  if (poll(fds.data(), fds.size(), 0) <= 0) return ended;
  for (int peer = 0; peer < size(); ++peer) {
    if ((fds[peer].revents & (POLLIN | POLLHUP)) != 0) ended.push_back(peer);
  }
  return ended;
}

}  // namespace tileweave::internal
