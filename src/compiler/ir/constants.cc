#include "compiler/ir/constants.h"

#include "compiler/ir/ops.h"

namespace tileweave::pto {
namespace {

unsigned WidthOf(Type type) { return type.isIndex() ? 64 : type.getIntOrFloatBitWidth(); }

std::optional<int64_t> Fold(Value value, int depth) {
  Operation* op = value ? value.getDefiningOp() : nullptr;
  if (op == nullptr || depth == 0 || !isa<arith::ArithDialect>(op->getDialect()))
    return std::nullopt;
  SmallVector<int64_t, 3> operands;
  for (const Value operand : op->getOperands()) {
    const std::optional<int64_t> known = Fold(operand, depth - 1);
    if (!known) return std::nullopt;
    operands.push_back(*known);
  }
  return Evaluate(op, operands);
}

std::optional<llvm::APInt> Divide(Operation* op, const llvm::APInt& a, const llvm::APInt& b) {
  using llvm::APInt;
  if (b.isZero()) return std::nullopt;
  if (isa<arith::DivUIOp>(op)) return a.udiv(b);
  if (isa<arith::RemUIOp>(op)) return a.urem(b);
  if (isa<arith::CeilDivUIOp>(op)) return llvm::APIntOps::RoundingUDiv(a, b, APInt::Rounding::UP);
  if (a.isMinSignedValue() && b.isAllOnes()) return std::nullopt;
  if (isa<arith::DivSIOp>(op)) return a.sdiv(b);
  if (isa<arith::RemSIOp>(op)) return a.srem(b);
  if (isa<arith::CeilDivSIOp>(op)) return llvm::APIntOps::RoundingSDiv(a, b, APInt::Rounding::UP);
  if (isa<arith::FloorDivSIOp>(op))
    return llvm::APIntOps::RoundingSDiv(a, b, APInt::Rounding::DOWN);
  return std::nullopt;
}

std::optional<llvm::APInt> Combine(Operation* op, const llvm::APInt& a, const llvm::APInt& b) {
  if (isa<arith::AddIOp>(op)) return a + b;
  if (isa<arith::MulIOp>(op)) return a * b;
  if (isa<arith::SubIOp>(op)) return a - b;
  if (isa<arith::MaxSIOp>(op)) return llvm::APIntOps::smax(a, b);
  if (isa<arith::MinSIOp>(op)) return llvm::APIntOps::smin(a, b);
  if (isa<arith::MaxUIOp>(op)) return llvm::APIntOps::umax(a, b);
  if (isa<arith::MinUIOp>(op)) return llvm::APIntOps::umin(a, b);
  if (isa<arith::AndIOp>(op)) return a & b;
  if (isa<arith::OrIOp>(op)) return a | b;
  if (isa<arith::XOrIOp>(op)) return a ^ b;
  if (auto compare = dyn_cast<arith::CmpIOp>(op)) {
    return llvm::APInt(1, arith::applyCmpPredicate(compare.getPredicate(), a, b));
  }
  if (!isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op)) return Divide(op, a, b);
  if (b.uge(a.getBitWidth())) return std::nullopt;
  return isa<arith::ShLIOp>(op) ? a.shl(b) : isa<arith::ShRSIOp>(op) ? a.ashr(b) : a.lshr(b);
}

}  // namespace

int64_t Wrap(int64_t value, Type type) {
  const unsigned width = WidthOf(type);
  return width == 1 ? value & 1 : llvm::SignExtend64(value, width);
}

std::optional<int64_t> Evaluate(Operation* op, ArrayRef<int64_t> operands) {
  const auto is_integer = [](Type type) { return type.isIntOrIndex() && IsScalar(type); };
  if (op->getNumResults() != 1 || !llvm::all_of(op->getOperandTypes(), is_integer))
    return std::nullopt;
  const Type type = op->getResult(0).getType();
  if (!is_integer(type)) return std::nullopt;
  if (auto literal = dyn_cast<arith::ConstantOp>(op))
    return Wrap(IntegerOf(cast<mlir::IntegerAttr>(literal.getValue())), type);
  if (operands.empty()) return std::nullopt;
  if (isa<arith::SelectOp>(op)) return operands[operands[0] != 0 ? 1 : 2];
  const llvm::APInt a(WidthOf(op->getOperand(0).getType()), operands[0]);
  if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp, arith::BitcastOp>(op))
    return Wrap(a.getSExtValue(), type);
  if (isa<arith::IndexCastUIOp, arith::ExtUIOp>(op)) return Wrap(a.getZExtValue(), type);
  if (operands.size() != 2) return std::nullopt;
  const std::optional<llvm::APInt> result =
      Combine(op, a, llvm::APInt(a.getBitWidth(), operands[1]));
  if (!result) return std::nullopt;
  return Wrap(result->getSExtValue(), type);
}

std::optional<int64_t> ConstantOf(Value value) { return Fold(value, 8); }

std::optional<int64_t> TripCount(Operation* loop) {
  auto counted = dyn_cast<scf::ForOp>(loop);
  if (!counted) return std::nullopt;
  const auto from = ConstantOf(counted.getLowerBound()), to = ConstantOf(counted.getUpperBound()),
             step = ConstantOf(counted.getStep());
  int64_t span = 0;
  if (!from || !to || !step || *step <= 0 || llvm::SubOverflow(*to, *from, span))
    return std::nullopt;
  return span <= 0 ? 0 : (span - 1) / *step + 1;
}

}  // namespace tileweave::pto
