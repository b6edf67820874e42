#include <optional>

#include "ops/arguments.h"
#include "runtime/access.h"
#include "tileweave/collectives.h"

namespace tileweave {
namespace {

using Outgoing = internal::Channels::Transfer<const void>;
using Incoming = internal::Channels::Transfer<void>;

void RunTransfers(const Team& team, std::string_view name, const std::optional<Outgoing>& send,
                  const std::optional<Incoming>& receive) {
  internal::TeamState& state = internal::Access::StateOf(team);
  RunOneSided(state.job(), name, [&] {
    internal::Memory in;
    internal::Memory out;
    if (send) {
      state.workspace().CheckMember("to", send->member);
      in = internal::CheckBuffer("in", send->data, send->count, send->dtype);
    }
    if (receive) {
      state.workspace().CheckMember("from", receive->member);
      out = internal::CheckBuffer("out", receive->data, receive->count, receive->dtype);
    }
    CheckApart(in, out);
    internal::Require(
        (send && send->member == state.rank()) == (receive && receive->member == state.rank()),
        "rank {} names itself; that needs SendReceive with both `to` and `from` set to it",
        state.rank());
    state.channels().Run(send, receive);
  });
}

}  // namespace

void Send(const Team& team, const void* in, size_t count, DType dtype, int to) {
  RunTransfers(team, "send", Outgoing{to, in, count, dtype}, std::nullopt);
}

void Receive(const Team& team, void* out, size_t count, DType dtype, int from) {
  RunTransfers(team, "receive", std::nullopt, Incoming{from, out, count, dtype});
}

void SendReceive(const Team& team, const void* in, size_t in_count, int to, void* out,
                 size_t out_count, int from, DType dtype) {
  RunTransfers(team, "send_receive", Outgoing{to, in, in_count, dtype},
               Incoming{from, out, out_count, dtype});
}

}  // namespace tileweave
