// The loops over a tile's elements, into which chains of maps are fused.
#include <numeric>

#include "compiler/cpu/lowering.h"
#include "compiler/cpu/narrow_floats.h"

namespace tileweave::pto {
namespace {

llvm::Constant* LaneNumbers(CodeBuilder& b) {
  std::array<uint32_t, kLanes> numbers = {};
  std::iota(numbers.begin(), numbers.end(), 0);
  return llvm::ConstantDataVector::get(b.getContext(), numbers);
}

}  // namespace

void Lowering::ForRuns(Ssa row, Ssa cols, llvm::function_ref<void(const Span&)> body) {
  const auto run = [&](Ssa col, Ssa mask) {
    computed_.clear();
    body({row, col, mask});
  };
  const Ssa whole = b_.CreateAnd(cols, -kLanes),
            rest = b_.CreateTrunc(b_.CreateSub(cols, whole), b_.getInt32Ty());
  For(Index(0), whole, Index(kLanes), [&](Ssa col) { run(col, nullptr); });
  If(b_.CreateIsNotNull(rest),
     [&] { run(whole, b_.CreateICmpSLT(LaneNumbers(b_), b_.CreateVectorSplat(kLanes, rest))); });
}

Ssa Lowering::Load(const Matrix& matrix, const Span& at) {
  llvm::Type* type = LanesType(b_, matrix.element);
  const Ssa address = Address(matrix, at.row, at.col);
  if (at.mask == nullptr) return b_.CreateAlignedLoad(type, address, llvm::Align(1));
  return b_.CreateMaskedLoad(type, address, llvm::Align(1), at.mask,
                             llvm::Constant::getNullValue(type));
}

void Lowering::Store(const Matrix& matrix, const Span& at, Ssa lanes) {
  const Ssa address = Address(matrix, at.row, at.col);
  if (at.mask == nullptr) {
    b_.CreateAlignedStore(lanes, address, llvm::Align(1));
  } else {
    b_.CreateMaskedStore(lanes, address, llvm::Align(1), at.mask);
  }
}

Ssa Lowering::LoadNibbles(const Matrix& matrix, const Span& at) {
  SmallVector<int> even, twice;
  SmallVector<uint8_t> shifts;
  for (const int lane : llvm::seq(kLanes)) {
    if (lane % 2 == 0) even.push_back(lane);
    twice.push_back(lane / 2);
    shifts.push_back(lane % 2 * 4);
  }
  const Ssa mask = at.mask != nullptr ? b_.CreateShuffleVector(at.mask, even)
                                      : b_.getAllOnesMask(llvm::ElementCount::getFixed(kLanes / 2));
  const Ssa bytes =
      b_.CreateMaskedLoad(llvm::FixedVectorType::get(b_.getInt8Ty(), kLanes / 2),
                          Address(matrix, at.row, b_.CreateLShr(at.col, 1)), llvm::Align(1), mask);
  return b_.CreateAnd(b_.CreateLShr(b_.CreateShuffleVector(bytes, twice),
                                    llvm::ConstantDataVector::get(b_.getContext(), shifts)),
                      0xF);
}

Ssa Lowering::ReadStored(Value tile, const Span& at) {
  if (Operation* formula = formulas_.lookup(tile))
    return Narrow(b_, Compute(Instruction(formula), at), ElementOf(tile.getType()));
  return Load(matrices_.lookup(tile), at);
}

Ssa Lowering::Read(Value operand, Element element, const Span& at) {
  if (IsScalar(operand.getType())) {
    const Ssa number = IsInteger(element)
                           ? b_.CreateSExtOrTrunc(Of(operand), StorageType(b_, element))
                           : Of(operand);
    return b_.CreateVectorSplat(kLanes, number);
  }
  if (const Ssa known = computed_.lookup(operand)) return known;
  const Ssa stored = ReadStored(operand, at);
  return computed_[operand] = Widen(b_, stored, element);
}

Ssa Lowering::ReadMask(Value mask, const Span& at) {
  if (Operation* formula = formulas_.lookup(mask)) return Compute(Instruction(formula), at);
  const Ssa bits =
      b_.CreatePtrAdd(Address(matrices_.lookup(mask), at.row, Index(0)), b_.CreateLShr(at.col, 3));
  return b_.CreateAlignedLoad(llvm::FixedVectorType::get(b_.getInt1Ty(), kLanes), bits,
                              llvm::Align(1));
}

Ssa Lowering::Compute(const Instruction& op, const Span& at) {
  const Element element = ElementOf(op[op.Is(Family::kCompare) ? "src0" : "dst"].getType());
  const auto read = [&](const char* slot) { return Read(op[slot], element, at); };
  if (op.Is(Family::kCompare))
    return CompareLanes(b_, op.Text("cmpMode"), element, read("src0"), read("src1"));
  if (op.Is(Family::kSelect))
    return b_.CreateSelect(ReadMask(op["mask"], at), read("src0"), read("src1"));
  if (op.Is(Family::kSequence)) {
    const Ssa cols = b_.CreateAdd(
        LaneNumbers(b_), b_.CreateVectorSplat(kLanes, b_.CreateTrunc(at.col, b_.getInt32Ty())));
    return b_.CreateAdd(read("start"), b_.CreateTrunc(cols, LanesType(b_, element)));
  }
  if (op.Is(Family::kConvert) || op.Is(Family::kStore) || op.Is(Family::kMove)) {
    const Element from = ElementOf(op.Tile("src"));
    const Ssa source = op.Is(Family::kConvert) && IsPair(from)
                           ? LoadNibbles(matrices_.lookup(op["src"]), at)
                           : Read(op["src"], from, at);
    if (!op.Is(Family::kConvert))
      return from == element ? source : ConvertLanes(b_, source, from, element, false, false);
    const StringRef mode = op.Text("rmode");
    Expect(!IsNarrowFloat(element) || op.Text("satmode") != "ON", op.op(),
           "the CPU back end does not saturate floats");
    Expect(from != element &&
               (mode.ends_with("RINT") || (mode == "ROUND" && element == Element::kHiF8) ||
                (mode == "TRUNC" && IsInteger(element))),
           op.op(), "the CPU back end does not round by {} here", mode);
    return ConvertLanes(b_, source, from, element, mode == "TRUNC", op.Text("satmode") == "ON");
  }
  SmallVector<Ssa, 2> inputs;
  for (const SlotSpec& slot : op.spec().slots) {
    const Value operand = op[slot.name];
    if (!operand || slot.IsOutput() || slot.role == Role::kScratch) continue;
    const Matrix matrix = matrices_.lookup(operand);
    if (op.Is(Family::kElementwise) || slot.name == "src0") {
      inputs.push_back(Read(operand, element, at));
    } else if (op.Is(Family::kColBroadcast)) {
      inputs.push_back(Widen(b_, Load(matrix, {Index(0), at.col, at.mask}), element));
    } else {
      inputs.push_back(b_.CreateVectorSplat(
          kLanes,
          Widen(b_, b_.CreateLoad(StorageType(b_, element), Address(matrix, at.row, Index(0))),
                element)));
    }
  }
  const Ssa result =
      Apply(b_, inputs.size() == 1 && !op.Is(Family::kElementwise) ? "copy" : op.spec().function,
            element, inputs);
  Expect(result != nullptr, op.op(), "the CPU back end does not have this op");
  return result;
}

void Lowering::LowerMap(const Instruction& op) {
  const Matrix dst = matrices_.lookup(op["dst"]);
  const Matrix shape = op.Is(Family::kCompare) ? matrices_.lookup(op["src0"])
                       : op.Is(Family::kStore) ? matrices_.lookup(op["src"])
                                               : dst;
  For(Index(0), shape.rows, Index(1), [&](Ssa row) {
    ForRuns(row, shape.cols, [&](const Span& at) {
      if ((op.Is(Family::kStore) || op.Is(Family::kMove)) &&
          ElementOf(op.Tile("src")) == dst.element)
        return Store(dst, at, ReadStored(op["src"], at));
      const Ssa lanes = Compute(op, at);
      if (!op.Is(Family::kCompare)) return Store(dst, at, Narrow(b_, lanes, dst.element));
      b_.CreateAlignedStore(lanes,
                            b_.CreatePtrAdd(Address(dst, row, Index(0)), b_.CreateLShr(at.col, 3)),
                            llvm::Align(1));
    });
  });
}

void Lowering::LowerReduction(const Instruction& op) {
  const Matrix src = matrices_.lookup(op["src"]), dst = matrices_.lookup(op["dst"]);
  const StringRef function = op.spec().function;
  const Element element = src.element;
  const Ssa identity = IdentityOf(b_, function, element);
  const auto combine = [&](Ssa x, Ssa y) { return Apply(b_, function, element, {x, y}); };
  const Instruction map(std::exchange(postponed_, nullptr));
  const auto read = [&](const Span& at) {
    if (!map) return Read(op["src"], element, at);
    const Ssa stored = Narrow(b_, Compute(map, at), element);
    Store(src, at, stored);
    return Widen(b_, stored, element);
  };
  if (op.Is(Family::kColReduce)) {
    ForRuns(Index(0), src.cols,
            [&](const Span& at) { Store(dst, at, Narrow(b_, identity, element)); });
    For(Index(0), src.rows, Index(1), [&](Ssa row) {
      ForRuns(row, src.cols, [&](const Span& at) {
        const Span top = {Index(0), at.col, at.mask};
        Store(dst, top, Narrow(b_, combine(Widen(b_, Load(dst, top), element), read(at)), element));
      });
    });
    return;
  }
  const Ssa partial = Variable(identity->getType());
  For(Index(0), src.rows, Index(1), [&](Ssa row) {
    b_.CreateStore(identity, partial);
    ForRuns(row, src.cols, [&](const Span& at) {
      const Ssa lanes = read(at);
      b_.CreateStore(combine(at.mask != nullptr ? b_.CreateSelect(at.mask, lanes, identity) : lanes,
                             b_.CreateLoad(identity->getType(), partial)),
                     partial);
    });
    Ssa total = b_.CreateLoad(identity->getType(), partial);
    for (int half = kLanes / 2; half > 0; half /= 2) {
      total = combine(b_.CreateShuffleVector(total, llvm::to_vector(llvm::seq(half))),
                      b_.CreateShuffleVector(total, llvm::to_vector(llvm::seq(half, 2 * half))));
    }
    b_.CreateStore(Narrow(b_, b_.CreateExtractElement(total, Index(0)), element),
                   Address(dst, row, Index(0)));
  });
}

}  // namespace tileweave::pto
