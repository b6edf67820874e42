#include "runtime/transport/ucx/network_transport.h"

#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/text.h"
#include "runtime/start/measure_link.h"
#include "runtime/transport/mail.h"
#include "runtime/transport/ucx/inheritance.h"
#include "runtime/transport/ucx/ports.h"
#include "runtime/transport/ucx/progress_thread.h"
#include "runtime/transport/ucx/worker.h"

namespace tileweave::internal {
namespace {

// A receiver acknowledges data this often unasked, which tells the sender that the link is alive.
constexpr std::chrono::milliseconds kHeartbeat{100};

// Less is no evidence of a transfer, and is not worth a span.
constexpr size_t kBulkBytes = kKiB;

enum class Verb : int16_t {
  // Numbered. Their data may land in any order, but they take effect in the order of sending.
  kPut,  // Then adds `value`, unless that is 0, to a signal of `signalled`.
  kLabelledPut,
  kGet,  // Of `value` bytes.
  kFetchAdd,
  kFlush,
  kMail,  // `offset`, `signal` and `value` are the channel, the series and the number.
  // Answers.
  kAnswer,  // To the request with this number.
  kAck,
};

struct Message {
  Verb verb = Verb::kPut;
  int16_t sender = 0;
  int32_t signalled = 0;  // The receiver, or a rank of its host.
  uint64_t number = 0;
  uint64_t acknowledged = 0;  // All of the receiver's messages up to this one have taken effect.
  uint64_t offset = 0;
  uint64_t signal = 0;
  uint64_t value = 0;
  Label label{};
  int64_t sent_at = 0;  // For the trace.
};
static_assert(sizeof(Message) <= UcxWorker::kMaxHeaderBytes);

class NetworkTransport final : public Transport, UcxWorker::Listener {
 public:
  NetworkTransport(std::unique_ptr<ShmTransport> local, std::vector<int> hosts, const Route& route)
      : Transport(local->rank(), local->size(), local->heap_bytes()),
        local_(std::move(local)),
        hosts_(std::move(hosts)),
        devices_(GetEnv("UCX_NET_DEVICES").value_or(route.Devices())),
        may_close_(route.rdma_ports.empty()),
        peers_(size()),
        ports_([&] {
          worker_ = UcxWorker::Open(*this, size(), route);
          return worker_->Address();
        }) {}

  ~NetworkTransport() override { Abandon(); }

  // A rank's death is noticed only over a connection, so all are made now.
  void Connect(Bootstrap& bootstrap, const WaitPolicy& policy) {
    const std::vector<std::string> addresses = bootstrap.AllGather(worker_->Address());
    std::vector<int> silent;
    for (int peer = 0; peer < size(); ++peer) {
      if (IsLocal(peer)) continue;
      worker_->Connect(peer, addresses[peer]);
      Post(peer, {.verb = Verb::kFlush});
      silent.push_back(peer);
    }
    thread_ = std::make_unique<ProgressThread>([this] { return DriveAndArm(); });
    for (const Deadline deadline(policy.timeout); !silent.empty();) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      bootstrap.CheckPeers();
      CheckInterrupt(policy, "start-up");
      const std::lock_guard lock(mutex_);
      std::erase_if(silent, [&](int peer) { return peers_[peer].acknowledged > 0; });
      const bool lost = std::ranges::any_of(silent, [&](int peer) { return peers_[peer].lost; });
      if (silent.empty() || !(lost || deadline.Expired())) continue;
      Throw(lost ? ErrorKind::kSystem : ErrorKind::kTimeout,
            "start-up: rank {} cannot reach {} through UCX; UCX_NET_DEVICES chooses the interface",
            rank(), FormatRanks(silent));
    }
    may_close_ = true;
    bootstrap.AllGather("");  // The others have made their connections to this rank, too.
    ports_.Close(bootstrap);
    const std::lock_guard lock(mutex_);
    KeepSocketsFromChildren(worker_->events());
  }

  void set_trace(std::shared_ptr<Trace> trace) {
    const std::lock_guard lock(mutex_);
    trace_ = std::move(trace);
  }

  std::byte* PeerPointer(int peer) const override {
    return IsLocal(peer) ? local_->PeerPointer(peer) : nullptr;
  }
  int HostOf(int peer) const override { return hosts_[peer]; }
  std::string Network() const override { return devices_; }
  bool NeedsDriving() const override { return false; }
  uint64_t Traffic() const override { return local_->Traffic(); }

