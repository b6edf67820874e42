#include "compiler/passes/one_to_one.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/distinct.h"

namespace tileweave::pto {
namespace {

// A constant, times values that are sorted.
struct Product {
  uint64_t constant = 1;
  SmallVector<const void*, 4> factors;

  void Multiply(Value value, int depth = 4) {
    if (const std::optional<int64_t> known = ConstantOf(value)) {
      constant = llvm::SaturatingMultiply<uint64_t>(constant, std::max<int64_t>(*known, 0));
    } else if (Operation* op = value.getDefiningOp();
               depth > 0 && isa_and_nonnull<arith::MulIOp, arith::IndexCastOp>(op)) {
      for (const Value operand : op->getOperands()) Multiply(operand, depth - 1);
    } else {
      factors.insert(llvm::upper_bound(factors, value.getAsOpaquePointer(), std::less()),
                     value.getAsOpaquePointer());
    }
  }
};

}  // namespace

bool IsOneToOne(MakeViewOp view) {
  if (view->hasAttr(kOneToOneAttr)) return true;
  // The stride, and the stride times the extent.
  SmallVector<std::pair<Product, Product>, 5> dimensions;
  for (const auto [extent, stride] : llvm::zip(view.getShape(), view.getStrides())) {
    if (ConstantOf(extent).value_or(2) < 2) continue;
    auto& [step, span] = dimensions.emplace_back();
    step.Multiply(stride);
    (span = step).Multiply(extent);
  }
  llvm::sort(dimensions, [](const auto& a, const auto& b) {
    return std::pair(a.first.factors.size(), a.first.constant) <
           std::pair(b.first.factors.size(), b.first.constant);
  });
  Product covered;
  for (const auto& [step, span] : dimensions) {
    if (step.factors != covered.factors || step.constant < covered.constant) return false;
    covered = span;
  }
  return true;
}

}  // namespace tileweave::pto
