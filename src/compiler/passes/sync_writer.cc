#include "compiler/passes/sync_writer.h"

namespace tileweave::pto {
namespace {

constexpr size_t kMaxExplainedHazards = 4;

std::string Doing(const Access& access, bool past) {
  const char* verb = access.writes ? (past ? "wrote" : "writes") : (past ? "read" : "reads");
  return fmt::format("{} at line {} {} {}", access.op->getName().getStringRef(), LineOf(access.op),
                     verb, access.handle ? Mention(access.handle) : "memory");
}

// The position in the text, without the name of a result.
Location PlainLocation(Operation* op) {
  const auto named = dyn_cast<mlir::NameLoc>(op->getLoc());
  return named ? named.getChildLoc() : op->getLoc();
}

}  // namespace

OpBuilder SyncWriter::BuilderAt(Block* block, Block::iterator position) const {
  OpBuilder builder(block, position);
  Operation* owner = block->getParentOp();
  if (core_ == Core::kAny || CoreOf(owner) == core_) return builder;
  Operation* section = core_ == Core::kCube
                           ? builder.create<CubeSectionOp>(owner->getLoc()).getOperation()
                           : builder.create<VectorSectionOp>(owner->getLoc());
  builder.createBlock(&section->getRegion(0));
  return builder;
}

void SyncWriter::Explain(Operation* op, StringRef what, StringRef reason) const {
  if (remarks_ == nullptr) return;
  op->setAttr(kReasonAttr, mlir::StringAttr::get(op->getContext(), reason));
  remarks_->emplace(LineOf(op), std::pair(op->getLoc(), fmt::format("{}: {}", what, reason)));
}

std::string SyncWriter::Reason(const Edge& edge) const {
  if (remarks_ == nullptr) return "";
  SmallVector<std::string> reasons;
  for (const auto& [earlier, later] : ArrayRef(edge.hazards).take_front(kMaxExplainedHazards)) {
    const Place &a = places_[earlier.place], &b = places_[later.place];
    const int64_t begin = std::max(a.bytes.begin, b.bytes.begin),
                  end = std::min(a.bytes.End(), b.bytes.End());
    const bool bounded = begin < end && end <= Capacity(Space::kMat, Arch::kA5);
    reasons.push_back(fmt::format("{} after {} in {}{}: {}, and {}",
                                  later.writes ? "write" : "read",
                                  earlier.writes ? "write" : "read",
                                  a.space == Space::kUnspecified ? "scaling" : Name(a.space),
                                  bounded ? fmt::format(" bytes {} to {}", begin, end - 1) : "",
                                  Doing(later, false), Doing(earlier, true)));
  }
  if (edge.hazards.size() > kMaxExplainedHazards)
    reasons.push_back(fmt::format("and {} more", edge.hazards.size() - kMaxExplainedHazards));
  const std::string when = edge.distance == 0 ? ""
                           : edge.distance == 1
                               ? ", an iteration earlier"
                               : fmt::format(", {} iterations earlier", edge.distance);
  return llvm::join(reasons, "; ") + when;
}

Operation* SyncWriter::Flag(OpBuilder& builder, const Edge& edge, bool sets, int id) const {
  MLIRContext* context = builder.getContext();
  const Location at = PlainLocation(sets ? edge.hazards[0].earlier.op : edge.hazards[0].later.op);
  const ChoiceAttr from = PipeAttr(context, edge.from), to = PipeAttr(context, edge.to);
  const ChoiceAttr event = ChoiceAttr::find(context, "event", fmt::format("EVENT_ID{}", id));
  return sets ? builder.create<SetFlagOp>(at, from, to, event)
              : builder.create<WaitFlagOp>(at, from, to, event);
}

Operation* SyncWriter::RotatingFlag(OpBuilder& builder, const Edge& edge, bool sets,
                                    Value id) const {
  const Location at = PlainLocation(sets ? edge.hazards[0].earlier.op : edge.hazards[0].later.op);
  const ChoiceAttr from = PipeAttr(builder.getContext(), edge.from),
                   to = PipeAttr(builder.getContext(), edge.to);
  return sets ? builder.create<SetFlagDynOp>(at, from, to, id)
              : builder.create<WaitFlagDynOp>(at, from, to, id);
}

Value SyncWriter::IdOfIteration(Block* body, const Edge& edge) const {
  auto loop = cast<scf::ForOp>(body->getParentOp());
  auto builder = OpBuilder::atBlockBegin(body);
  const Location at = PlainLocation(loop);
  const auto named = [&](StringRef name) {
    return mlir::NameLoc::get(builder.getStringAttr(name), at);
  };
  const auto index = [&](int64_t value) -> Value {
    return builder.create<arith::ConstantIndexOp>(at, value);
  };
  Value trip =
      builder.createOrFold<arith::SubIOp>(at, loop.getInductionVar(), loop.getLowerBound());
  trip = builder.createOrFold<arith::DivSIOp>(named("trip"), trip, loop.getStep());
  if (!trip.getType().isIndex())
    trip = builder.create<arith::IndexCastOp>(at, builder.getIndexType(), trip);
  const Value turn = builder.create<arith::RemSIOp>(named("turn"), trip, index(edge.distance));
  if (edge.ids.back() - edge.ids[0] == edge.distance - 1)
    return builder.createOrFold<arith::AddIOp>(named("event"), turn, index(edge.ids[0]));
  Value id = index(edge.ids[0]);
  for (int i = 1; i < edge.distance; ++i) {
    const Value is_turn =
        builder.create<arith::CmpIOp>(at, arith::CmpIPredicate::eq, turn, index(i));
    id = builder.create<arith::SelectOp>(named("event"), is_turn, index(edge.ids[i]), id);
  }
  return id;
}

void SyncWriter::Write(Block* block, ArrayRef<Statement> statements, ArrayRef<Edge> edges) const {
  Operation* loop = block->getParentOp();
  // Between two statements, the sets stand before the waits.
  for (const Edge& edge : edges) {
    Operation* next = edge.wait_before <= std::ssize(statements)
                          ? statements[edge.wait_before - 1].first
                          : block->getTerminator();
    if (edge.from == edge.to) {
      Barrier(next, edge.to, Reason(edge));
      continue;
    }
    const Value id = edge.distance > 1 ? IdOfIteration(block, edge) : Value();
    for (const bool sets : {true, false}) {
      OpBuilder builder =
          BuilderAt(block, sets ? std::next(statements[edge.set_after - 1].last->getIterator())
                                : next->getIterator());
      Operation* op =
          id ? RotatingFlag(builder, edge, sets, id) : Flag(builder, edge, sets, edge.ids[0]);
      if (!sets && remarks_ != nullptr)
        Explain(op,
                fmt::format("flag from {} to {} with id {}", Name(edge.from), Name(edge.to),
                            fmt::join(edge.ids, " or ")),
                Reason(edge));
      if (edge.distance == 0) continue;
      builder =
          BuilderAt(loop->getBlock(), sets ? loop->getIterator() : std::next(loop->getIterator()));
      for (const int each : edge.ids) Flag(builder, edge, sets, each);
    }
  }
}

void SyncWriter::Barrier(Operation* next, Pipe pipe, StringRef reason) const {
  OpBuilder builder = BuilderAt(next->getBlock(), next->getIterator());
  Explain(builder.create<BarrierOp>(PlainLocation(next), PipeAttr(next->getContext(), pipe)),
          fmt::format("barrier on {}", Name(pipe)), reason);
}

void SyncWriter::Fence(Operation* next, StringRef reason) const {
  OpBuilder builder = BuilderAt(next->getBlock(), next->getIterator());
  Explain(builder.create<FenceOp>(PlainLocation(next),
                                  ChoiceAttr::find(next->getContext(), "fence_scope", "gm")),
          "fence", reason);
}

void SyncWriter::FlagPair(Operation* next, Pipe from, Pipe to, StringRef reason) const {
  OpBuilder builder = BuilderAt(next->getBlock(), next->getIterator());
  const Access here = {.place = 0, .first = to, .last = from, .writes = false, .op = next};
  const Edge edge = {from, to, 0, 0, 0, {0}, {{here, here}}};
  Flag(builder, edge, true, 0);
  Explain(Flag(builder, edge, false, 0),
          fmt::format("flag from {} to {} with id 0", Name(from), Name(to)), reason);
}

}  // namespace tileweave::pto
