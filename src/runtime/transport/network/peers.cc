#include "runtime/transport/network/peers.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/bytes.h"
#include "base/text.h"

namespace tileweave::internal {
namespace {

constexpr Seconds kNewsTime{0.3};

// Followed by the rank's URL, and then by its address for UCX.
struct Card {
  Key key;
  uint64_t url_bytes;
};

}  // namespace

Peers::Peers(Wire::Listener& listener, Bootstrap& bootstrap, const Route& route,
             const std::vector<int>& hosts)
    : listener_(listener),
      rank_(bootstrap.rank()),
      hosts_(hosts),
      route_(route),
      peers_(hosts.size()),
      tcp_(*this, rank_, route.address) {
  const Switchboard::Contact& own = tcp_.switchboard().own();
  try {
    if (!route.rdma_ports.empty())
      rdma_ = UcxWire::Open(*this, bootstrap.size(), own.key, route.rdma_ports);
  } catch (const Error& error) {
    Warn(fmt::format("rank {} cannot use RDMA, so all use TCP: {}", rank_, error.what()));
  }
  std::vector<Switchboard::Contact> contacts;
  for (const std::string& text : bootstrap.AllGather(Encode(Card{own.key, own.url.size()}) +
                                                     own.url + (rdma_ ? rdma_->Address() : ""))) {
    const auto card = Decode<Card>(text);
    Peer& peer = peers_[contacts.size()];
    contacts.push_back({card.key, text.substr(sizeof(card), card.url_bytes)});
    peer.key = card.key;
    peer.rdma_address = text.substr(sizeof(card) + card.url_bytes);
    if (peer.rdma_address.empty()) rdma_.reset();
  }
  tcp_.switchboard().Introduce(std::move(contacts));
}

std::string Peers::Devices() const {
  std::vector<std::string> ways;
  if (uses_rdma_) ways.push_back(fmt::format("UCX over {}", fmt::join(route_.rdma_ports, ",")));
  if (uses_tcp_ || !uses_rdma_) ways.push_back("TCP over " + route_.interface);
  return fmt::to_string(fmt::join(ways, " and "));
}

// A hypercube, whose edges are those of recursive doubling, and a ring.
std::vector<int> Peers::Neighbours() const {
  const auto size = static_cast<int>(peers_.size());
  std::set<int> ranks = {(rank_ + 1) % size, (rank_ + size - 1) % size};
  for (int bit = 1; bit < size; bit *= 2) {
    if ((rank_ ^ bit) < size) ranks.insert(rank_ ^ bit);
  }
  return {ranks.begin(), ranks.end()};
}

// The progress thread has nobody to throw to.
void Peers::Guard(FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    if (!fault_) fault_ = error;
  } catch (const std::bad_alloc&) {
    if (!fault_) fault_ = Error(ErrorKind::kOutOfMemory, "there is no memory for a message");
  }
}

void Peers::Call(int peer) {
  Guard([&] { tcp_.Call(peer); });
}

bool Peers::HasLeft(int peer) const {
  return FateOf(peer) == Fate::kMissed && Clock::now() - peers_[peer].missed > kNewsTime;
}

void Peers::CloseIfComplete() {
  may_close_ = true;
  for (size_t peer = 0; peer < peers_.size(); ++peer) {
    if (hosts_[peer] != hosts_[rank_] && peers_[peer].fate == Fate::kUnknown) return;
  }
  tcp_.switchboard().StopListening();
}

void Peers::Tell(int peer, News news) {
  Guard([&] { tcp_.Send(peer, std::as_bytes(std::span(&news, 1)), {}, Wire::Data::kCopied, {}); });
}

std::vector<int> Peers::SayFarewell(bool to_all) {
  tcp_.switchboard().StopListening();
  std::vector<int> told;
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    const bool is_local = hosts_[peer] == hosts_[rank_];
    const bool is_called = !IsOver(peer) && (tcp_.Knows(peer) || (to_all && !is_local));
    if (is_called) Tell(peer, {rank_, 0});
    if (is_called || is_local) told.push_back(peer);
  }
  return told;
}

Wire& Peers::ChooseWire(int peer) {
  Peer& state = peers_[peer];
  if (rdma_ && rdma_->Connect(peer, state.key, std::exchange(state.rdma_address, {}))) {
    uses_rdma_ = true;
    return *rdma_;
  }
  if (!std::exchange(uses_tcp_, true) && rdma_)
    Warn(fmt::format("rank {} cannot use RDMA to reach rank {}, and takes TCP", rank_, peer));
  return tcp_;
}

void Peers::Send(int peer, Wire::Bytes header, Wire::Bytes data, Wire::Data kind, Wire::Done done) {
  Peer& state = peers_[peer];
  if (IsOver(peer)) return done ? done() : void();
  if (state.wire == nullptr && state.fate == Fate::kMet) state.wire = &ChooseWire(peer);
  Wire& wire = state.wire != nullptr ? *state.wire : tcp_;
  Guard([&] { wire.Send(peer, header, data, kind, std::move(done)); });
}

size_t Peers::backlog() const { return tcp_.backlog() + (rdma_ ? rdma_->backlog() : 0); }

bool Peers::Progress() {
  bool is_busy = false;
  if (rdma_) Guard([&] { is_busy = rdma_->Progress(); });
  Guard([&] { is_busy |= tcp_.Progress(); });
  for (const int rank : std::exchange(dead_, {})) {
    if (peers_[rank].has_said_farewell) continue;
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      if (FateOf(peer) == Fate::kMet) Tell(peer, {rank, 1});
    }
  }
  if (std::exchange(has_met_more_, false) && may_close_) CloseIfComplete();
  return is_busy;
}

std::optional<std::array<int, 2>> Peers::Arm() {
  const int rdma = rdma_ ? rdma_->Arm() : -1;
  if ((rdma_ && rdma < 0) || !dead_.empty()) return std::nullopt;
  return std::array{tcp_.Arm(), rdma};
}

std::byte* Peers::Place(Wire::Bytes header, size_t bytes, size_t filled) {
  if (header.size() != sizeof(News)) return listener_.Place(header, bytes, filled);
  return bytes == 0 ? &nowhere_ : nullptr;
}

void Peers::Arrived(Wire::Bytes header, size_t bytes) {
  if (header.size() != sizeof(News)) return listener_.Arrived(header, bytes);
  News news{};
  CopyBytes(&news, header.data(), sizeof(news));
  if (news.rank < 0 || news.rank >= std::ssize(peers_) || news.rank == rank_) return;
  if (news.is_dead != 0) return Lost(news.rank);
  peers_[news.rank].has_said_farewell = true;
}

void Peers::Lost(int peer) {
  if (std::exchange(peers_[peer].fate, Fate::kLost) == Fate::kLost) return;
  dead_.push_back(peer);
  listener_.Lost(peer);
}

void Peers::Met(int peer) {
  if (FateOf(peer) == Fate::kUnknown) peers_[peer].fate = Fate::kMet;
  has_met_more_ = true;
}

void Peers::Missed(int peer) {
  if (IsOver(peer)) return;
  peers_[peer].fate = Fate::kMissed;
  peers_[peer].missed = Clock::now();
  listener_.Lost(peer);
}

}  // namespace tileweave::internal
