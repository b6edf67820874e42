// All-reduce, reduce and reduce-scatter.
#include <algorithm>
#include <array>
#include <optional>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "compute/reduce.h"
#include "ops/arguments.h"
#include "ops/cache_aware_copies.h"
#include "ops/rounds/reduction_plan.h"
#include "ops/rounds/stream.h"
#include "ops/schedules/execute.h"
#include "ops/schedules/sums.h"
#include "runtime/access.h"
#include "runtime/start/settings.h"
#include "tileweave/collectives.h"

namespace tileweave {
namespace internal {
namespace {

struct Reduction {
  const std::byte* in;
  std::byte* out;
  size_t bytes;
  DType dtype;
  ReduceOp op;
  std::optional<int> root;  // Nothing: every rank gets the result.

  bool Wants(int member) const { return !root || *root == member; }
};

Term OpTerm(ReduceOp op) { return {"op", static_cast<int64_t>(op), Name(op)}; }

void CheckOp(ReduceOp op, DType dtype) {
  Require(op <= ReduceOp::kXor, "op is {}, which is no ReduceOp", static_cast<int>(op));
  Require(op < ReduceOp::kAnd || dtype >= DType::kInt8,
          "op is a bitwise {} and dtype is {}; it needs integers", Name(op), Name(dtype));
}

// An exact average of integers needs sums that are wider than any type, so it takes rounds, in
// which one rank sees all the inputs.
bool TrySchedule(Call& call, const Reduction& reduction, schedules::Sum::Goal goal, size_t bytes) {
  const DType dtype = reduction.dtype;
  if (call.hosts().count() == 1 || (reduction.op == ReduceOp::kAverage && dtype >= DType::kInt8))
    return false;
  const schedules::Sum sum = {
      .goal = goal,
      .count = static_cast<int64_t>(bytes / SizeOf(dtype)),
      .in = dtype,
      .of_host = IsMatmulType(dtype) ? DType::kFp32 : dtype,
      .out = dtype,
      .root = reduction.root.value_or(0),
      .in_place = reduction.out >= reduction.in && reduction.out < reduction.in + bytes};
  Execute(call, Plan(schedules::PartyOf(call), sum), reduction.in, reduction.out, reduction.op);
  return true;
}

// `part` says which bytes of the input are for a member. None is longer than `most`.
void SendContributions(Call& call, Round round, const Reduction& reduction, size_t most,
                       FunctionRef<Piece(int)> part) {
  for (int step = 1; step < call.size(); ++step) {
    const int member = (call.rank() + step) % call.size();
    const size_t offset = member * RoundUp(most, kCacheLine);
    const Piece from = part(member);
    CopyToOutbox(call.Outbox(round) + offset, reduction.in + from.offset, from.bytes);
    call.Send(round, member, offset, from.bytes);
  }
  call.SendRest(round);
}

// `own` is this rank's contribution, in the input.
void Combine(Call& call, Round round, const Reduction& reduction, Piece own, std::byte* out) {
  std::array<const void*, kMaxRanks> inputs;
  for (int member = 0; member < call.size(); ++member) {
    inputs[member] =
        member == call.rank() ? reduction.in + own.offset : call.Receive(round, member).data();
  }
  Reduce(std::span(inputs).first(call.size()), out,
         static_cast<int64_t>(own.bytes / SizeOf(reduction.dtype)), reduction.dtype, reduction.op);
}

void Deliver(Call& call, Round round, const Reduction& reduction, size_t bytes) {
  reduction.root ? call.Send(round, *reduction.root, 0, bytes) : call.Share(round, bytes);
}

// Whoever wants the result reads all the inputs.
void ReduceDirectly(Call& call, const Reduction& reduction) {
  const auto send = [&](Round round, Piece piece) {
    if (reduction.root == call.rank()) return;
    CopyToOutbox(call.Outbox(round), reduction.in + piece.offset, piece.bytes);
    Deliver(call, round, reduction, piece.bytes);
  };
  const auto receive = [&](Round round, Piece piece) {
    if (!reduction.Wants(call.rank())) return;
    Combine(call, round, reduction, piece, reduction.out + piece.offset);
  };
  RunStream(call, reduction.bytes, PieceBytes(call.message_capacity()), send, receive);
}

// Each rank reduces one slice of every piece, and passes it on. The next piece's inputs follow at
// once.
void ReduceBySlices(Call& call, const Reduction& reduction) {
  const size_t piece_bytes = PieceBytes(call.part_capacity()) * call.size();
  const auto slice = [&](size_t begin, int member) {
    const size_t end = std::min(begin + piece_bytes, reduction.bytes);
    const size_t stride = RoundUp(CeilDiv(end - begin, call.size()), kCacheLine);
    const size_t offset = std::min(begin + member * stride, end);
    return Piece{offset, std::min(stride, end - offset)};
  };
  const auto send = [&](size_t begin) {
    const Round round = call.Open();
    SendContributions(call, round, reduction, slice(begin, 0).bytes,
                      [&](int member) { return slice(begin, member); });
    return round;
  };
  Round inputs = send(0);
  for (size_t begin = 0; begin < reduction.bytes; begin += piece_bytes) {
    const Round results = call.Open();
    const Piece own = slice(begin, call.rank());
    Combine(call, inputs, reduction, own, call.Outbox(results));
    call.Close(inputs);
    Deliver(call, results, reduction, own.bytes);
    call.SendRest(results);
    if (begin + piece_bytes < reduction.bytes) inputs = send(begin + piece_bytes);
    for (int step = 0; reduction.Wants(call.rank()) && step < call.size(); ++step) {
      const int member = (call.rank() + step) % call.size();
      const Piece part = slice(begin, member);
      CopyToResult(reduction.out + part.offset, call.Receive(results, member).data(), part.bytes,
                   reduction.bytes);
    }
    call.Close(results);
  }
}

void RunReduction(const Team& team, std::string_view name, std::initializer_list<Term> terms,
                  size_t count, const Reduction& reduction) {
  TeamState& state = Access::StateOf(team);
  const auto check = [&] {
    CheckOp(reduction.op, reduction.dtype);
    if (reduction.root) state.workspace().CheckMember("root", *reduction.root);
    const Memory in = CheckBuffer("in", reduction.in, count, reduction.dtype);
    if (!reduction.Wants(state.rank())) return;
    CheckApartOrInPlace(in, CheckBuffer("out", reduction.out, count, reduction.dtype), 0);
  };
  Call::Run(state, name, terms, check, [&](Call& call) {
    using enum schedules::Sum::Goal;
    if (TrySchedule(call, reduction, reduction.root ? kRoot : kAll, reduction.bytes)) return;
    ShouldReduceBySlices(call.size(), reduction.bytes) ? ReduceBySlices(call, reduction)
                                                       : ReduceDirectly(call, reduction);
  });
}

Reduction Describe(const void* in, void* out, size_t count, DType dtype, ReduceOp op,
                   std::optional<int> root = std::nullopt) {
  return {static_cast<const std::byte*>(in),
          static_cast<std::byte*>(out),
          count * SizeOf(dtype),
          dtype,
          op,
          root};
}

}  // namespace
}  // namespace internal

using internal::CountTerm;
using internal::OpTerm;
using internal::TypeTerm;

void AllReduce(const Team& team, const void* in, void* out, size_t count, DType dtype,
               ReduceOp op) {
  RunReduction(team, "all_reduce", {CountTerm(count), TypeTerm(dtype), OpTerm(op)}, count,
               internal::Describe(in, out, count, dtype, op));
}

void Reduce(const Team& team, const void* in, void* out, size_t count, DType dtype, int root,
            ReduceOp op) {
  RunReduction(team, "reduce", {CountTerm(count), TypeTerm(dtype), OpTerm(op), {"root", root}},
               count, internal::Describe(in, out, count, dtype, op, root));
}

void ReduceScatter(const Team& team, const void* in, void* out, size_t count, DType dtype,
                   ReduceOp op) {
  const internal::Reduction reduction = internal::Describe(in, out, count, dtype, op);
  const auto check = [&] {
    internal::CheckOp(op, dtype);
    CheckApartOrInPlace(internal::CheckBuffer("in", in, count, dtype, team.size()),
                        internal::CheckBuffer("out", out, count, dtype), team.rank());
  };
  const auto body = [&](internal::Call& call) {
    if (TrySchedule(call, reduction, internal::schedules::Sum::Goal::kScattered,
                    reduction.bytes * call.size()))
      return;
    const auto part = [&](internal::Piece piece, int member) {
      return internal::Piece{member * reduction.bytes + piece.offset, piece.bytes};
    };
    const auto send = [&](internal::Round round, internal::Piece piece) {
      SendContributions(call, round, reduction, piece.bytes,
                        [&](int member) { return part(piece, member); });
    };
    const auto receive = [&](internal::Round round, internal::Piece piece) {
      Combine(call, round, reduction, part(piece, call.rank()), reduction.out + piece.offset);
    };
    RunStream(call, reduction.bytes, PieceBytes(call.part_capacity(), call.size() - 1), send,
              receive);
  };
  internal::Call::Run(internal::Access::StateOf(team), "reduce_scatter",
                      {CountTerm(count), TypeTerm(dtype), OpTerm(op)}, check, body);
}

}  // namespace tileweave