  size_t Backlog() override {
    const std::lock_guard lock(mutex_);
    return worker_ ? worker_->backlog() : 0;
  }

  void Put(Address to, Payload payload) override {
    IsLocal(to.rank) ? local_->Put(to, payload) : PutSignal(to, payload, 0, 0);
  }

  void PutSignal(Address to, Payload payload, size_t signal_offset, uint64_t value) override {
    if (IsLocal(to.rank)) return local_->PutSignal(to, payload, signal_offset, value);
    PutToHost(to, payload, signal_offset, value, {&to.rank, 1});
  }

  void PutToHost(Address to, Payload payload, size_t signal_offset, uint64_t value,
                 std::span<const int> signalled) override {
    const auto kind = payload.borrowed ? UcxWorker::Data::kBorrowed : UcxWorker::Data::kCopied;
    UcxWorker::Bytes rest(static_cast<const std::byte*>(payload.data), payload.bytes);
    const std::lock_guard lock(mutex_);
    for (; rest.size() > UcxWorker::kMaxBytes; to.offset += UcxWorker::kMaxBytes) {
      Post(to.rank, {.offset = to.offset}, rest.first(UcxWorker::kMaxBytes), kind);
      rest = rest.subspan(UcxWorker::kMaxBytes);
    }
    for (const int peer : signalled) {
      Post(to.rank,
           {.verb = payload.label ? Verb::kLabelledPut : Verb::kPut,
            .signalled = peer,
            .offset = to.offset,
            .signal = signal_offset,
            .value = value,
            .label = payload.label.value_or(Label{})},
           std::exchange(rest, {}), kind);
    }
  }

  void Get(Address from, void* to, size_t bytes) override {
    if (IsLocal(from.rank)) return local_->Get(from, to, bytes);
    const std::lock_guard lock(mutex_);
    for (size_t done = 0; done < bytes; done += UcxWorker::kMaxBytes) {
      const size_t part = std::min(bytes - done, UcxWorker::kMaxBytes);
      Ask(from.rank, {.verb = Verb::kGet, .offset = from.offset + done, .value = part},
          {static_cast<std::byte*>(to) + done, part});
    }
  }

  void AtomicAdd(Address signal, uint64_t value, uint64_t* previous) override {
    if (IsLocal(signal.rank)) return local_->AtomicAdd(signal, value, previous);
    if (previous == nullptr) return PutSignal({signal.rank, 0}, {}, signal.offset, value);
    const std::lock_guard lock(mutex_);
    Ask(signal.rank, {.verb = Verb::kFetchAdd, .signal = signal.offset, .value = value},
        std::as_writable_bytes(std::span(previous, 1)));
  }

  void Send(const Slip& slip, std::span<const std::byte> data, bool lends,
            Receipts& receipts) override {
    const std::lock_guard lock(mutex_);
    Message message = {.verb = Verb::kMail,
                       .offset = slip.channel,
                       .signal = slip.series,
                       .value = slip.number,
                       .label = slip.label};
    // As with a write, only a loan needs its receiver.
    const UcxWorker::Done sent = [this, &receipts](bool) { Count(receipts); };
    const UcxWorker::Done returned = [this, &receipts](bool is_taken) {
      local_->CountTraffic();
      if (is_taken) Count(receipts);
    };
    if (!Stamp(slip.rank, message)) return (lends ? returned : sent)(false);
    worker_->Mail(slip.rank, std::as_bytes(std::span(&message, 1)), data, lends,
                  lends ? returned : sent);
  }

  void Receive(const Slip& slip, std::span<std::byte> to, Receipts& receipts) override {
    const std::lock_guard lock(mutex_);
    if (!worker_) return;
    mail_.Receive(slip, to, receipts);
    CallWorker();
  }

  void Discard(uint64_t channel, uint64_t end_of_series) override {
    const std::lock_guard lock(mutex_);
    mail_.Discard(channel, end_of_series);
    CallWorker();
  }

  // Writes to a rank that has ended are as complete as they will ever be. Reads are not.
  bool IsQuiet(int peer) override {
    if (IsLocal(peer)) return true;
    const std::lock_guard lock(mutex_);
    Peer& state = peers_[peer];
    if (!state.unanswered.empty()) return false;
    if (state.lost || !worker_ || state.acknowledged == state.sent) return true;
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
    if (const std::lock_guard lock(mutex_); thread_) thread_->BeginSleep();
    local_->Sleep(ready, limit);
    if (const std::lock_guard lock(mutex_); thread_) thread_->EndSleep();
  }

