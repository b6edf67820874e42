// tileweave-opt runs single passes, as mlir-opt does. It is for work on the compiler: unlike
// `tileweave compile`, it trusts its input, and its flags may change.
#include "compiler/ir/dialect.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/passes.h"
#include "compiler/tile/rewrites.h"
#include "compiler/to_pto/to_pto.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

namespace tileweave::pto {
namespace {

using Step = std::function<void(ModuleOp)>;

class StepPass : public mlir::PassWrapper<StepPass, mlir::OperationPass<ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StepPass)

  StepPass(StringRef flag, StringRef help, bool verify_first, Step step)
      : flag_(flag), help_(help), verify_first_(verify_first), step_(std::move(step)) {}

  StringRef getArgument() const override { return flag_; }
  StringRef getDescription() const override { return help_; }
  void getDependentDialects(mlir::DialectRegistry& registry) const override {
    registry.insert<PtoDialect, mlir::cf::ControlFlowDialect, mlir::ub::UBDialect>();
    tile::RegisterDialects(registry);
  }

  void runOnOperation() override {
    if ((verify_first_ && failed(Verify(getOperation()))) ||
        failed(Reporting([&] { step_(getOperation()); })))
      signalPassFailure();
  }

 private:
  StringRef flag_, help_;
  bool verify_first_;
  Step step_;
};

void Register(StringRef flag, StringRef help, const Step& step, bool verify_first = true) {
  mlir::registerPass([=] { return std::make_unique<StepPass>(flag, help, verify_first, step); });
}

}  // namespace
}  // namespace tileweave::pto

int main(int argc, char** argv) {
  using namespace tileweave::pto;
  static llvm::cl::opt<int> event_ids("event-ids", llvm::cl::desc("For --pto-insert-sync"),
                                      llvm::cl::init(kNumEventIds));
  static llvm::cl::opt<bool> explain("explain-sync", llvm::cl::desc("For --pto-insert-sync"));
  Register("pto-structure-control-flow", "Turn cf into scf", StructureControlFlow, false);
  Register("pto-verify", "Check the rules of the target", [](ModuleOp) {});
  Register("pto-check-flags", "Check hand-written flags",
           [](ModuleOp top) { CheckFlags(top, true); });
  Register("pto-plan-memory", "Assign addresses",
           [](ModuleOp top) { PlanMemory(top, Addresses::kPlanned); });
  Register("pto-check-addresses", "Check a program of level 3",
           [](ModuleOp top) { PlanMemory(top, Addresses::kGiven); });
  Register("pto-insert-sync", "Insert flags and barriers", [](ModuleOp top) {
    InsertSync(top, {std::clamp<int>(event_ids, 1, kNumEventIds), explain});
  });
  Register(
      "tile-expand-math", "Rewrite functions in simpler ones",
      [](ModuleOp top) { tileweave::tile::ExpandMath(tileweave::tile::KernelOf(top), false); },
      false);
  for (const Arch arch : {Arch::kA3, Arch::kA5}) {
    Register(
        arch == Arch::kA3 ? "tile-to-a3" : "tile-to-a5", "Place tiles, and split between the cores",
        [=](ModuleOp top) { tileweave::to_pto::LowerToPto(top, {arch}); }, false);
  }
  mlir::DialectRegistry registry;
  RegisterDialects(registry);
  tileweave::tile::RegisterDialects(registry);
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Runs passes of the tile compiler.\n", registry));
}
