#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "bridge/helper_thread.h"
#include "bridge/request.h"
#include "runtime/team/channels.h"
#include "runtime/team/team_state.h"
#include "tileweave/team.h"

namespace tileweave::internal {

// Any number of sends and receives at once, matched by tag, over a team's Channels. Thread-safe.
//
// Messages with one sender and tag arrive in order. One that no receive asks for stays with its
// sender, unless it stands in the way of a later one; then it is set aside in private memory.
class Mailroom : public std::enable_shared_from_this<Mailroom> {
 public:
  static constexpr int kAnyMember = -1;

  explicit Mailroom(const Team& team);

  // `owner` is kept for as long as the memory is in use. An error fails the job.
  std::shared_ptr<bridge::Request> Send(const Channels::Transfer<const void>& transfer,
                                        std::shared_ptr<void> owner);
  std::shared_ptr<bridge::Request> Receive(const Channels::Transfer<void>& transfer,
                                           std::shared_ptr<void> owner);

  void Stop();

 private:
  struct Message;
  class Handle;
  using MessagePtr = std::shared_ptr<Message>;
  using Ended = std::vector<MessagePtr>;

  struct Peer {
    std::deque<MessagePtr> outgoing;
    std::optional<Channels::Sender> sender;  // Of the first of those.
    MessagePtr incoming;
    std::optional<Channels::Receiver> receiver;
  };

  std::shared_ptr<bridge::Request> Post(std::string_view name, MessagePtr message);
  void Advance();
  void AdvanceSends(Peer& peer, Ended& ended);
  void AdvanceReceives(int member, Ended& ended);
  MessagePtr MatchNext(int member);
  void Claim(const MessagePtr& receive);
  void Deliver(Ended& ended);
  void Finish(MessagePtr message, Ended& ended);
  void Help();

  Team team_;
  TeamState& state_;
  std::mutex mutex_;
  std::vector<Peer> peers_;
  std::list<MessagePtr> unmatched_;  // Receives, oldest first.
  std::list<MessagePtr> set_aside_;
  int first_served_ = 0;  // Rotates, so that a receive from any member starves none.
  std::atomic<int> open_ = 0;
  std::atomic<int> waiters_ = 0;
  std::atomic<bool> stopped_ = false;
  HelperThread helper_;
};

}  // namespace tileweave::internal
