#include "bridge/mailroom.h"

#include <algorithm>
#include <utility>

#include "base/buffer.h"
#include "base/bytes.h"
#include "ops/arguments.h"
#include "runtime/access.h"

namespace tileweave::internal {

struct Mailroom::Message {
  bool Accepts(int sender, int32_t tag) const {
    return transfer.tag == tag && (transfer.member == sender || transfer.member == kAnyMember);
  }

  std::string Activity() const {
    return fmt::format("{} with tag {}", is_send ? "send" : "receive", transfer.tag);
  }

  Channels::Transfer<void> transfer{};
  bool is_send = false;
  std::shared_ptr<void> owner;
  std::atomic<int> partner = kAnyMember;
  std::atomic<bool> done = false;
  // Only for one that is set aside.
  bool is_aside = false;
  Buffer storage;
  MessagePtr claimant;
};

class Mailroom::Handle final : public bridge::Request {
 public:
  Handle(std::shared_ptr<Mailroom> mailroom, MessagePtr message)
      : mailroom_(std::move(mailroom)), message_(std::move(message)) {}

  bool Poll() override { return Advance() || !mailroom_->team_.usable(); }

  void Wait(bridge::Timeout limit) override {
    if (message_->done) return;
    const ScopedTimeout timeout(limit);
    const std::shared_ptr<void> hand_back(nullptr, [&](void*) {
      if (--mailroom_->waiters_ == 0 && mailroom_->open_ > 0) mailroom_->helper_.Nudge();
    });
    ++mailroom_->waiters_;
    mailroom_->state_.job().Wait([&] { return Advance(); }, [&] { return Lacking(); });
  }

  int source() const override { return message_->partner; }

 private:
  bool Advance() {
    if (!message_->done) mailroom_->Advance();
    return message_->done;
  }

  Pending Lacking() const {
    const TeamState& team = mailroom_->state_;
    const int partner = message_->partner;
    if (partner != kAnyMember) return {message_->Activity(), {team.WorldRank(partner)}, false, ""};
    Pending pending = {message_->Activity(), team.workspace().members, true, ""};
    std::erase(pending.ranks, team.WorldRank(team.rank()));
    return pending;
  }

