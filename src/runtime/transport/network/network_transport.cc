#include "runtime/transport/network/network_transport.h"

#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/text.h"
#include "runtime/start/measure_link.h"
#include "runtime/transport/mail.h"
#include "runtime/transport/network/peers.h"
#include "runtime/transport/network/progress_thread.h"

namespace tileweave::internal {
namespace {

// A receiver acknowledges data this often unasked, which tells the sender that the link is alive.
constexpr std::chrono::milliseconds kHeartbeat{100};

// Less is no evidence of a transfer, and is not worth a span.
constexpr size_t kBulkBytes = kKiB;

constexpr double kFastBytesPerSecond = 1e9;

// UCX puts a longer answer together in memory of its own.
constexpr size_t kMaxAnswerBytes = 256 * kKiB;

enum class Verb : int32_t {
  // Numbered. Their data may land in any order, but they take effect in the order of sending.
  kPut,  // Then adds `value`, unless that is 0, to a signal.
  kLabelledPut,
  kGet,  // Of `value` bytes.
  kFetchAdd,
  kFlush,
  kMail,  // `offset`, `signal` and `value` are the channel, the series and the number.
  // Answers.
  kAnswer,  // To the request with this number.
  kAck,
  kReady,  // For the long mail that it names.
};

struct Message {
  Verb verb = Verb::kPut;
  int32_t sender = 0;
  uint64_t number = 0;
  uint64_t acknowledged = 0;  // All of the receiver's messages up to this one have taken effect.
  uint64_t offset = 0;
  uint64_t signal = 0;
  uint64_t value = 0;
  Label label{};
  int64_t sent_at = 0;  // For the trace.
};
static_assert(sizeof(Message) <= Wire::kMaxHeaderBytes);

Message About(Verb verb, const Slip& slip) {
  return {.verb = verb,
          .offset = slip.channel,
          .signal = slip.series,
          .value = slip.number,
          .label = slip.label};
}

Slip SlipOf(const Message& message) {
  return {message.sender, message.offset, message.signal, message.value, message.label};
}

class NetworkTransport final : public Transport, Wire::Listener {
 public:
  NetworkTransport(std::unique_ptr<ShmTransport> local, std::vector<int> hosts,
                   Bootstrap& bootstrap, const Route& route)
      : Transport(local->rank(), local->size(), local->heap_bytes()),
        local_(std::move(local)),
        hosts_(std::move(hosts)),
        counts_(size()),
        peers_(std::make_unique<Peers>(static_cast<Wire::Listener&>(*this), bootstrap, route,
                                       hosts_)) {
    const std::lock_guard lock(mutex_);
    thread_ = std::make_shared<ProgressThread>([this] { return DriveAndArm(); });
  }

  ~NetworkTransport() override { Abandon(); }

  // A neighbour on another host must also answer, which tries RDMA.
  void MeetNeighbours(Bootstrap& bootstrap, const WaitPolicy& policy) {
    std::vector<int> silent = peers_->Neighbours();
    const auto has_answered = [&](int peer) {
      peers_->Call(peer);
      if (peers_->FateOf(peer) != Peers::Fate::kMet) return false;
      if (!IsLocal(peer) && counts_[peer].sent == 0) Post(peer, {.verb = Verb::kFlush});
      return counts_[peer].acknowledged == counts_[peer].sent;
    };
    for (const Deadline deadline(policy.timeout); !silent.empty();) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      bootstrap.CheckPeers();
      CheckInterrupt(policy, "start-up");
      const std::lock_guard lock(mutex_);
      std::erase_if(silent, has_answered);
      if (const std::optional<Error>& fault = peers_->fault()) throw Error(*fault);
      const bool lost = std::ranges::any_of(silent, [&](int peer) { return IsOver(peer); });
      if (silent.empty() || !(lost || deadline.Expired())) continue;
      Throw(lost ? ErrorKind::kSystem : ErrorKind::kTimeout,
            "start-up: rank {} cannot reach {} by {}; UCX_NET_DEVICES chooses the interface",
            rank(), FormatRanks(silent), peers_->Devices());
    }
    bootstrap.AllGather("");
    const std::lock_guard lock(mutex_);
    peers_->CloseIfComplete();
  }

  void Adopt(const Link& link, std::shared_ptr<Trace> trace) {
    const std::lock_guard lock(mutex_);
    link_ = link;
    if (link.bytes_per_second > kFastBytesPerSecond) peers_->AvoidPacing();
    trace_ = std::move(trace);
  }

  std::byte* PeerPointer(int peer) const override {
    return IsLocal(peer) ? local_->PeerPointer(peer) : nullptr;
  }
  int HostOf(int peer) const override { return hosts_[peer]; }
  bool NeedsDriving() const override { return false; }
  uint64_t Traffic() const override { return local_->Traffic(); }

