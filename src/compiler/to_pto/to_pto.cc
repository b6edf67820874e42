#include "compiler/to_pto/to_pto.h"

#include "compiler/ir/room.h"
#include "compiler/tile/doubles.h"
#include "compiler/tile/rewrites.h"
#include "compiler/to_pto/lowering.h"
#include "compiler/to_pto/prepare.h"

namespace tileweave::to_pto {

Additions LowerToPto(ModuleOp top, Target target) {
  FuncOp function = tile::KernelOf(top);
  OpBuilder builder(top.getContext());
  top.getContext()->loadDialect<pto::PtoDialect, tile::TileDialect>();
  Additions additions;
  tile::RemoveDeadOps(function);
  CutProducts(function, target.roomy);
  if (!target.roomy) RemoveDoubles(function, additions);
  tile::ExpandMath(function, true);
  tile::RemoveDeadOps(function);

  VectorUnit unit(function, target, additions);
  SplitHints hints;
  Lowering(unit, hints).Run();
  tile::EraseTileOps(function);
  PlaceOnCores(unit, hints);

  function.setType(builder.getFunctionType(function.front().getArgumentTypes(), {}));
  for (const BlockArgument argument : function.getArguments()) {
    if (isa<pto::PointerType>(argument.getType()))
      function.setArgAttr(argument.getArgNumber(), "llvm.noalias", builder.getUnitAttr());
  }
  function.walk([](Operation* op) { op->removeAttr(tile::kRoughAttr); });
  function->setAttr("pto.entry", builder.getUnitAttr());
  top->setAttr("pto.target_arch",
               builder.getStringAttr(target.arch == pto::Arch::kA5 ? "a5" : "a3"));
  if (target.roomy) top->setAttr(pto::kRoomyAttr, builder.getUnitAttr());
  return additions;
}

}  // namespace tileweave::to_pto
