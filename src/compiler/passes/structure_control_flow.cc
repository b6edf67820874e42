#include "compiler/ir/ops.h"
#include "compiler/passes/passes.h"
#include "mlir/Conversion/ControlFlowToSCF/ControlFlowToSCF.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"

namespace tileweave::pto {
namespace {

// Each block may become one more level of nesting.
constexpr size_t kMaxBlocks = 200;

void Structure(Region& region) {
  Operation* owner = region.getParentOp();
  Expect(region.getBlocks().size() <= kMaxBlocks, owner,
         "it has {} blocks, but at most {} are supported; use scf.if and scf.for",
         region.getBlocks().size(), kMaxBlocks);
  owner->getContext()
      ->loadDialect<arith::ArithDialect, scf::SCFDialect, mlir::cf::ControlFlowDialect,
                    mlir::ub::UBDialect>();
  mlir::IRRewriter rewriter(owner->getContext());
  (void)mlir::eraseUnreachableBlocks(rewriter, region);
  mlir::ControlFlowToSCFTransformation transformation;
  mlir::DominanceInfo dominance(owner);
  Expect(
      succeeded(mlir::transformCFGToSCF(region, transformation, dominance)) && region.hasOneBlock(),
      owner, "its branches cannot be turned into scf.if and scf.while");
}

}  // namespace

void StructureControlFlow(ModuleOp top) {
  const std::vector<Operation*> ops = Descendants(top);
  for (Operation* op : llvm::reverse(ops)) {
    for (Region& region : op->getRegions()) {
      if (!region.empty() && !region.hasOneBlock()) Structure(region);
    }
    auto inlined = dyn_cast<scf::ExecuteRegionOp>(op);
    if (!inlined) continue;
    Block& body = inlined.getRegion().front();
    Expect(isa<scf::YieldOp>(body.back()), op, "it must end in scf.yield");
    op->replaceAllUsesWith(body.back().getOperands());
    body.back().erase();
    op->getBlock()->getOperations().splice(op->getIterator(), body.getOperations());
    op->erase();
  }
}

}  // namespace tileweave::pto