  std::string Network() override {
    const std::lock_guard lock(mutex_);
    return peers_ ? peers_->Devices() : "";
  }

  size_t Backlog() override {
    const std::lock_guard lock(mutex_);
    return peers_ ? peers_->backlog() : 0;
  }

  void Put(Address to, Payload payload) override {
    IsLocal(to.rank) ? local_->Put(to, payload) : PutSignal(to, payload, 0, 0);
  }

  void PutSignal(Address to, Payload payload, size_t signal_offset, uint64_t value) override {
    if (IsLocal(to.rank)) {
      local_->PutSignal(to, payload, signal_offset, value);
      return NoteLocalSignal();
    }
    const std::lock_guard lock(mutex_);
    Post(to.rank,
         {.verb = payload.label ? Verb::kLabelledPut : Verb::kPut,
          .offset = to.offset,
          .signal = signal_offset,
          .value = value,
          .label = payload.label.value_or(Label{})},
         {static_cast<const std::byte*>(payload.data), payload.bytes}, Wire::Data::kCopied);
  }

  void Get(Address from, void* to, size_t bytes) override {
    if (IsLocal(from.rank)) return local_->Get(from, to, bytes);
    const std::lock_guard lock(mutex_);
    for (size_t done = 0; done < bytes; done += kMaxAnswerBytes) {
      const size_t part = std::min(bytes - done, kMaxAnswerBytes);
      Ask(from.rank, {.verb = Verb::kGet, .offset = from.offset + done, .value = part},
          {static_cast<std::byte*>(to) + done, part});
    }
  }

  void AtomicAdd(Address signal, uint64_t value, uint64_t* previous) override {
    if (IsLocal(signal.rank)) {
      local_->AtomicAdd(signal, value, previous);
      return NoteLocalSignal();
    }
    if (previous == nullptr) return PutSignal({signal.rank, 0}, {}, signal.offset, value);
    const std::lock_guard lock(mutex_);
    Ask(signal.rank, {.verb = Verb::kFetchAdd, .signal = signal.offset, .value = value},
        std::as_writable_bytes(std::span(previous, 1)));
  }

  void Send(const Slip& slip, std::span<const std::byte> data, Receipt& receipt) override {
    const std::lock_guard lock(mutex_);
    if (data.size() <= Link::kEagerBytes || ready_.erase(slip.name()) > 0)
      return PostMail({slip, data, &receipt});
    held_[slip.name()] = {slip, data, &receipt};
  }

  void Receive(const Slip& slip, std::span<std::byte> to, Receipt& receipt) override {
    const std::lock_guard lock(mutex_);
    if (!peers_) return;
    mail_.Receive(slip, to, receipt);
    if (to.size() > Link::kEagerBytes) Post(slip.rank, About(Verb::kReady, slip));
  }

  void Discard(uint64_t channel, uint64_t end_of_series) override {
    const std::lock_guard lock(mutex_);
    mail_.Discard(channel, end_of_series);
  }

  // Writes to a rank that has ended are as complete as they will ever be. Reads are not.
  bool IsQuiet(int peer) override {
    if (IsLocal(peer)) return true;
    const std::lock_guard lock(mutex_);
    Counts& state = counts_[peer];
    if (!state.unanswered.empty()) return false;
    if (IsOver(peer) || state.acknowledged == state.sent) return true;
    if (state.flushed < state.sent) {
      Post(peer, {.verb = Verb::kFlush});
      state.flushed = state.sent;
    }
    return false;
  }

  bool ReadDirectly(int peer, const void* from, void* to, size_t bytes) override {
    return IsLocal(peer) && local_->ReadDirectly(peer, from, to, bytes);
  }

  void Progress() override {
    const std::lock_guard lock(mutex_);
    if (!thread_) return;
    thread_->NotePoll();
    Drive();
  }

  void Sleep(FunctionRef<bool()> ready, std::chrono::nanoseconds limit) override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<ProgressThread> thread = thread_;
    lock.unlock();
    // Other ranks of the host could not wake a stand-in.
    if (thread && is_alone_ && thread->StandIn(ready)) return;
    if (thread) thread->BeginSleep();
    local_->Sleep(ready, limit);
    if (thread) thread->EndSleep();
  }

  std::vector<int> EndedRanks() override {
    std::vector<int> ended = local_->EndedRanks();
    const std::lock_guard lock(mutex_);
    for (int peer = 0; peers_ && peer < size(); ++peer) {
      if (!IsLocal(peer) && peers_->FateOf(peer) == Peers::Fate::kLost) ended.push_back(peer);
    }
    return ended;
  }

