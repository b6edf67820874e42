// All-reduce, reduce and reduce-scatter.
#include <algorithm>
#include <array>
#include <optional>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "compute/convert.h"
#include "compute/reduce.h"
#include "ops/arguments.h"
#include "ops/host_sums.h"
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

// Brings each member the others' contributions to its part, and combines them.
class Contributions {
 public:
  // `bytes` is the size of a member's whole input.
  Contributions(Call& call, const Reduction& reduction, size_t bytes)
      : call_(call),
        reduction_(reduction),
        // An exact average of integers needs sums that are wider than any type.
        combined_(ShouldCombineOnHosts(call, bytes) &&
                  (reduction.op != ReduceOp::kAverage || reduction.dtype < DType::kInt8)),
        // A host's sum must not be rounded.
        wire_(combined_ && IsMatmulType(reduction.dtype) ? DType::kFp32 : reduction.dtype) {
    if (combined_) call.Synchronize();
  }

  // The most bytes of the input that a round can bring to each member.
  size_t PartBytes(int parts) const {
    return RoundDown(PieceBytes(call_, call_.part_capacity(), parts) / Growth(), kCacheLine);
  }

  // `part` says which bytes of the input are for a member. None is longer than `most`.
  void Send(Round round, size_t most, FunctionRef<Piece(int)> part) {
    const auto in_outbox = [&](int member) {
      return Piece{member * RoundUp(most * Growth(), kCacheLine), part(member).bytes * Growth()};
    };
    for (int step = combined_ ? 0 : 1; step < call_.size(); ++step) {
      const int member = (call_.rank() + step) % call_.size();
      const Piece to = in_outbox(member);
      const std::byte* from = reduction_.in + part(member).offset;
      if (Growth() == 1) {
        CopyToOutbox(call_.Outbox(round) + to.offset, from, to.bytes);
      } else {
        const auto count = static_cast<int64_t>(to.bytes / sizeof(float));
        Convert(ConstMatrixView::RowMajor(from, reduction_.dtype, 1, count),
                MatrixView::RowMajor(call_.Outbox(round) + to.offset, wire_, 1, count));
      }
      if (!combined_) call_.Send(round, member, to.offset, to.bytes);
    }
    const ReduceOp op = reduction_.op == ReduceOp::kAverage ? ReduceOp::kSum : reduction_.op;
    combined_ ? SendCombined(call_, round, in_outbox, wire_, op) : call_.SendRest(round);
  }

  // `own` is this rank's contribution, in the input.
  void Combine(Round round, Piece own, std::byte* out) {
    std::array<const void*, kMaxRanks> room;
    const std::span inputs = ReceiveContributions(
        call_, round, combined_, combined_ ? nullptr : reduction_.in + own.offset, room);
    const auto count = static_cast<int64_t>(own.bytes / SizeOf(reduction_.dtype));
    CombineContributions(call_, inputs, wire_, out, reduction_.dtype, count, reduction_.op);
  }

 private:
  size_t Growth() const { return SizeOf(wire_) / SizeOf(reduction_.dtype); }

  Call& call_;
  const Reduction& reduction_;
  bool combined_;
  DType wire_;
};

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
    Contributions(call, reduction, 0).Combine(round, piece, reduction.out + piece.offset);
  };
  Stream(call, reduction.bytes, PieceBytes(call, call.message_capacity()), send, receive);
}

// Each rank reduces one slice of every piece, and passes it on. The next piece's inputs follow at
// once, so that a link is never idle.
void ReduceBySlices(Call& call, const Reduction& reduction) {
  Contributions contributions(call, reduction, reduction.bytes);
  const size_t piece_bytes = contributions.PartBytes(1) * call.size();
  const auto slice = [&](size_t begin, int member) {
    const size_t end = std::min(begin + piece_bytes, reduction.bytes);
    const size_t stride = RoundUp(CeilDiv(end - begin, call.size()), kCacheLine);
    const size_t offset = std::min(begin + member * stride, end);
    return Piece{offset, std::min(stride, end - offset)};
  };
  const auto send = [&](size_t begin) {
    const Round round = call.Open();
    contributions.Send(round, slice(begin, 0).bytes,
                       [&](int member) { return slice(begin, member); });
    return round;
  };
  Round inputs = send(0);
  for (size_t begin = 0; begin < reduction.bytes; begin += piece_bytes) {
    const Round results = call.Open();
    const Piece own = slice(begin, call.rank());
    contributions.Combine(inputs, own, call.Outbox(results));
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
    internal::Contributions contributions(call, reduction, reduction.bytes * call.size());
    const auto part = [&](internal::Piece piece, int member) {
      return internal::Piece{member * reduction.bytes + piece.offset, piece.bytes};
    };
    const auto send = [&](internal::Round round, internal::Piece piece) {
      contributions.Send(round, piece.bytes, [&](int member) { return part(piece, member); });
    };
    const auto receive = [&](internal::Round round, internal::Piece piece) {
      contributions.Combine(round, part(piece, call.rank()), reduction.out + piece.offset);
    };
    Stream(call, reduction.bytes, contributions.PartBytes(call.size() - 1), send, receive);
  };
  internal::Call::Run(internal::Access::StateOf(team), "reduce_scatter",
                      {CountTerm(count), TypeTerm(dtype), OpTerm(op)}, check, body);
}

}  // namespace tileweave