  std::vector<int> EndedRanks() override {
    std::vector<int> ended = local_->EndedRanks();
    const std::lock_guard lock(mutex_);
    for (int peer = 0; peer < size(); ++peer) {
      if (peers_[peer].lost) ended.push_back(peer);
    }
    return ended;
  }

  // Also closes the connections, so that nobody waits for an answer from this rank.
  void Abandon() override {
    if (getpid() != process_) {  // A forked child has neither the sockets nor the threads.
      std::ignore = thread_.release();
      std::ignore = worker_.release();
      return;
    }
    std::unique_lock lock(mutex_);
    std::unique_ptr<ProgressThread> thread = std::move(thread_);
    lock.unlock();
    thread.reset();
    lock.lock();
    if (!may_close_) std::ignore = worker_.release();
    // First, since a sender takes a declined loan for a received one.
    if (worker_) worker_->Close();
    replies_.clear();
    mail_.DiscardAll();
    CallWorker();
    worker_.reset();
  }

 private:
  struct Peer {
    // Numbers of this rank's messages.
    uint64_t sent = 0;
    uint64_t acknowledged = 0;
    uint64_t flushed = 0;
    std::map<uint64_t, std::span<std::byte>> unanswered;
    // And of the peer's.
    uint64_t applied = 0;
    std::map<uint64_t, Message> early;
    Clock::time_point next_heartbeat;
    bool lost = false;
  };

  struct Reply {
    int peer;
    Message message;
    UcxWorker::Bytes data;
  };

  bool IsLocal(int peer) const { return hosts_[peer] == hosts_[rank()]; }
  bool InHeap(uint64_t offset, uint64_t bytes) const {
    return offset <= heap_bytes() && bytes <= heap_bytes() - offset;
  }

  // False if it cannot be sent.
  bool Stamp(int peer, Message& message) {
    Peer& state = peers_[peer];
    if (message.verb < Verb::kAnswer) message.number = ++state.sent;
    message.sender = static_cast<int16_t>(rank());
    message.acknowledged = state.applied;
    if (trace_) message.sent_at = trace_->Now();
    return !state.lost && worker_;
  }

  void Count(Receipts& receipts) {
    ++receipts.done;
    local_->Wake();
  }

  void Post(int peer, Message message, UcxWorker::Bytes data = {},
            UcxWorker::Data kind = UcxWorker::Data::kEager) {
    if (Stamp(peer, message))
      worker_->Send(peer, std::as_bytes(std::span(&message, 1)), data, kind);
  }

  void Ask(int peer, const Message& message, std::span<std::byte> answer) {
    peers_[peer].unanswered[peers_[peer].sent + 1] = answer;
    Post(peer, message);
  }

  bool Drive() {
    const bool busy = worker_->Progress();
    CallWorker();
    return busy;
  }

  // With what its listener could not tell it.
  void CallWorker() {
    for (void* loan : std::exchange(declined_, {})) worker_->Fetch(loan, {}, nullptr);
    for (const Reply& reply : replies_) Post(reply.peer, reply.message, reply.data);
    replies_.clear();
  }

  int DriveAndArm() {
    const std::lock_guard lock(mutex_);
    return Drive() || !worker_->Arm() ? -1 : worker_->events();
  }

  static Message Parse(UcxWorker::Bytes header) {
    Message message = {.sender = -1};
    if (header.size() == sizeof(message)) std::memcpy(&message, header.data(), sizeof(message));
    return message;
  }

  std::byte* Place(UcxWorker::Bytes header, size_t bytes) override {
    const Message message = Parse(header);
    if (message.sender < 0 || message.sender >= size() || IsLocal(message.sender)) return nullptr;
    if (message.verb == Verb::kAnswer && bytes > 0) {
      const auto& unanswered = peers_[message.sender].unanswered;
      const auto request = unanswered.find(message.number);
      return request != unanswered.end() && request->second.size() == bytes ? request->second.data()
                                                                            : nullptr;
    }
    const bool labelled = message.verb == Verb::kLabelledPut;
    const bool signals = labelled || (message.verb == Verb::kPut && message.value != 0);
    const bool valid = InHeap(message.offset, message.verb == Verb::kGet ? message.value : bytes) &&
                       InHeap(message.signal, sizeof(uint64_t) + (labelled ? sizeof(Label) : 0)) &&
                       message.signal % sizeof(uint64_t) == 0 &&
                       (!signals || (message.signalled >= 0 && message.signalled < size() &&
                                     IsLocal(message.signalled)));
    return valid ? PeerPointer(rank()) + message.offset : nullptr;
  }