  std::shared_ptr<Mailroom> mailroom_;
  MessagePtr message_;
};

Mailroom::Mailroom(const Team& team)
    : team_(team), state_(Access::StateOf(team)), peers_(team.size()), helper_([this] {
        if (const auto alive = weak_from_this().lock()) Help();
      }) {}

std::shared_ptr<bridge::Request> Mailroom::Send(const Channels::Transfer<const void>& transfer,
                                                std::shared_ptr<void> owner) {
  auto message = std::make_shared<Message>();
  message->transfer = {transfer.member, const_cast<void*>(transfer.data),
                       transfer.count,  transfer.dtype,
                       transfer.tag,    transfer.subtype};
  message->is_send = true;
  message->owner = std::move(owner);
  return Post("send", std::move(message));
}

std::shared_ptr<bridge::Request> Mailroom::Receive(const Channels::Transfer<void>& transfer,
                                                   std::shared_ptr<void> owner) {
  auto message = std::make_shared<Message>();
  message->transfer = transfer;
  message->owner = std::move(owner);
  return Post("receive", std::move(message));
}

void Mailroom::Stop() {
  stopped_ = true;
  helper_.Stop();
}

std::shared_ptr<bridge::Request> Mailroom::Post(std::string_view name, MessagePtr message) {
  const Channels::Transfer<void>& transfer = message->transfer;
  RunOneSided(state_.job(), name, [&] {
    if (message->is_send || transfer.member != kAnyMember) {
      state_.workspace().CheckMember(message->is_send ? "dst" : "src", transfer.member);
    }
    CheckBuffer("tensor", transfer.data, transfer.count, transfer.dtype);
    message->partner = transfer.member;
    const std::lock_guard lock(mutex_);
    ++open_;
    message->is_send ? peers_[transfer.member].outgoing.push_back(message) : Claim(message);
  });
  Advance();
  if (!message->done) helper_.Nudge();
  return std::make_shared<Handle>(shared_from_this(), std::move(message));
}

void Mailroom::Claim(const MessagePtr& receive) {
  const auto aside = std::ranges::find_if(set_aside_, [&](const MessagePtr& early) {
    return !early->claimant && receive->Accepts(early->transfer.member, early->transfer.tag);
  });
  if (aside == set_aside_.end()) return unmatched_.push_back(receive);
  (*aside)->claimant = receive;
  receive->partner = (*aside)->transfer.member;
}

void Mailroom::Advance() {
  Ended ended;  // Releasing an owner may take other locks, so it happens after this one is free.
  const std::lock_guard lock(mutex_);
  if (!team_.usable()) return;
  try {
    const int size = state_.size();
    for (int step = 0, first = first_served_; step < size; ++step) {
      const int member = (first + step) % size;
      AdvanceSends(peers_[member], ended);
      AdvanceReceives(member, ended);
    }
    Deliver(ended);
  } catch (const Error& error) {
    state_.job().Abort(error);  // Every wait then throws it.
  }
}

void Mailroom::AdvanceSends(Peer& peer, Ended& ended) {
  for (; !peer.outgoing.empty(); peer.outgoing.pop_front()) {
    const auto& [member, data, count, dtype, tag, subtype] = peer.outgoing.front()->transfer;
    Channels::Sender& sender =
        peer.sender
            ? *peer.sender
            : peer.sender.emplace(state_.channels(), Channels::Transfer<const void>{
                                                         member, data, count, dtype, tag, subtype});
    while (sender.CanStep()) sender.Step();
    Transport& transport = state_.job().transport();
    if (!sender.done() ||
        (transport.NeedsDriving() && !transport.IsQuiet(state_.WorldRank(member))))
      return;
    peer.sender.reset();
    Finish(std::move(peer.outgoing.front()), ended);
  }
}

void Mailroom::AdvanceReceives(int member, Ended& ended) {
  Peer& peer = peers_[member];
  while (peer.incoming || (peer.incoming = MatchNext(member))) {
    Channels::Transfer<void> transfer = peer.incoming->transfer;
    transfer.member = member;
    Channels::Receiver& receiver =
        peer.receiver ? *peer.receiver : peer.receiver.emplace(state_.channels(), transfer);
    while (receiver.CanStep()) receiver.Step();
    if (!receiver.done()) return;
    peer.receiver.reset();
    Finish(std::exchange(peer.incoming, nullptr), ended);
  }
}

Mailroom::MessagePtr Mailroom::MatchNext(int member) {
  const bool wanted = std::ranges::any_of(unmatched_, [&](const MessagePtr& receive) {
    return receive->Accepts(member, receive->transfer.tag);
  });
  const std::optional<Channels::Transfer<void>> next =
      wanted ? state_.channels().Peek(member) : std::nullopt;
  if (!next) return nullptr;
  const auto match = std::ranges::find_if(
      unmatched_, [&](const MessagePtr& receive) { return receive->Accepts(member, next->tag); });
  if (match != unmatched_.end()) {
    MessagePtr receive = std::move(*match);
    unmatched_.erase(match);
    receive->partner = member;
    first_served_ = member + 1;
    return receive;
  }
  auto aside = std::make_shared<Message>();
  aside->is_aside = true;
  aside->transfer = *next;
  aside->transfer.data = aside->storage.Reserve<std::byte>(next->count * SizeOf(next->dtype));
  return set_aside_.emplace_back(std::move(aside));
}

void Mailroom::Deliver(Ended& ended) {
  set_aside_.remove_if([&](const MessagePtr& aside) {
    if (!aside->done || !aside->claimant) return false;
    const Channels::Transfer<void>& from = aside->transfer;
    const Channels::Transfer<void>& to = aside->claimant->transfer;
    CheckExpected([&] { return aside->Activity(); },
                  {state_.WorldRank(from.member), nullptr, from.count, from.dtype, 0, from.subtype},
                  {state_.WorldRank(state_.rank()), nullptr, to.count, to.dtype, 0, to.subtype});
    CopyBytes(to.data, from.data, aside->storage.size());
    Finish(std::move(aside->claimant), ended);
    return true;
  });
}

void Mailroom::Finish(MessagePtr message, Ended& ended) {
  if (!message->is_aside) --open_;
  message->done = true;
  ended.push_back(std::move(message));
}

// There is no deadline here: a receive may be posted long before its message is due.
void Mailroom::Help() {
  const auto relieved = [&] {
    if (waiters_ > 0 || stopped_ || !team_.usable()) return true;
    Advance();
    return open_ == 0;
  };
  try {
    while (!relieved()) {
      state_.job().Check([] { return std::string("send or receive"); });
      state_.job().transport().Sleep(relieved, kCheckInterval);
    }
  } catch (const Error& error) {
    state_.job().Abort(error);
  }
}

}  // namespace tileweave::internal
