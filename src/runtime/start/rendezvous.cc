#include "runtime/start/rendezvous.h"

#include <poll.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/check.h"
#include "base/hash.h"
#include "base/text.h"
#include "runtime/start/frame_stream.h"
#include "runtime/start/socket.h"

namespace tileweave::internal {
namespace {

constexpr size_t kMaxFrameBytes = 64 * kMiB;

// Connections that have not said who they are. Beyond this, the oldest is dropped.
constexpr size_t kMaxStrangers = 128;

// After a failure, rank 0 goes on listening this long to tell ranks that are still starting. The
// others wait this much past the deadline, to hear from rank 0 who is missing.
constexpr Seconds kGrace{1};

constexpr const char* kTaken = "that rank is taken";

struct Hello {
  uint64_t version;  // Ranks share data structures, so they must run the same release.
  uint64_t job;
  int32_t rank;
  int32_t size;
};

Hello HelloFrom(const Settings& settings, const MeetingPoint& point) {
  return {Hash(TILEWEAVE_VERSION), Hash(point.job_id()), settings.rank, settings.size};
}

std::string EncodeError(const Error& error) {
  return static_cast<char>(error.kind()) + std::string(error.what());
}

Error DecodeError(std::string_view payload) {
  const auto kind = static_cast<ErrorKind>(Decode<uint8_t>(payload));
  // A shortage or a disagreement is the whole job's. Anything else happened to the sender alone.
  const bool shared = kind == ErrorKind::kOutOfMemory || kind == ErrorKind::kMismatch ||
                      kind == ErrorKind::kTimeout;
  return {shared ? kind : ErrorKind::kPeerFailed,
          Printable(payload.substr(std::min<size_t>(1, payload.size())), 1000)};
}

// What the other ranks should say about an error of `rank`.
std::string EncodeOwnError(const Error& error, int rank) {
  if (DecodeError(EncodeError(error)).kind() == error.kind()) return EncodeError(error);
  return EncodeError({error.kind(), fmt::format("rank {} failed: {}", rank, error.what())});
}

// The next data frame of `rank`, if it has arrived. Throws if that rank has failed.
std::optional<std::string> TryReceiveData(FrameStream& stream, int rank) {
  std::optional<Frame> frame = stream.TryReceive(kMaxFrameBytes);
  if (frame && frame->type == FrameType::kError) throw DecodeError(frame->payload);
  if (stream.ended()) Throw(ErrorKind::kPeerFailed, "start-up: rank {} died", rank);
  if (!frame) return std::nullopt;
  return std::move(frame->payload);
}

class Server final : public Bootstrap {
 public:
  Server(const Settings& settings, std::unique_ptr<MeetingPoint> point)
      : Bootstrap(0, settings.size),
        point_(std::move(point)),
        hello_(HelloFrom(settings, *point_)),
        policy_(settings.wait),
        members_(settings.size),
        received_(settings.size) {
    if (size() == 1) return;
    try {
      point_->Open();
    } catch (const Error&) {
      std::string why;  // If the address is another job's, that must not take this one's ranks.
      FrameStream rival(point_->job_id().empty() ? point_->TryConnect(why) : UniqueFd());
      if (rival.socket()) rival.Send(FrameType::kHello, Encode(hello_));
      throw;
    }
  }

  std::string OwnAddress() const override {
    std::string own;
    for (int rank = 1; rank < size() && (own.empty() || IsLoopback(own)); ++rank)
      own = OwnAddressOf(members_[rank].socket());
    return own;
  }