  bool HasLeftUnseen(int peer) override {
    const std::lock_guard lock(mutex_);
    if (!peers_ || IsLocal(peer)) return false;
    peers_->Call(peer);
    return peers_->HasLeft(peer);
  }

  std::optional<Error> Fault() override {
    const std::lock_guard lock(mutex_);
    return peers_ ? peers_->fault() : std::nullopt;
  }

  std::vector<int> Withdraw(bool tells_all) override {
    const std::lock_guard lock(mutex_);
    return peers_ ? peers_->SayFarewell(tells_all) : std::vector{rank()};
  }

  // Also closes the connections, so that nobody waits for an answer from this rank.
  void Abandon() override {
    if (getpid() != process_) {     // A forked child has neither the sockets nor the threads.
      std::construct_at(&thread_);  // Forgets it.
      std::ignore = peers_.release();
      return;
    }
    std::unique_lock lock(mutex_);
    std::shared_ptr<ProgressThread> thread = std::move(thread_);
    lock.unlock();
    thread.reset();
    lock.lock();
    peers_.reset();
  }

 private:
  struct Counts {
    // Numbers of this rank's messages.
    uint64_t sent = 0;
    uint64_t acknowledged = 0;
    uint64_t flushed = 0;
    std::map<uint64_t, std::span<std::byte>> unanswered;
    // And of the peer's.
    uint64_t applied = 0;
    std::map<uint64_t, Message> early;
    Clock::time_point next_heartbeat;
  };

  struct Letter {
    Slip slip;
    Wire::Bytes data;
    Receipt* receipt;
  };

  struct Reply {
    int peer;
    Message message;
    Wire::Bytes data;
  };

  bool IsLocal(int peer) const { return hosts_[peer] == hosts_[rank()]; }
  bool InHeap(uint64_t offset, uint64_t bytes) const {
    return offset <= heap_bytes() && bytes <= heap_bytes() - offset;
  }

  void Wake() {
    local_->Wake();
    if (thread_) thread_->WakeStandIn();
  }

  void NoteLocalSignal() {
    if (!is_alone_) return;
    const std::lock_guard lock(mutex_);
    Wake();
  }

  bool IsOver(int peer) const { return !peers_ || peers_->IsOver(peer); }

  void Post(int peer, Message message, Wire::Bytes data = {}, Wire::Data kind = Wire::Data::kEager,
            Wire::Done done = nullptr) {
    Counts& state = counts_[peer];
    if (message.verb < Verb::kAnswer) message.number = ++state.sent;
    message.sender = rank();
    message.acknowledged = state.applied;
    if (trace_) message.sent_at = trace_->Now();
    if (peers_)
      peers_->Send(peer, std::as_bytes(std::span(&message, 1)), data, kind, std::move(done));
  }

  // As with a write, one to a rank that has ended is done.
  void PostMail(const Letter& letter) {
    Post(letter.slip.rank, About(Verb::kMail, letter.slip), letter.data,
         link_.PaysToLend(letter.data.size()) ? Wire::Data::kLent : Wire::Data::kEager,
         [this, receipt = letter.receipt] {
           receipt->done = true;
           Wake();
         });
  }

  void Ask(int peer, const Message& message, std::span<std::byte> answer) {
    counts_[peer].unanswered[counts_[peer].sent + 1] = answer;
    Post(peer, message);
  }

  // Then sends what the wires' listener could not.
  bool Drive() {
    const bool busy = peers_->Progress();
    for (const Reply& reply : replies_) Post(reply.peer, reply.message, reply.data);
    replies_.clear();
    for (const Letter& letter : std::exchange(due_, {})) PostMail(letter);
    return busy;
  }

  ProgressThread::Events DriveAndArm() {
    const std::lock_guard lock(mutex_);
    if (!peers_) return std::array{-1, -1};
    return Drive() ? std::nullopt : peers_->Arm();
  }

  static Message Parse(Wire::Bytes header) {
    Message message = {.sender = -1};
    if (header.size() == sizeof(message)) std::memcpy(&message, header.data(), sizeof(message));
    return message;
  }

  std::byte* Place(Wire::Bytes header, size_t bytes, size_t filled) override {
    const Message message = Parse(header);
    if (message.sender < 0 || message.sender >= size() || IsLocal(message.sender)) return nullptr;
    if (filled >= kBulkBytes) NoteBulk(message.sender);
    if (message.verb == Verb::kMail) return mail_.Place(SlipOf(message), bytes, filled);
    if (message.verb == Verb::kReady) return bytes == 0 ? PeerPointer(rank()) : nullptr;
    if (message.verb == Verb::kAnswer && bytes > 0) {
      const auto& unanswered = counts_[message.sender].unanswered;
      const auto request = unanswered.find(message.number);
      return request != unanswered.end() && request->second.size() == bytes ? request->second.data()
                                                                            : nullptr;
    }
    const bool labelled = message.verb == Verb::kLabelledPut;
    const bool valid = InHeap(message.offset, message.verb == Verb::kGet ? message.value : bytes) &&
                       InHeap(message.signal, sizeof(uint64_t) + (labelled ? sizeof(Label) : 0)) &&
                       message.signal % sizeof(uint64_t) == 0;
    return valid ? PeerPointer(rank()) + message.offset : nullptr;
  }

