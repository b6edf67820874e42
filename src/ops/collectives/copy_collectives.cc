// Collectives that move equal parts without combining them.
#include "ops/arguments.h"
#include "ops/cache_aware_copies.h"
#include "ops/rounds/direct_copy.h"
#include "ops/rounds/stream.h"
#include "ops/schedules/copies.h"
#include "ops/schedules/execute.h"
#include "runtime/access.h"
#include "tileweave/collectives.h"

namespace tileweave {

using internal::Access;
using internal::Call;
using internal::CheckApartOrInPlace;
using internal::CheckBuffer;
using internal::CopyToOutbox;
using internal::CopyToResult;
using internal::CountTerm;
using internal::DirectRead;
using internal::PartOf;
using internal::Parts;
using internal::Piece;
using internal::PieceBytes;
using internal::Round;
using internal::TypeTerm;
using internal::schedules::PartyOf;

namespace {

const std::byte* Bytes(const void* data) { return static_cast<const std::byte*>(data); }
std::byte* Bytes(void* data) { return static_cast<std::byte*>(data); }

void RunRooted(const Team& team, std::string_view name, size_t count, DType dtype, int root,
               internal::FunctionRef<void()> check, internal::FunctionRef<void(Call&)> body) {
  internal::TeamState& state = Access::StateOf(team);
  const auto check_all = [&] {
    state.workspace().CheckMember("root", root);
    check();
  };
  Call::Run(state, name, {CountTerm(count), TypeTerm(dtype), {"root", root}}, check_all, body);
}

// Parts may land before all ranks agree, and one that then tries again still needs its input.
void ScheduleAllToAll(Call& call, const std::byte* in, std::byte* out, size_t bytes) {
  const size_t kept = in == out ? bytes * call.size() : 0;
  const internal::Buffer copy(kept);
  std::copy_n(in, kept, copy.data());
  try {
    Execute(call, PlanAllToAll(PartyOf(call), bytes), in == out ? copy.data() : in, out);
  } catch (const Error&) {
    std::copy_n(copy.data(), kept, out);
    throw;
  }
}

}  // namespace

void Team::Barrier() const {
  Call::Run(
      *state_, "barrier", {}, [] {},
      [](Call& call) {
        call.team().workspace().Quiet();
        call.spans_hosts() ? Execute(call, PlanBarrier(PartyOf(call)), nullptr, nullptr)
                           : call.Synchronize();
      });
}

void AllGather(const Team& team, const void* in, void* out, size_t count, DType dtype) {
  const auto check = [&] {
    CheckApartOrInPlace(CheckBuffer("in", in, count, dtype),
                        CheckBuffer("out", out, count, dtype, team.size()), team.rank());
  };
  Call::Run(Access::StateOf(team), "all_gather", {CountTerm(count), TypeTerm(dtype)}, check,
            [&](Call& call) {
              const size_t bytes = count * SizeOf(dtype);
              call.spans_hosts() ? Execute(call, PlanAllGather(PartyOf(call), bytes), in, out)
                                 : StreamAllGather(call, Bytes(in), Bytes(out), bytes);
            });
}

void Gather(const Team& team, const void* in, void* out, size_t count, DType dtype, int root) {
  const size_t bytes = count * SizeOf(dtype);
  const bool is_root = team.rank() == root;
  const auto check = [&] {
    const internal::Memory part = CheckBuffer("in", in, count, dtype);
    if (is_root)
      CheckApartOrInPlace(part, CheckBuffer("out", out, count, dtype, team.size()), root);
  };
  RunRooted(team, "gather", count, dtype, root, check, [&](Call& call) {
    if (call.spans_hosts()) return Execute(call, PlanGather(PartyOf(call), bytes, root), in, out);
    if (TryDirectGather(call, Bytes(in), 0, is_root ? Bytes(out) : nullptr, bytes)) return;
    const auto outgoing = [&](int member) { return PartOf(0, member == root ? bytes : 0); };
    const auto incoming = [&](int member) { return PartOf(member, is_root ? bytes : 0); };
    Parts{Bytes(in), Bytes(out), outgoing, incoming, bytes, bytes * call.size()}.RunStream(
        call, PieceBytes(call.message_capacity()));
  });
}

void Scatter(const Team& team, const void* in, void* out, size_t count, DType dtype, int root) {
  const size_t bytes = count * SizeOf(dtype);
  const bool is_root = team.rank() == root;
  const auto check = [&] {
    const internal::Memory part = CheckBuffer("out", out, count, dtype);
    if (is_root) CheckApartOrInPlace(CheckBuffer("in", in, count, dtype, team.size()), part, root);
  };
  RunRooted(team, "scatter", count, dtype, root, check, [&](Call& call) {
    if (call.spans_hosts()) return Execute(call, PlanScatter(PartyOf(call), bytes, root), in, out);
    const auto reads = [&](DirectRead read) { read(root, call.rank() * bytes, Bytes(out), bytes); };
    if (ShouldCopyDirectly(call, bytes) && TryDirectCopy(call, Bytes(in), bytes, reads)) return;
    const auto outgoing = [&](int member) { return PartOf(member, is_root ? bytes : 0); };
    const auto incoming = [&](int member) { return PartOf(0, member == root ? bytes : 0); };
    Parts{Bytes(in), Bytes(out), outgoing, incoming, bytes, bytes}.RunStream(
        call, PieceBytes(call.part_capacity(), call.size() - 1));
  });
}

void Broadcast(const Team& team, void* data, size_t count, DType dtype, int root) {
  const size_t bytes = count * SizeOf(dtype);
  const bool is_root = team.rank() == root;
  const auto check = [&] { CheckBuffer("data", data, count, dtype); };
  RunRooted(team, "broadcast", count, dtype, root, check, [&](Call& call) {
    if (call.spans_hosts())
      return Execute(call, PlanBroadcast(PartyOf(call), bytes, root), data, data);
    const auto send = [&](Round round, Piece piece) {
      if (!is_root) return;
      CopyToOutbox(call.Outbox(round), Bytes(data) + piece.offset, piece.bytes);
      call.Share(round, piece.bytes);
    };
    const auto receive = [&](Round round, Piece piece) {
      if (is_root) return;
      CopyToResult(Bytes(data) + piece.offset, call.Receive(round, root).data(), piece.bytes,
                   bytes);
    };
    RunStream(call, bytes, PieceBytes(call.message_capacity()), send, receive);
  });
}

void AllToAll(const Team& team, const void* in, void* out, size_t count, DType dtype) {
  const size_t bytes = count * SizeOf(dtype);
  const auto check = [&] {
    CheckApartOrInPlace(CheckBuffer("in", in, count, dtype, team.size()),
                        CheckBuffer("out", out, count, dtype, team.size()), 0);
  };
  const auto body = [&](Call& call) {
    if (call.spans_hosts()) return ScheduleAllToAll(call, Bytes(in), Bytes(out), bytes);
    if (TryDirectGather(call, Bytes(in), call.rank() * bytes, Bytes(out), bytes,
                        /*willing=*/in != out))
      return;
    const auto part = [&](int member) { return PartOf(member, bytes); };
    Parts{Bytes(in), Bytes(out), part, part, bytes, bytes * call.size()}.RunStream(
        call, PieceBytes(call.part_capacity(), call.size() - 1));
  };
  Call::Run(Access::StateOf(team), "all_to_all", {CountTerm(count), TypeTerm(dtype)}, check, body);
}

}  // namespace tileweave