  std::vector<std::string> AllGather(const std::string& mine) override {
    received_[0] = mine;
    for (const Deadline deadline(policy_.timeout);; Poll()) {
      Admit();
      if (doubled_ && point_->job_id().empty()) {
        Throw(ErrorKind::kMismatch,
              "start-up: two processes claim to be rank {} at {}, and without job ids their jobs "
              "cannot be told apart; give each a TILEWEAVE_JOB_ID or an address of its own",
              *doubled_, point_->url());
      }
      CheckPeers();
      const std::vector<int> missing = Missing();
      if (missing.empty()) break;
      CheckInterrupt(policy_, "start-up");
      if (deadline.Expired()) {
        Throw(ErrorKind::kTimeout, "start-up: {} did not arrive at {} within {:g} s",
              FormatRanks(missing), point_->url(), policy_.timeout.count());
      }
    }
    point_->Close();
    strangers_.clear();
    std::vector<std::string> values;
    std::string joined;
    for (std::optional<std::string>& value : received_) {
      values.push_back(std::exchange(value, std::nullopt).value_or(""));
      joined += Encode(values.back().size()) + values.back();
    }
    // A rank that cannot be reached is found dead by the next call, or by the transport.
    for (int rank = 1; rank < size(); ++rank) members_[rank].Send(FrameType::kData, joined);
    return values;
  }

  std::vector<std::optional<std::string>> Collect(const std::string& mine,
                                                  Seconds patience) override {
    received_[0] = mine;
    for (const Deadline deadline(patience); !deadline.Expired(); Poll()) {
      bool awaited = false;
      for (int rank = 1; rank < size(); ++rank) {
        if (!members_[rank].socket()) continue;
        if (auto frame = members_[rank].TryReceive(kMaxFrameBytes))
          received_[rank] = std::move(frame->payload);
        if (received_[rank] || members_[rank].ended()) members_[rank] = {};
        awaited |= static_cast<bool>(members_[rank].socket());
      }
      if (!awaited) break;
    }
    return std::move(received_);
  }

  void CheckPeers() override {
    for (int rank = 1; rank < size(); ++rank) {
      if (!members_[rank].socket()) continue;
      while (auto data = TryReceiveData(members_[rank], rank)) received_[rank] = std::move(data);
    }
  }

  void Abort(const Error& error) override {
    const std::string payload = EncodeOwnError(error, 0);
    std::vector<bool> told(size());
    for (const Deadline deadline(kGrace);; std::this_thread::sleep_for(kCheckInterval)) {
      Admit();
      for (int rank = 1; rank < size(); ++rank) {
        if (told[rank] || !members_[rank].socket()) continue;
        members_[rank].Send(FrameType::kError, payload);
        told[rank] = true;
      }
      const bool all = std::count(told.begin(), told.end(), true) == size() - 1;
      if (all || deadline.Expired() || error.kind() == ErrorKind::kTimeout) return;
    }
  }

 private:
  std::vector<int> Missing() const {
    std::vector<int> missing;
    for (int rank = 0; rank < size(); ++rank) {
      if (!received_[rank]) missing.push_back(rank);
    }
    return missing;
  }

  void Poll() {
    std::vector<pollfd> fds;
    for (const UniqueFd& listener : point_->listeners()) fds.push_back({listener.get(), POLLIN, 0});
    for (const FrameStream& stream : members_) fds.push_back({stream.socket().get(), POLLIN, 0});
    for (const FrameStream& stream : strangers_) fds.push_back({stream.socket().get(), POLLIN, 0});
    poll(fds.data(), fds.size(), kCheckInterval.count());
  }

  // Why the sender of `hello` may not join; empty if it may.
  std::string Objection(const Hello& hello) const {
    if (hello.job != hello_.job) return "it belongs to another job (the job ids differ)";
    if (hello.version != hello_.version) {
      return "it does not run Tileweave " TILEWEAVE_VERSION ", as rank 0 does";
    }
    if (hello.size != size()) {
      return fmt::format("its world size is {} and rank 0's is {}", hello.size, size());
    }
    if (hello.rank < 1 || hello.rank >= size() || members_[hello.rank].socket()) {
      return kTaken;
    }
    return "";
  }

  // Returns whether the stranger has been dealt with.
  bool Greet(FrameStream& stranger) {
    const std::optional<Frame> frame = stranger.TryReceive(sizeof(Hello));
    if (!frame || frame->type != FrameType::kHello) return frame || stranger.ended();
    const auto hello = Decode<Hello>(frame->payload);
    const std::string objection = Objection(hello);
    if (objection == kTaken) doubled_ = hello.rank;
    if (objection.empty()) {
      members_[hello.rank] = std::move(stranger);
      return true;
    }
    const std::string message = fmt::format("start-up: rank {} was turned away at {}: {}",
                                            hello.rank, point_->url(), objection);
    stranger.Send(FrameType::kError, EncodeError({ErrorKind::kMismatch, message}));
    if (!std::exchange(warned_, true)) Warn(message);
    return true;
  }