  void Arrived(UcxWorker::Bytes header, size_t bytes) override {
    const Message message = Parse(header);
    Peer& state = peers_[message.sender];
    state.acknowledged = std::max(state.acknowledged, message.acknowledged);
    if (message.verb == Verb::kAnswer) {
      auto request = state.unanswered.extract(message.number);
      if (request && bytes == 0)
        CopyBytes(request.mapped().data(), &message.value,
                  std::min(request.mapped().size(), sizeof(uint64_t)));
    } else if (message.verb < Verb::kAnswer) {
      ApplyInOrder(state, message);
    }
    if (bytes >= kBulkBytes) NoteBulk(state, message, bytes);
    if (message.verb == Verb::kAck && message.value != 0) local_->CountTraffic();
    local_->Wake();
  }

  void Mailed(UcxWorker::Bytes header, const std::byte* data, size_t bytes, void* loan) override {
    const Message message = Parse(header);
    if (message.sender < 0 || message.sender >= size() || message.verb != Verb::kMail) {
      if (loan != nullptr) declined_.push_back(loan);
      return;
    }
    const Slip slip = {message.sender, message.offset, message.signal, message.value,
                       message.label};
    const auto fetch = [=, this](std::byte* to, Receipts* receipts) {
      if (receipts == nullptr) return declined_.push_back(loan);
      // At once, or the request would queue behind the data that the peer asks for next.
      worker_->Fetch(loan, {to, bytes}, [=, this](bool arrived) {
        NoteBulk(peers_[message.sender], message, bytes);
        if (arrived) Count(*receipts);
      });
    };
    loan != nullptr ? mail_.Offer(slip, bytes, fetch) : mail_.Arrive(slip, {data, bytes});
    Arrived(header, loan != nullptr ? 0 : bytes);
  }

  void Lost(int peer) override {
    peers_[peer].lost = true;
    local_->Wake();
  }

  void NoteBulk(Peer& state, const Message& message, size_t bytes) {
    local_->CountTraffic();
    if (trace_) trace_->AddTransfer(message.sender, message.sent_at, bytes);
    const Clock::time_point now = Clock::now();
    if (now < state.next_heartbeat) return;
    state.next_heartbeat = now + kHeartbeat;
    replies_.push_back({message.sender, {.verb = Verb::kAck, .value = 1}, {}});
  }

  void ApplyInOrder(Peer& state, const Message& message) {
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
        if (message.value != 0)
          local_->AtomicAdd({message.signalled, message.signal}, message.value, nullptr);
        return;
      case Verb::kLabelledPut:
        return local_->PutSignal({message.signalled, 0}, {.label = message.label}, message.signal,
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
  std::string devices_;
  // UCX 1.13 aborts if an RDMA connection is closed before it is made.
  bool may_close_;
  std::shared_ptr<Trace> trace_;
  pid_t process_ = getpid();
  std::mutex mutex_;  // For all that follows.
  std::vector<Peer> peers_;
  std::vector<Reply> replies_;
  Mail mail_;
  std::vector<void*> declined_;
  std::unique_ptr<UcxWorker> worker_;
  std::unique_ptr<ProgressThread> thread_;
  UcxPorts ports_;
};

}  // namespace

std::unique_ptr<Transport> ConnectHosts(Bootstrap& bootstrap, std::unique_ptr<ShmTransport> local,
                                        std::vector<int> hosts, const WaitPolicy& policy,
                                        std::shared_ptr<Trace> trace, Link& link) {
  const Route route = AgreeOnRoute(bootstrap);
  std::unique_ptr<NetworkTransport> transport;
  try {
    transport = std::make_unique<NetworkTransport>(std::move(local), std::move(hosts), route);
  } catch (const Error& error) {
    Throw(error.kind(), "start-up: some ranks cannot share memory, and {}", error.what());
  }
  transport->Connect(bootstrap, policy);
  link = MeasureLink(bootstrap, *transport, policy);
  transport->set_trace(std::move(trace));
  return transport;
}

}  // namespace tileweave::internal
