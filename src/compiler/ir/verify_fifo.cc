// Rules of FIFOs that concern an end as a whole, or both ends.
#include "compiler/ir/constants.h"
#include "compiler/ir/fifo.h"
#include "compiler/ir/rules.h"
#include "compiler/ir/verify.h"

namespace tileweave::pto {
namespace {

// A flag between cores counts to 15, and has a count for each entry that is on its way.
constexpr int64_t kMaxSlots = 15, kMaxSlotBytes = 1 << 30;

// What a mode of acc_push_epilogue converts from and to. A target of "" is the source's type.
struct Conversion {
  StringRef prefix, from, to;
  bool a5_only;
};
constexpr Conversion kConversions[] = {
    {"no_convert", "i32 f32", "", false}, {"f32_f16", "f32", "f16", false},
    {"f32_bf16", "f32", "bf16", false},   {"req8", "i32", "i8", false},
    {"deqf16", "i32", "f16", false},      {"qf322b8", "f32", "i8", false},
    {"qf322f16", "f32", "f16", false},    {"qf322bf16", "f32", "bf16", false},
    {"qs322bf16", "i32", "bf16", true},   {"qf322hif8", "f32", "hif8", true},
    {"qf322fp8", "f32", "e4m3", true}};

void VerifyOpen(const FifoEnd& end, Arch arch) {
  const Instruction op(end.op);
  ExpectRange(op, "slot_size", 1, kMaxSlotBytes);
  if (op.IsSet("slot_num")) ExpectRange(op, "slot_num", 1, kMaxSlots);
  Expect(end.slots % end.Batch() == 0, end.op,
         "slot_num is {}, but pto-isa gives back half at a time, so above 3 it must be even",
         end.slots);
  if (op.IsSet("local_slot_num")) {
    Expect(arch == Arch::kA3 || end.global, end.op,
           "local_slot_num is only for a FIFO that passes through global memory");
    ExpectRange(op, "local_slot_num", 1, end.slots);
  }
  Expect(
      arch == Arch::kA5 || end.global || isa<LocalFifoOp>(end.op), end.op,
      "on A2/A3 a FIFO passes through global memory, so it needs gm_slot_buffer or gm_slot_tensor");
  const bool named = end.reserved[0] || end.reserved[1];
  if (!op.IsSet("flag_base")) {
    Expect(end.peer != nullptr || !named, end.op,
           "no function of the other kind of core has an end with the same buffers");
    Expect(named || op.FindOption("id") != nullptr || !op["local_addr"], end.op,
           "without flag_base, its buffer must be a reserved one, by which the other end is found");
  }
  if (!named || end.peer == nullptr) return;
  Expect(end.peer->dir_mask == end.dir_mask &&
             (end.epilogue || end.peer->slot_bytes == end.slot_bytes) &&
             end.peer->slots == end.slots,
         end.op,
         "this end has dir_mask {} and {} slots of {} bytes, but the other, at line {}, has "
         "dir_mask {} and {} of {}",
         end.dir_mask, end.slots, end.slot_bytes, LineOf(end.peer->op), end.peer->dir_mask,
         end.peer->slots, end.peer->slot_bytes);
}

void VerifyOddSplit(const FifoEnd& end, const Instruction& use) {
  Expect(end.dir_mask == 1 && end.global && end.buffers[kToVector], use.op(),
         "an odd split is only for tiles that pass from cube to vector through global memory");
  Expect(TargetOf(end.op) == Arch::kA3, use.op(), "on A5, pto-isa moves nothing with an odd split");
  const Value entry = EntryOf(use);
  const auto tile = entry ? dyn_cast<TileType>(entry.getType()) : nullptr;
  if (!tile) return;
  const Axis axis = use.Integer("split") == 3 ? Axis::kRows : Axis::kCols;
  if (use.Is(Family::kFifoPush)) {
    Expect(Valid(tile, axis) == kDynamic || Valid(tile, axis) % 2 == 1, use.op(),
           "the tile has {} valid {}, but this split is for an odd number", Valid(tile, axis),
           Name(axis));
  } else if (!use["pipe"]) {
    Expect(use["valid_row"] != nullptr, use.op(),
           "the halves of an odd split differ, so it needs this core's valid extents");
  }
}

// pto-isa finds the second vector core's half of a slot by the entry's extents, not by strides.
void VerifyHalf(const FifoEnd& end, const Instruction& use, ArrayRef<int64_t> shape) {
  if (shape.size() < 2) return;
  const bool by_rows = use.Integer("split") % 2 == 1;
  if (ViewShape(end.global.getType()).size() != shape.size()) {
    Expect(by_rows || shape.end()[-2] == 1, use.op(),
           "to be split into columns, a slot needs the rank of the entry, which takes its strides");
    return;
  }
  auto maker = end.global.getDefiningOp<MakeViewOp>();
  if (!maker || maker.getStrides().size() < 2) return;
  const int64_t pitch = ConstantOf(maker.getStrides().take_back(2)[0]).value_or(shape.back());
  Expect(!by_rows || pitch == shape.back(), use.op(),
         "the rows of a slot are {} elements apart, but pto-isa finds the lower half as if they "
         "were {}, as wide as the entry",
         pitch, shape.back());
}

void VerifyUse(const FifoEnd& end, const Instruction& use) {
  Operation* op = use.op();
  Operation* opener = end.op;
  while (isa<CubeSectionOp, VectorSectionOp>(opener->getParentOp())) opener = opener->getParentOp();
  Expect(opener->getBlock()->findAncestorOpInBlock(*op) != nullptr, op,
         "its FIFO is initialized within a branch or a loop that has ended");
  const bool produces = !use.Is(Family::kFifoPop) && !use.Is(Family::kFifoFree);
  if (!use["pipe"]) {
    const StringRef name = op->getName().getStringRef();
    const Core core = name.ends_with("aic") ? Core::kVector : Core::kCube;
    Expect(end.core == core, op, "it must be in a function or section of kind {}", Name(core));
  }
  Expect(end.core == Core::kAny || end.Carries(produces ? end.Outgoing() : end.Incoming()), op,
         "this FIFO has dir_mask {}, so nothing goes that way", end.dir_mask);
  if (use.Is(Family::kFifoScale)) return;
  ExpectRange(use, "split", 0, 4);
  Expect(!use["aiv_subblockid"] || !end.no_split, op, "aiv_subblockid is only for a split FIFO");
  if (use.Integer("split") > 2) VerifyOddSplit(end, use);
  const Value entry = EntryOf(use);
  if (!entry) return;
  if (IsView(entry.getType())) {
    Expect(end.global && IsView(end.global.getType()), op,
           "the entry is a view, so the FIFO needs gm_slot_tensor");
    const Type slot = end.global.getType();
    Expect(ElementOf(slot) == ElementOf(entry.getType()) &&
               (!end.no_split || llvm::equal(ViewShape(slot), ViewShape(entry.getType()), Agree)),
           op, "the entry is {}, but a slot is {}", entry.getType(), slot);
    Expect(end.dir_mask != 3, op,
           "pto-isa gives the views of both directions the same slots, so use a FIFO for each");
    const ArrayRef<int64_t> shape = ViewShape(entry.getType());
    Expect(end.no_split || end.core != Core::kVector || use.Is(Family::kFifoFree) ||
               ElementCount(shape) != kDynamic,
           op, "the entry is {}, but pto-isa finds a vector core's half by its constant extents",
           entry.getType());
    if (use.Integer("split") != 0 && end.core == Core::kVector && !use.Is(Family::kFifoFree))
      VerifyHalf(end, use, shape);
    return;
  }
  Expect(TargetOf(op) == Arch::kA3 || !end.global ||
             !(IsView(end.global.getType()) || isa<GlobalFifoOp>(end.op)),
         op,
         "on A5, pto-isa frees the slots of tiles that pass through global memory too early; let "
         "them pass directly, or use views as entries");
  const auto tile = cast<TileType>(entry.getType());
  Expect(produces ? tile->space == Space::kAcc || tile->space == Space::kVec
                  : tile->space == Space::kVec || tile->space == Space::kMat,
         op, "the tile is in {}, but tiles go from acc to vec, or from vec to mat",
         Name(tile->space));
  Expect(!use["valid_row"] == !use["valid_col"], op, "it takes two valid extents or none");
  for (const Axis axis : {Axis::kRows, Axis::kCols}) {
    const Value given = use[axis == Axis::kRows ? "valid_row" : "valid_col"];
    Expect(!given || Valid(tile, axis) == kDynamic, op,
           "valid extents are given, so the result must have valid=?x?");
    const int64_t extent = ConstantOf(given).value_or(0);
    Expect(extent >= 0 && extent <= Extent(tile, axis), op,
           "out-of-bounds: {} {} are to be valid, but that must be 0 to {}", extent, Name(axis),
           Extent(tile, axis));
  }
}

void VerifyEpiloguePop(const FifoEnd& end, const Conversion& conversion) {
  TileType popped;
  for (const Instruction& use : end.uses) {
    if (!use.Is(Family::kFifoPop)) continue;
    const auto tile = dyn_cast<TileType>(EntryOf(use).getType());
    Expect(tile && (!popped || tile == popped), use.op(),
           "all pops of a FIFO with an epilogue must give one type of tile");
    popped = tile;
    const StringRef quant = end.epilogue.getQuant().text(),
                    layout = end.epilogue.getLayout().text();
    const Type element = tile.getElementType();
    // The sign decides the conversion to 8 bits, and a vector of scales cannot choose unsigned.
    const bool has_sign = conversion.to != "i8" || element.isSignedInteger() ||
                          (element.isUnsignedInteger() && quant.ends_with("scalar"));
    Expect(conversion.to.empty() || (ElementIn(ElementOf(tile), conversion.to) && has_sign),
           use.op(), "the elements are {}, but {} gives {}", element, quant,
           conversion.to != "i8"       ? conversion.to
           : quant.ends_with("scalar") ? "si8 or ui8"
                                       : "si8");
    Expect(layout == "nz2nd"   ? tile->IsPlain()
           : layout == "nz2nz" ? tile->IsNz()
                               : !tile->IsRowMajor() && !tile->IsBoxed(),
           use.op(), "the tile is {}, which is not the layout that {} gives", tile, layout);
    const int64_t bytes = tile->rows * tile->cols * Bytes(ElementOf(tile)),
                  slot = std::min(end.slot_bytes, end.peer->slot_bytes);
    Expect(bytes <= slot, use.op(), "the tile has {} bytes, but a slot only {}", bytes, slot);
  }
  Expect(popped != nullptr, end.op,
         "nothing pops from this FIFO, so the result of its epilogue has no type");
  for (const Instruction& use : end.peer->uses) {
    if (!use.Is(Family::kFifoPush) || !conversion.to.empty()) continue;
    Expect(ElementOf(EntryOf(use).getType()) == ElementOf(popped), use.op(),
           "it pushes {} with no_convert, but the other end pops {}",
           ElementType(EntryOf(use).getType()), popped.getElementType());
  }
}

void VerifyEpilogue(const FifoEnd& end, Arch arch) {
  const StringRef quant = end.epilogue ? end.epilogue.getQuant().text() : "";
  // The blocks in which the scale has been set so far.
  DenseSet<Block*> scaled;
  for (const Instruction& use : end.uses) {
    if (use.Is(Family::kFifoScale)) {
      const bool scalar = isa<SetQuantScalarOp>(use.op());
      Expect(quant.ends_with(scalar ? "_scalar" : "_vec"), use.op(),
             "this FIFO has no acc_push_epilogue that takes a {}", scalar ? "scalar" : "vector");
      scaled.insert(use.op()->getBlock());
    } else if (use.Is(Family::kFifoPush) &&
               (quant.ends_with("_scalar") || quant.ends_with("_vec"))) {
      Expect(scaled.contains(use.op()->getBlock()), use.op(),
             "{} needs a pto.set_quant_{} for this FIFO, earlier in the same block", quant,
             quant.ends_with("_vec") ? "vector" : "scalar");
    }
  }
  Expect(end.peer == nullptr || end.peer->epilogue == end.epilogue, end.op,
         "both ends must have the same acc_push_epilogue");
  if (!end.epilogue) return;
  Expect(end.dir_mask == 1 && end.no_split, end.op,
         "acc_push_epilogue is only for whole tiles from cube to vector");
  Expect(end.reserved[kToVector] && end.peer != nullptr, end.op,
         "with acc_push_epilogue, both ends must name one reserved buffer");
  const Conversion& conversion = *llvm::find_if(
      kConversions, [&](const Conversion& c) { return quant.starts_with(c.prefix); });
  Expect(arch == Arch::kA5 || !conversion.a5_only, end.op, "{} needs A5", quant);
  if (end.core == Core::kVector) return VerifyEpiloguePop(end, conversion);
  for (const Instruction& use : end.uses) {
    if (use.Is(Family::kFifoPush)) ExpectTypes(use, "entry", conversion.from, "for " + quant.str());
  }
}

}  // namespace

void VerifyFifos(ModuleOp top) {
  const Fifos fifos(top);
  for (Operation* op : fifos.library_flags() != 0 ? Descendants(top) : std::vector<Operation*>()) {
    if (!isa<SyncSetOp, SetCrossBlockOp, SetIntraBlockOp>(op)) continue;
    const auto literal = op->getAttrOfType<mlir::IntegerAttr>("event_id");
    const std::optional<int64_t> id = literal ? IntegerOf(literal) : ConstantOf(op->getOperand(0));
    Expect(!id || (fifos.library_flags() >> *id % 16 & 1) == 0, op,
           "the id is {}, which a hard syncall of this file uses itself", id.value_or(0));
  }
  for (const FifoEnd& end : fifos.ends()) {
    const Arch arch = TargetOf(end.op);
    VerifyOpen(end, arch);
    for (const Instruction& use : end.uses) VerifyUse(end, use);
    VerifyEpilogue(end, arch);
  }
}

}  // namespace tileweave::pto