  void Admit() {
    for (size_t i = 0; i < kMaxStrangers; ++i) {
      UniqueFd socket = point_->TryAccept();
      if (!socket) break;
      strangers_.emplace_back(std::move(socket));
    }
    std::deque<FrameStream> silent;
    for (FrameStream& stranger : strangers_) {
      if (!Greet(stranger)) silent.push_back(std::move(stranger));
    }
    while (silent.size() > kMaxStrangers) silent.pop_front();
    strangers_ = std::move(silent);
  }

  std::unique_ptr<MeetingPoint> point_;
  Hello hello_;
  WaitPolicy policy_;
  std::deque<FrameStream> strangers_;
  std::vector<FrameStream> members_;
  std::vector<std::optional<std::string>> received_;
  std::optional<int> doubled_;  // A rank that has come twice.
  bool warned_ = false;
};

class Client final : public Bootstrap {
 public:
  Client(const Settings& settings, MeetingPoint& point)
      : Bootstrap(settings.rank, settings.size), policy_(settings.wait) {
    const Deadline deadline(policy_.timeout);
    std::string why;
    for (std::chrono::milliseconds pause(1);; pause = std::min(2 * pause, kCheckInterval)) {
      server_ = FrameStream(point.TryConnect(why));
      if (server_.socket()) break;
      CheckInterrupt(policy_, "start-up");
      if (deadline.Expired()) {
        Throw(ErrorKind::kTimeout, "start-up: rank 0 did not answer at {} within {:g} s ({})",
              point.url(), policy_.timeout.count(), why);
      }
      std::this_thread::sleep_for(pause);
    }
    server_.Send(FrameType::kHello, Encode(HelloFrom(settings, point)));
  }

  std::vector<std::string> AllGather(const std::string& mine) override {
    server_.Send(FrameType::kData, mine);  // If this fails, the reason is waiting to be read.
    for (const Deadline deadline(policy_.timeout + kGrace);;) {
      if (const auto joined = TryReceiveData(server_, 0)) return SplitValues(*joined);
      CheckInterrupt(policy_, "start-up");
      if (deadline.Expired()) {
        Throw(ErrorKind::kTimeout, "start-up: rank 0 did not reply within {:g} s",
              policy_.timeout.count());
      }
      PollBriefly(server_.socket(), POLLIN);
    }
  }

  std::vector<std::optional<std::string>> Collect(const std::string& mine,
                                                  Seconds patience) override {
    server_.Send(FrameType::kData, mine, patience);
    return {};
  }

  std::string OwnAddress() const override { return OwnAddressOf(server_.socket()); }

  void CheckPeers() override { TryReceiveData(server_, 0); }

  void Abort(const Error& error) override {
    server_.Send(FrameType::kError, EncodeOwnError(error, rank()));
  }

 private:
  std::vector<std::string> SplitValues(std::string_view joined) const {
    std::vector<std::string> values;
    while (joined.size() >= sizeof(size_t)) {
      const auto bytes = Decode<size_t>(joined);
      values.emplace_back(joined.substr(sizeof(size_t), bytes));
      joined.remove_prefix(sizeof(size_t) + values.back().size());
    }
    if (std::ssize(values) != size()) {
      Throw(ErrorKind::kPeerFailed, "start-up: rank 0 sent a damaged message");
    }
    return values;
  }

  WaitPolicy policy_;
  FrameStream server_;
};

}  // namespace

std::unique_ptr<Bootstrap> OpenRendezvous(const Settings& settings, Directory* directory) {
  std::unique_ptr<MeetingPoint> point =
      directory != nullptr ? PublishedMeetingPoint(*directory)
                           : FixedMeetingPoint(settings.rendezvous, settings.job_id);
  if (settings.rank == 0) return std::make_unique<Server>(settings, std::move(point));
  return std::make_unique<Client>(settings, *point);
}

}  // namespace tileweave::internal