  void Arrived(Wire::Bytes header, size_t bytes) override {
    const Message message = Parse(header);
    Counts& state = counts_[message.sender];
    state.acknowledged = std::max(state.acknowledged, message.acknowledged);
    if (message.verb == Verb::kAnswer) {
      auto request = state.unanswered.extract(message.number);
      if (request && bytes == 0)
        CopyBytes(request.mapped().data(), &message.value,
                  std::min(request.mapped().size(), sizeof(uint64_t)));
    } else if (message.verb == Verb::kReady) {
      const auto letter = held_.extract(SlipOf(message).name());
      letter ? due_.push_back(letter.mapped()) : void(ready_.insert(SlipOf(message).name()));
    } else if (message.verb < Verb::kAnswer) {
      if (message.verb == Verb::kMail) mail_.Arrive(SlipOf(message), bytes);
      ApplyInOrder(state, message);
    }
    if (bytes >= kBulkBytes) NoteBulk(message.sender);
    if (bytes >= kBulkBytes && trace_) trace_->AddTransfer(message.sender, message.sent_at, bytes);
    if (message.verb == Verb::kAck && message.value != 0) local_->CountTraffic();
    Wake();
  }

  void Lost(int /*peer*/) override { Wake(); }

  void NoteBulk(int peer) {
    local_->CountTraffic();
    const Clock::time_point now = Clock::now();
    if (now < counts_[peer].next_heartbeat) return;
    counts_[peer].next_heartbeat = now + kHeartbeat;
    replies_.push_back({peer, {.verb = Verb::kAck, .value = 1}, {}});
  }

  void ApplyInOrder(Counts& state, const Message& message) {
    if (message.number != state.applied + 1) {
      state.early.emplace(message.number, message);
      return;
    }
    Apply(message);
    for (++state.applied; auto next = state.early.extract(state.applied + 1); ++state.applied)
      Apply(next.mapped());
  }

  void Apply(const Message& message) {
    Reply reply = {message.sender, {.verb = Verb::kAnswer, .number = message.number}, {}};
    switch (message.verb) {
      case Verb::kPut:
        if (message.value != 0) local_->AtomicAdd({rank(), message.signal}, message.value, nullptr);
        return;
      case Verb::kLabelledPut:
        return local_->PutSignal({rank(), 0}, {.label = message.label}, message.signal,
                                 message.value);
      case Verb::kMail:
        return;
      case Verb::kGet:
        reply.data = {PeerPointer(rank()) + message.offset, message.value};
        break;
      case Verb::kFetchAdd:
        local_->AtomicAdd({rank(), message.signal}, message.value, &reply.message.value);
        break;
      default:
        reply.message.verb = Verb::kAck;
    }
    replies_.push_back(reply);
  }

  std::unique_ptr<ShmTransport> local_;
  std::vector<int> hosts_;
  bool is_alone_ = std::ranges::count(hosts_, hosts_[rank()]) == 1;
  pid_t process_ = getpid();
  std::mutex mutex_;  // For all that follows.
  Link link_;
  std::shared_ptr<Trace> trace_;
  std::vector<Counts> counts_;
  std::vector<Reply> replies_;
  Mail mail_;
  // Long mail and its receiver's word that it is ready, whichever has come first; and both.
  std::map<Slip::Name, Letter> held_;
  std::set<Slip::Name> ready_;
  std::vector<Letter> due_;
  std::unique_ptr<Peers> peers_;
  std::shared_ptr<ProgressThread> thread_;
};

}  // namespace

std::unique_ptr<Transport> ConnectHosts(Bootstrap& bootstrap, std::unique_ptr<ShmTransport> local,
                                        std::vector<int> hosts, const Settings& settings,
                                        std::shared_ptr<Trace> trace, Link& link) {
  const Route route = AgreeOnRoute(bootstrap, settings.rdma_ports.value_or(RdmaPorts()));
  auto transport =
      std::make_unique<NetworkTransport>(std::move(local), std::move(hosts), bootstrap, route);
  transport->MeetNeighbours(bootstrap, settings.wait);
  link = MeasureLink(bootstrap, *transport, settings.wait);
  transport->Adopt(link, std::move(trace));
  return transport;
}

}  // namespace tileweave::internal
