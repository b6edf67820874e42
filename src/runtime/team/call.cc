#include "runtime/team/call.h"

#include <algorithm>
#include <cassert>
#include <vector>

#include "base/bytes.h"
#include "base/check.h"
#include "base/hash.h"
#include "base/text.h"
#include "runtime/team/exclusive_use.h"

namespace tileweave::internal {
namespace {

// A member that refuses the call leaves this bit of its tag clear. Its message is the reason.
constexpr uint64_t kAccepts = 1;

// Set in every other call. A rank that is still in a schedule may get a round of the next.
constexpr uint64_t kOddCall = 2;

// Above those is a hash of the terms, and above that the label of the calling thread.
constexpr int kHashBits = 64 - Callers::kLabelBits;
constexpr uint64_t kHashMask = (uint64_t{1} << kHashBits) - 1;

std::string_view AsText(const Exchange::Message& message) {
  return {reinterpret_cast<const char*>(message.data.data()), message.data.size()};
}

}  // namespace

Call::Call(TeamState& team, std::string_view name, std::initializer_list<Term> terms)
    : team_(team), exchange_(team.exchange()), name_(name), terms_(terms), tag_(Hash(name)) {
  for (const Term& term : terms) tag_ = Mix(tag_ + static_cast<uint64_t>(term.value));
}

void Call::Run(TeamState& team, std::string_view name, std::initializer_list<Term> terms,
               FunctionRef<void()> check, FunctionRef<void(Call&)> body) {
  Call call(team, name, terms);
  call.number_ = team.next_call();
  team.job().CheckQuickly([&] { return call.Activity(); });
  const TraceScope span(team.job().trace(), Span::Kind::kCall, name);
  try {
    const ExclusiveUse use(team.calling(), "another thread is in a collective call of this team");
    call.Execute(check, body);
  } catch (...) {
    call.ReportException();
    throw;
  }
}

void Call::ReportException() const {
  try {
    throw;
  } catch (const Error& error) {
    survivable_ ? team_.job().NoteError(error) : team_.job().Abort(error);
  } catch (const std::exception& other) {  // Out of memory, or thrown by the user's executor.
    team_.job().Abort({ErrorKind::kSystem, fmt::format("{}: {}", Activity(), other.what())});
  }
}

void Call::Execute(FunctionRef<void()> check, FunctionRef<void(Call&)> body) {
  number_ = team_.CountCall();
  const TeamState::Context& context = team_.context();
  const uint64_t hash = tag_ + (context.terms != nullptr ? context.terms->hash : 0);
  tag_ = (hash << 2 & kHashMask) | (number_ % 2 * kOddCall) | kAccepts;
  if (const CallerPtr caller = context.caller ? *context.caller : team_.callers().Current())
    tag_ |= uint64_t{Callers::BeginCall(*caller, number_)} << kHashBits;
  if (exchange_.oldest_open() != exchange_.next_round()) {  // This rank refused the last call.
    AwaitAll(exchange_.oldest_open());
    exchange_.CloseOldest();
    team_.step_carrier().Cancel(number_ - 1);
  }
  first_ = exchange_.next_round();
  try {
    check();
  } catch (const Error& error) {
    ShareText(tag_ & kOddCall, fmt::format("{}: {}", name_, error.what()));
    team_.workspace().Flush();
    survivable_ = true;
    Throw(error.kind(), "{}: {}", name_, error.what());
  }
  body(*this);
  team_.workspace().Flush();
  if (!team_.job().usable()) CheckPeers();  // Another thread may have tried to call meanwhile.
  assert(verified_ && exchange_.oldest_open() == exchange_.next_round());
}

std::string Call::Activity() const {
  return fmt::format("{} #{}{}", name_, number_, team_.label());
}

std::string Call::Describe() const {
  std::string terms;
  for (const Term& term : terms_) {
    if (term.name.empty()) continue;
    terms += fmt::format("{}{}={}", terms.empty() ? "" : ", ", term.name,
                         term.text.empty() ? std::to_string(term.value) : std::string(term.text));
  }
  if (const OuterTerms* outer = team_.context().terms)
    terms += (terms.empty() ? "" : ", ") + outer->describe();
  return fmt::format("{}({})", name_, terms);
}

void Call::AwaitAll(Round round) const {
  exchange_.AwaitAll(round, [&] { return Activity(); });
}

Round Call::ShareText(uint64_t tag, std::string_view text) {
  const Round round = exchange_.Open();
  const size_t bytes = std::min(text.size(), Exchange::kInlineBytes);
  CopyBytes(Outbox(round), text.data(), bytes);
  for (int member = 0; member < size(); ++member) exchange_.Send(round, member, tag, 0, bytes);
  return round;
}

void Call::Verify() {
  exchange_.SendRest(first_, tag_);
  AwaitAll(first_);
  uint64_t differences = 0;
  for (int member = 0; member < size(); ++member)
    differences |= exchange_.Read(first_, member).tag ^ tag_;
  const bool refused = (differences & kAccepts) != 0;
  if (differences >> kHashBits != 0 && !refused) CompareCallers();
  if ((differences & kHashMask) != 0) Disagree();
  verified_ = true;
}

Label Call::label() const { return {tag_ & kHashMask, tag_ >> kHashBits}; }

bool Call::Challenges(int member) const {
  return member != rank() && exchange_.HasArrived(first_, member) &&
         ((exchange_.Read(first_, member).tag ^ tag_) & kOddCall) == 0;
}

bool Call::IsChallenged() const {
  int member = 0;
  while (member < size() && !Challenges(member)) ++member;
  return member < size();
}

void Call::CompareOnHost() {
  const std::span<const int> neighbours = hosts().Members(hosts().Of(rank()));
  if (verified_ || neighbours.size() == 1) return;
  exchange_.Announce(number_, tag_);
  bool differs = false;
  for (const int member : neighbours) {
    // One that runs no schedule announces nothing.
    team_.job().Wait([&] { return exchange_.Announced(member, number_) || Challenges(member); },
                     [&] { return Pending{Activity(), {team_.WorldRank(member)}, false, ""}; });
    differs |= exchange_.Announced(member, number_) != tag_;
  }
  if (differs) Settle();
}

void Call::CompareCallers() {
  std::vector<uint32_t> labels(size());
  for (int member = 0; member < size(); ++member)
    labels[member] = exchange_.Read(first_, member).tag >> kHashBits;
  if (!team_.callers().AreNew(labels)) return;
  if (const std::optional<int> other = team_.callers().FindCrossing(labels, rank())) {
    Throw(ErrorKind::kMismatch,
          "{}: the ranks disagree: rank {} called from one thread and rank {} from another, so "
          "two threads' calls have crossed; give each thread a team or group of its own, or, if "
          "the two are counterparts, a name that no other thread has",
          Activity(), team_.WorldRank(*other), team_.WorldRank(rank()));
  }
  exchange_.MeetAll([&] { return Activity(); });
}

void Call::Disagree() {
  exchange_.Rewind(first_);
  verified_ = true;
  for (int member = 0; member < size(); ++member) {
    const Exchange::Message message = exchange_.Read(first_, member);
    if ((message.tag & kAccepts) != 0) continue;
    Refuse(
        first_, ErrorKind::kPeerFailed,
        fmt::format("rank {} refused its arguments: {}", team_.WorldRank(member), AsText(message)));
  }
  ShowDisagreement(first_);
}

// Hashes say that there is a difference. One more round says what it is.
void Call::ShowDisagreement(Round round) {
  Close(round);
  round = ShareText(tag_, Describe());
  AwaitAll(round);
  std::vector<std::pair<std::string_view, std::vector<int>>> sides;
  for (int member = 0; member < size(); ++member) {
    const std::string_view text = AsText(exchange_.Read(round, member));
    auto side = std::ranges::find(sides, text, [](const auto& entry) { return entry.first; });
    if (side == sides.end()) side = sides.insert(side, {text, {}});
    side->second.push_back(team_.WorldRank(member));
  }
  std::string shown;
  for (const auto& [text, ranks] : sides) {
    shown += fmt::format("{}{} called {}", shown.empty() ? "" : "; ", FormatRanks(ranks), text);
  }
  Refuse(round, ErrorKind::kMismatch, "the ranks disagree: " + shown);
}

void Call::Refuse(Round round, ErrorKind kind, std::string_view reason) {
  const std::string message = fmt::format("{}: {}", Activity(), reason);
  Close(round);
  team_.step_carrier().Cancel(number_);
  team_.workspace().Flush();
  survivable_ = true;
  throw Error(kind, message);
}

void Call::Send(Round round, int member, size_t offset, size_t bytes) {
  if (!verified_ && round != first_) Verify();
  exchange_.Send(round, member, tag_, offset, bytes);
}

void Call::Share(Round round, size_t bytes) {
  for (int step = 1; step <= size(); ++step) Send(round, (rank() + step) % size(), 0, bytes);
}

void Call::SendRest(Round round) {
  if (!verified_ && round != first_) Verify();
  exchange_.SendRest(round, tag_);
}

std::span<const std::byte> Call::Receive(Round round, int member) {
  if (!verified_) Verify();
  exchange_.Await(round, member, [&] { return Activity(); });
  return exchange_.Read(round, member).data;
}

bool Call::HasArrived(Round round) const {
  int member = 0;
  while (member < size() && exchange_.HasArrived(round, member)) ++member;
  return member == size();
}

void Call::Close(Round round) {
  assert(round == exchange_.oldest_open());
  if (!verified_) Verify();
  exchange_.SendRest(round, tag_);
  AwaitAll(round);
  exchange_.CloseOldest();
}

void Call::CheckPeers() {
  team_.job().Check([&] { return Activity(); });
}

}  // namespace tileweave::internal
