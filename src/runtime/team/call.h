#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "runtime/team/exchange.h"
#include "runtime/team/team_state.h"
#include "tileweave/error.h"

namespace tileweave::internal {

// An argument on which all members must agree. It is shown as `text`, or as `value` without one,
// and not at all without a name.
struct Term {
  std::string_view name;
  int64_t value;
  std::string_view text = {};
};

// One collective call: rounds of the team's Exchange, with the ranks' agreement checked.
//
// The first round's messages carry a hash of the name and terms, so agreement costs no extra
// message. No data is read, and no later round is sent, before that of all members has been
// compared. All members therefore see the same disagreement or refusal at the same round: all
// throw, and the team stays usable. Any other error fails the job. So do calls of different threads
// that have crossed (see Callers), since those threads would stay one call apart.
//
// Across hosts a call may run a schedule instead, whose messages carry that hash between a few
// members. One that meets another hash opens the first round after all, and so draws all into it.
class Call {
 public:
  // `check` validates this rank's arguments, and throws Error to refuse the call. `body` runs a
  // schedule or opens at least one round. It closes all that it opens, and all open equally many.
  static void Run(TeamState& team, std::string_view name, std::initializer_list<Term> terms,
                  FunctionRef<void()> check, FunctionRef<void(Call&)> body);

  int rank() const { return team_.rank(); }
  int size() const { return team_.size(); }
  TeamState& team() const { return team_; }
  const Hosts& hosts() const { return team_.workspace().hosts; }
  bool spans_hosts() const { return hosts().count() > 1; }

  // See Exchange.
  size_t message_capacity() const { return exchange_.message_capacity(); }
  size_t part_capacity() const { return exchange_.part_capacity(); }
  Round Open() { return exchange_.Open(); }
  std::byte* Outbox(Round round) const { return exchange_.Outbox(round); }
  void Send(Round round, int member, size_t offset, size_t bytes);

  // Sends the first `bytes` of the outbox to every member, this one included.
  void Share(Round round, size_t bytes);

  // Sends an empty message to each member that has had none in this round.
  void SendRest(Round round);

  // Waits for a member's message. This rank must have sent all of its own in the round.
  std::span<const std::byte> Receive(Round round, int member);

  // Whether all members' messages are there. Does not wait.
  bool HasArrived(Round round) const;

  // Sends what is left, and waits for all messages. Rounds close in the order that they opened.
  void Close(Round round);

  // Opens a round, and shares one small struct in it.
  template <typename T>
  Round ShareValue(const T& value) {
    const Round round = Open();
    std::memcpy(Outbox(round), &value, sizeof(T));
    Share(round, sizeof(T));
    return round;
  }

  template <typename T>
  T ValueFrom(Round round, int member) {
    T value;
    std::memcpy(&value, Receive(round, member).data(), sizeof(T));
    return value;
  }

  // A round that carries no data.
  void Synchronize() { Close(Open()); }

  // Ends the call for a reason that every member has found in the same round, which is the only
  // open one. The team stays usable.
  [[noreturn]] void Refuse(Round round, ErrorKind kind, std::string_view reason);

  // Refuse for members that differ in their terms, which shows those of each.
  [[noreturn]] void ShowDisagreement(Round round);

  // Call between long computations.
  void CheckPeers();

  // In a catch block: fails the job with that cause, unless all members throw it. Run does so too,
  // but only after the stack has unwound.
  void ReportException() const;

  // The rest is for schedules.
  uint64_t number() const { return number_; }
  std::string Activity() const;
  Label label() const;
  bool has_agreed() const { return verified_; }
  void NoteAgreement() { verified_ = true; }

  // Returns once this host's members agree.
  void CompareOnHost();

  // Whether any member has sent its message of this call's first round.
  bool IsChallenged() const;

  // That round. It returns if the members differ only in their threads, and those have not crossed.
  void Settle() { Synchronize(); }

 private:
  Call(TeamState& team, std::string_view name, std::initializer_list<Term> terms);

  bool Challenges(int member) const;
  std::string Describe() const;
  void Execute(FunctionRef<void()> check, FunctionRef<void(Call&)> body);
  void AwaitAll(Round round) const;
  Round ShareText(uint64_t tag, std::string_view text);
  void Verify();
  void CompareCallers();
  [[noreturn]] void Disagree();

  TeamState& team_;
  Exchange& exchange_;
  std::string_view name_;
  std::initializer_list<Term> terms_;
  uint64_t tag_;
  uint64_t number_ = 0;
  Round first_ = 0;
  bool verified_ = false;
  bool survivable_ = false;  // The exception in flight is one that all members throw in step.
};

}  // namespace tileweave::internal
