#include "compiler/passes/library_needs.h"

#include "compiler/ir/constants.h"
#include "compiler/passes/later_reads.h"

namespace tileweave::pto {
namespace {

size_t SlotIndex(const Instruction& op, StringRef name) {
  const auto slots = op.spec().slots;
  return std::ranges::find(slots, std::string_view(name), &SlotSpec::name) - slots.begin();
}

bool IsInput(const Instruction& op, StringRef slot) {
  return op.Tile(slot) && op.Reads(op.spec().slots[SlotIndex(op, slot)]);
}

Value Allocate(OpBuilder& builder, Operation* user, StringRef name, TileType type, Value rows = {},
               Value cols = {}) {
  const Location at = mlir::NameLoc::get(builder.getStringAttr(name), user->getLoc());
  return builder.create<AllocTileOp>(at, type, nullptr, rows, cols);
}

// Also in the place of one that may be too small.
void GiveScratch(const Instruction& op, const Claim& claim, Arch arch, bool allocates) {
  if (!allocates) {
    Expect(op["tmp"] || claim.fact->spare, op.op(),
           "with --pto-level=level3 it needs a scratch tile as its last {}, such as {}",
           op.Is(Family::kQuantize) ? "output" : "input", ScratchType(op, claim));
    return;
  }
  const Claim worst = {1, claim.rows.most, claim.cols.most, claim.bound.most, claim.fact};
  if (op["tmp"] && FaultOf(Shapes(op), worst, arch).empty()) return;
  OpBuilder builder(op.op());
  const Value tile = Allocate(builder, op.op(), "scratch", ScratchType(op, claim));
  if (!op["tmp"]) return op.SetOptional("tmp", tile);
  op.op()->setOperand(op.Slot(SlotIndex(op, "tmp")).getBeginOperandIndex(), tile);
}

// Lets the op read a copy with the extents and layout of `format`, unless no copy would do.
void CopyInput(const Instruction& op, StringRef slot, Arch arch, TileFormat format) {
  const Shape input = Shapes(op)[slot];
  const TileType type = op.Tile(slot);
  // A flat index may name any element, valid or not.
  const bool indexed = op.Is(Family::kGather) || op.Is(Family::kGatherBytes);
  const Amount all_valid = input.rows == input.height && input.cols == input.pitch;
  std::tie(format.space, format.valid_rows, format.valid_cols) =
      std::tuple(type->space, type->valid_rows, type->valid_cols);
  if (!input.plain || (indexed && !all_valid.Surely()) || format.rows < format.valid_rows ||
      format.cols < format.valid_cols)
    return;
  OpBuilder builder(op.op());
  const Location at = op.op()->getLoc();
  Value rows, cols;
  if (!type->HasStaticValid()) {
    const Type index = builder.getIndexType();
    auto valid = builder.create<GetValidShapeOp>(at, index, index, input.value);
    if (type->valid_rows == kDynamic) rows = valid.getValidRow();
    if (type->valid_cols == kDynamic) cols = valid.getValidCol();
  }
  const Value copy =
      Allocate(builder, op.op(), "copy",
               TileType::get(at.getContext(), format, type.getElementType()), rows, cols);
  // A2/A3 moves only between tiles of one C++ shape.
  const bool moves = arch == Arch::kA5 || format.cols == input.pitch.least;
  OperationState state(at, moves ? "pto.tmov" : "pto.textract");
  state.addOperands(input.value);
  if (!moves) state.operands.append(2, builder.create<arith::ConstantIndexOp>(at, 0));
  state.addOperands(copy);
  SmallVector<int32_t> sizes(state.operands.size(), 1);
  sizes.append(2, 0);
  builder.create(state)->setAttr("operandSegmentSizes", builder.getDenseI32ArrayAttr(sizes));
  if (!RunsInOrder(Pipe::kV, arch))
    builder.create<BarrierOp>(at, PipeAttr(at.getContext(), Pipe::kV));
  op.op()->setOperand(op.Slot(SlotIndex(op, slot)).getBeginOperandIndex(), copy);
}

// A later read of what an input held, unless the op's result takes its place.
std::optional<LaterRead> ReadOfSpoiled(const Instruction& op, StringRef slot, Arch arch) {
  if (op[slot] == op["dst"]) return std::nullopt;
  return FindLaterRead(op.op(), FootprintsOf(op[slot], arch), arch);
}

// The layout of a tile that instructions alone use is nobody else's concern.
void MakeCompact(Value tile) {
  if (!tile.getDefiningOp<AllocTileOp>() ||
      !llvm::all_of(tile.getUsers(), [](Operation* user) { return bool(Instruction(user)); }))
    return;
  const auto type = cast<TileType>(tile.getType());
  TileFormat format = type.getFormat();
  format.compact = Compact::kNormal;
  tile.setType(TileType::get(type.getContext(), format, type.getElementType()));
}

void CheckTie(const Instruction& op, const Claim& claim, Arch arch) {
  const Value tied = op[claim.fact->slots], lead = op[claim.fact->detail];
  const int64_t divisor = claim.bound.least;
  if (tied == lead || (divisor > 1 && !StaysAsMade(tied))) return;
  const auto leads = FootprintsOf(lead, arch);
  for (const Footprint& own : FootprintsOf(tied, arch)) {
    const auto may_match = [&](const Footprint& other) {
      if (own.root || other.root) return true;
      return own.exact && other.exact
                 ? own.begin == other.begin / divisor
                 : own.begin < other.end / divisor && other.begin / divisor < own.end;
    };
    Expect(llvm::any_of(leads, may_match), op.op(),
           "pto-isa takes {} ({}) to lie at {}the address of {} ({}), but it does not; {}",
           claim.fact->slots, Mention(tied), divisor > 1 ? fmt::format("1/{} of ", divisor) : "",
           claim.fact->detail, Mention(lead),
           divisor > 1 ? "place it with pto.tget_scale_addr" : "use one tile for both");
  }
}

void CheckClaim(const Shapes& shapes, const Claim& claim, Arch arch) {
  const Instruction& op = shapes.instruction;
  const Fact& fact = *claim.fact;
  const std::string fault = FaultOf(shapes, claim, arch);
  Expect(fault.empty(), op.op(), "{}", fault);
  if (claim.Is(FactKind::kTied)) return CheckTie(op, claim, arch);
  if (!claim.holds.Surely() || fact.spare) return;
  if (!claim.Is(FactKind::kApart) && !claim.Is(FactKind::kSpoils)) return;
  for (const StringRef slot : Words(fact.slots)) {
    if (claim.Is(FactKind::kApart) && op.Tile(slot) && op.Tile(fact.detail)) {
      Expect(!SurelyShare(op[slot], op[fact.detail], arch), op.op(),
             "{} ({}) and {} ({}) share memory, but on {} pto-isa writes one before it has read "
             "the other",
             slot, Mention(op[slot]), fact.detail, Mention(op[fact.detail]), Name(arch));
    } else if (claim.Is(FactKind::kSpoils) && IsInput(op, slot)) {
      const std::optional<LaterRead> read = ReadOfSpoiled(op, slot, arch);
      // What lies somewhere within a tile may well be another part of it.
      if (!read || (read->handle != op[slot] && !SurelyShare(read->handle, op[slot], arch)))
        continue;
      Refuse(op.op(), "on {}, pto-isa overwrites {} ({}), which line {} still reads; pass a copy",
             Name(arch), slot, Mention(op[slot]), LineOf(read->op));
    }
  }
}

void CheckLoan(Operation* op, const LibraryMemory::Loan& loan, Arch arch) {
  const Footprint taken = {Space::kVec, nullptr, loan.bytes.begin, loan.bytes.end};
  std::optional<LaterRead> read = FindLaterRead(op, taken, arch);
  for (const Value operand : op->getOperands()) {
    if (SpaceOf(operand.getType()) == Space::kVec &&
        llvm::any_of(FootprintsOf(operand, arch),
                     [&](const Footprint& own) { return own.Overlaps(taken); }))
      read = {op, operand};
  }
  if (!read) return;
  Refuse(loan.op, "it overwrites bytes {} to {} of vec, where line {} needs {}: on {}, {}",
         taken.begin, taken.end - 1, LineOf(read->op), Mention(read->handle), Name(arch),
         loan.fact->note);
}

void CheckSessionScratch(Operation* op, Arch arch) {
  for (const Value operand : op->getOperands()) {
    Operation* maker = operand.getDefiningOp();
    if (maker == nullptr || maker->getName().stripDialect() != "comm.build_async_session") continue;
    Expect(Instruction(op) || isa<func::CallOp>(op), op,
           "a session cannot be passed on, since its scratch must be known wherever it is used");
    const Value scratch = Instruction(maker)["scratch"];
    const std::optional<LaterRead> read = FindLaterRead(op, FootprintsOf(scratch, arch), arch);
    if (!read || isa<func::ReturnOp, func::CallOp>(read->op)) continue;
    Refuse(op, "it overwrites the scratch of its session ({}), which line {} still reads",
           Mention(scratch), LineOf(read->op));
  }
}

// Where the highest of a function's tiles and buffers in vec ends, and the op that makes it.
std::pair<int64_t, Operation*> TopOfVec(ArrayRef<Operation*> ops, Arch arch) {
  std::pair<int64_t, Operation*> top = {0, nullptr};
  for (Operation* op : ops) {
    int64_t end = 0;
    if (auto reserve = dyn_cast<ReserveBufferOp>(op);
        reserve && reserve.getLocation().text() == "vec")
      end = reserve.getBase().value_or(0) + reserve.getSize();
    if (isa<AllocTileOp, AllocMultiTileOp>(op) && SpaceOf(op->getResultTypes()[0]) == Space::kVec)
      end = FootprintsOf(op->getResult(0), arch)[0].end;
    if (end > top.first) top = {end, op};
  }
  return top;
}

}  // namespace

void MeetLibraryNeeds(const Instruction& op, Arch arch, bool allocates) {
  using enum FactKind;
  // Only a move within vec makes boxes.
  if (allocates && arch == Arch::kA5 && op.Is(Family::kMove) &&
      op.Tile("src")->space == Space::kVec && op.Tile("dst")->space == Space::kMat &&
      op.Tile("dst")->IsNz() && !op["fp"])
    CopyInput(op, "src", arch, op.Tile("dst").getFormat());
  for (const Claim& claim : ClaimsOf(op, arch, {kScratch, kApart, kSpoils, kSamePitch, kCompact})) {
    const Fact& fact = *claim.fact;
    if (claim.Is(kScratch)) GiveScratch(op, claim, arch, allocates);
    if (claim.Is(kCompact) && (allocates || claim.holds.Surely())) MakeCompact(op[fact.slots]);
    for (const StringRef slot : Words(allocates ? fact.slots : "")) {
      if (!IsInput(op, slot)) continue;
      TileFormat format = op.Tile(slot).getFormat();
      if (claim.Is(kSamePitch)) format.cols = StorageFormat(op[fact.detail]).cols;
      if (claim.Is(kSamePitch) ||
          (claim.Is(kApart) && op[fact.detail] && MayShare(op[slot], op[fact.detail], arch)) ||
          (claim.Is(kSpoils) && ReadOfSpoiled(op, slot, arch)))
        CopyInput(op, slot, arch, format);
    }
  }
}

LibraryMemory::LibraryMemory(const Functions& functions) {
  const std::vector<func::FuncOp> order = functions.CalleesFirst();
  DenseMap<Operation*, SmallVector<Loan, 1>> within;
  for (const func::FuncOp function : order) {
    const Arch arch = TargetOf(function);
    for (Operation* op : Descendants(function)) {
      SmallVector<Loan, 1> loans;
      if (auto call = dyn_cast<func::CallOp>(op)) {
        loans = within.lookup(functions.Callee(call));
        if (const Limit* limit = LimitOf(functions.Callee(call)))
          limits_.try_emplace(function, Limit(*limit));
      } else if (const Instruction instruction(op); instruction) {
        for (const Claim& claim :
             ClaimsOf(instruction, arch, {FactKind::kBorrows, FactKind::kLimits})) {
          if (claim.Is(FactKind::kLimits))
            limits_.try_emplace(function,
                                Limit{op, claim.fact, claim.cols.least, claim.bound.least});
          else
            loans.push_back(
                {op, claim.fact, {claim.rows.least, claim.rows.least + claim.cols.most}});
        }
      }
      if (!loans.empty()) loans_[op] = loans;
      for (const Loan& loan : loans) {
        // For callers, the longest from each address stands for all.
        SmallVector<Loan, 1>& own = within[function];
        auto* same = llvm::find_if(own, [&](Loan& o) { return o.bytes.begin == loan.bytes.begin; });
        if (same == own.end())
          own.push_back(loan);
        else if (same->bytes.end < loan.bytes.end)
          *same = loan;
      }
    }
  }
  for (const func::FuncOp function : llvm::reverse(order)) {
    if (!limits_.contains(function)) continue;
    for (const func::CallOp call : All<func::CallOp>(function))
      limits_.try_emplace(functions.Callee(call), limits_.lookup(function));
  }
}

const LibraryMemory::Limit* LibraryMemory::LimitOf(func::FuncOp function) const {
  const auto found = limits_.find(function);
  return found == limits_.end() ? nullptr : &found->second;
}

void CheckLibraryNeeds(func::FuncOp function, const LibraryMemory& memory) {
  const Arch arch = TargetOf(function);
  const std::vector<Operation*> ops = Descendants(function);
  const LibraryMemory::Limit* limit = memory.LimitOf(function);
  const auto [top, highest] =
      limit != nullptr || memory.has_loans() ? TopOfVec(ops, arch) : std::pair(0, nullptr);
  for (Operation* op : ops) {
    for (const LibraryMemory::Loan& loan : memory.LoansAt(op)) {
      if (loan.bytes.begin < top) CheckLoan(op, loan, arch);
    }
    CheckSessionScratch(op, arch);
    const Instruction instruction(op);
    if (!instruction ||
        llvm::none_of(instruction.spec().facts, [&](const Fact& fact) { return IsOn(fact, arch); }))
      continue;
    const Shapes shapes(instruction);
    for (const Claim& claim : ClaimsOf(shapes, arch)) CheckClaim(shapes, claim, arch);
  }
  if (limit == nullptr || top <= limit->usual) return;
  const std::string cause =
      fmt::format("the kernel has a {} at line {}: {}", limit->op->getName().getStringRef(),
                  LineOf(limit->op), limit->fact->note);
  Expect(top <= limit->most, highest, "it ends at byte {} of vec, but {}", top, cause);
  mlir::emitWarning(highest->getLoc(),
                    fmt::format("launch with a dynUBufSize of at least {}, since {}", top, cause));
}

}  // namespace tileweave::pto
