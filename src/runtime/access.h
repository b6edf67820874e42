#pragma once

#include <memory>

#include "runtime/start/connect.h"
#include "runtime/team/team_state.h"
#include "tileweave/runtime.h"
#include "tileweave/team.h"

namespace tileweave::internal {

// The library's way into its public classes.
struct Access {
  static TeamState& StateOf(const Team& team) { return *team.state_; }
  static Team MakeTeam(std::shared_ptr<TeamState> state) { return Team(std::move(state)); }

  // A runtime over any transport.
  static std::unique_ptr<Runtime> MakeRuntime(Connection connection, const WaitPolicy& policy);
};

// Collective. With a directory, the options need no rendezvous.
std::unique_ptr<Runtime> JoinGroup(RuntimeOptions options, Directory* directory);

// Runs an operation that is not collective. An error in it fails the job, because no other rank
// could otherwise know not to wait for it.
template <typename Operation>
auto RunOneSided(Job& job, std::string_view name, const Operation& operation) {
  job.Check([&] { return std::string(name); });
  try {
    return operation();
  } catch (const Error& error) {
    if (!job.usable()) throw;
    const bool unnamed = error.kind() == ErrorKind::kInvalidArgument;
    const Error named =
        unnamed ? Error(error.kind(), fmt::format("{}: {}", name, error.what())) : error;
    job.Abort(named);
    throw Error(named);
  }
}

}  // namespace tileweave::internal
