// All-reduce, reduce and reduce-scatter.
#include <algorithm>
#include <array>
#include <optional>

#include "base/arithmetic.h"
#include "compute/reduce.h"
#include "ops/arguments.h"
#include "ops/outbox_copy.h"
#include "ops/reduction_plan.h"
#include "ops/stream.h"
#include "runtime/access.h"
#include "runtime/settings.h"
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

// out = the round's messages, with `own` in place of this rank's, combined in rank order.
void Combine(Call& call, Round round, const Reduction& reduction, const std::byte* own,
             std::byte* out, size_t bytes) {
  std::array<const void*, kMaxRanks> inputs;
  for (int member = 0; member < call.size(); ++member) {
    inputs[member] = member == call.rank() ? own : call.Receive(round, member).data();
  }
  Reduce(std::span(inputs).first(call.size()), out,
         static_cast<int64_t>(bytes / SizeOf(reduction.dtype)), reduction.dtype, reduction.op);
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
    Combine(call, round, reduction, reduction.in + piece.offset, reduction.out + piece.offset,
            piece.bytes);
  };
  Stream(call, reduction.bytes, PieceBytes(call.message_capacity()), send, receive);
}

// Each rank reduces one slice of every piece, and passes it on.
void ReduceBySlices(Call& call, const Reduction& reduction) {
  const size_t piece_bytes = PieceBytes(call.part_capacity()) * call.size();
  for (size_t begin = 0; begin < reduction.bytes; begin += piece_bytes) {
    const size_t end = std::min(begin + piece_bytes, reduction.bytes);
    const size_t stride = RoundUp(CeilDiv(end - begin, call.size()), kCacheLine);
    const auto slice = [&](int member) {
      const size_t offset = std::min(begin + member * stride, end);
      return Piece{offset, std::min(stride, end - offset)};
    };
    const Round inputs = call.Open();
    for (int step = 1; step < call.size(); ++step) {
      const int member = (call.rank() + step) % call.size();
      const Piece part = slice(member);
      CopyToOutbox(call.Outbox(inputs) + member * stride, reduction.in + part.offset, part.bytes);
      call.Send(inputs, member, member * stride, part.bytes);
    }
    const Round results = call.Open();
    const Piece own = slice(call.rank());
    Combine(call, inputs, reduction, reduction.in + own.offset, call.Outbox(results), own.bytes);
    call.Close(inputs);
    Deliver(call, results, reduction, own.bytes);
    call.SendRest(results);
    for (int step = 0; reduction.Wants(call.rank()) && step < call.size(); ++step) {
      const int member = (call.rank() + step) % call.size();
      const Piece part = slice(member);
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
    const auto send = [&](internal::Round round, internal::Piece piece) {
      SendParts(call, round, reduction.in + piece.offset, reduction.bytes, piece.bytes);
    };
    const auto receive = [&](internal::Round round, internal::Piece piece) {
      Combine(call, round, reduction, reduction.in + call.rank() * reduction.bytes + piece.offset,
              reduction.out + piece.offset, piece.bytes);
    };
    Stream(call, reduction.bytes, internal::PieceBytes(call.part_capacity(), call.size() - 1), send,
           receive);
  };
  internal::Call::Run(internal::Access::StateOf(team), "reduce_scatter",
                      {CountTerm(count), TypeTerm(dtype), OpTerm(op)}, check, body);
}

}  // namespace tileweave
