#include "compiler/sim/launch.h"

#include "base/check.h"
#include "base/text.h"
#include "llvm/ADT/SetVector.h"

#include "compiler/ir/constants.h"

namespace tileweave::pto {
namespace {

// Two vector cores that cannot tell each other apart would only do the same twice.
bool TellsSubblocksApart(Operation* op) {
  const Instruction instruction(op);
  if (instruction && (instruction.Integer("split") != 0 ||
                      (instruction.IsSet("accToVecMode") &&
                       instruction.Text("accToVecMode") != "single_mode_vec0")))
    return true;
  if (const RegisterOp own(op); own && own.FindClause("dst_mode") != nullptr) {
    const ValueRange core = own.FindClause("dst_mode")->operands;
    return core.empty() || ConstantOf(core[0]) != 0;
  }
  const auto id = op->getAttrOfType<mlir::IntegerAttr>("event_id");
  return isa<SubblockIndexOp>(op) || (id && IntegerOf(id) >= 16);
}

void ChooseCores(const Machine& machine, Launch& launch) {
  const std::vector<Operation*> ops =
      Reachable(machine.functions, {launch.cube, launch.vector, launch.any});
  for (Operation* op : ops) {
    if (!launch.any || !isa<func::FuncOp, CubeSectionOp, VectorSectionOp>(op)) continue;
    if (CoreOf(op) == Core::kCube) launch.cube = launch.any;
    if (CoreOf(op) == Core::kVector) launch.vector = launch.any;
  }
  if (launch.any && (launch.cube || launch.vector)) {
    // Ops outside all sections need their cores too.
    for (Operation* op : ops) {
      const Core core = CoreOf(op) != Core::kAny ? Core::kAny
                        : Instruction(op)        ? Instruction(op).NeededCore()
                        : RegisterOp(op)         ? RegisterOp(op).NeededCore()
                                                 : Core::kAny;
      if (core != Core::kAny) (core == Core::kCube ? launch.cube : launch.vector) = launch.any;
    }
    launch.any = nullptr;
  }
  if (!launch.vector) return;
  const bool is_told = llvm::any_of(launch.vector.getArguments(), [&](BlockArgument argument) {
    return IdentityOf(machine.options, argument) == "subblock_idx" && !argument.use_empty();
  });
  launch.vector_cores = is_told || llvm::any_of(ops, TellsSubblocksApart) ? 2 : 1;
}

}  // namespace

std::vector<Operation*> Reachable(const Functions& functions, ArrayRef<func::FuncOp> roots) {
  llvm::SetVector<Operation*> seen;
  for (const func::FuncOp root : roots) {
    if (root) seen.insert(root);
  }
  std::vector<Operation*> ops;
  for (size_t i = 0; i < seen.size(); ++i) {
    ops.push_back(seen[i]);
    for (Operation* op : Descendants(seen[i])) {
      ops.push_back(op);
      if (auto call = dyn_cast<func::CallOp>(op)) seen.insert(functions.Callee(call));
    }
  }
  return ops;
}

func::FuncOp Launch::main() const {
  if (any) return any;
  return !cube || (vector &&
                   func::FuncOp(vector).getNumArguments() > func::FuncOp(cube).getNumArguments())
             ? vector
             : cube;
}

std::vector<Launch> FindLaunches(const Machine& machine) {
  const Functions& functions = machine.functions;
  DenseSet<Operation*> called;
  for (const func::FuncOp function : functions.all()) {
    for (const func::CallOp call : pto::All<func::CallOp>(function))
      called.insert(functions.Callee(call));
  }
  const bool has_public = llvm::any_of(functions.all(), [](func::FuncOp function) {
    return function.isPublic() && !function.isExternal();
  });
  SmallVector<func::FuncOp> roots;
  for (func::FuncOp function : functions.all()) {
    const bool named = function.getSymName() == machine.options.kernel;
    if (!function.isExternal() &&
        (named || (!called.contains(function) && (function.isPublic() || !has_public))))
      roots.push_back(function);
  }
  // A cube and a vector function run together if a FIFO joins them, or if they signal and are
  // alone.
  DenseMap<Operation*, func::FuncOp> partners;
  for (const FifoEnd& end : machine.fifos.ends()) {
    if (end.peer != nullptr)
      partners[end.op->getParentOfType<func::FuncOp>()] =
          end.peer->op->getParentOfType<func::FuncOp>();
  }
  if (roots.size() == 2 && CoreOf(roots[0]) != CoreOf(roots[1]) && CoreOf(roots[0]) != Core::kAny &&
      CoreOf(roots[1]) != Core::kAny) {
    const std::vector<Operation*> ops = Reachable(functions, roots);
    const auto meets = [](Operation* op) { return isa<SyncSetOp, SetIntraBlockOp, SyncAllOp>(op); };
    if (llvm::any_of(ops, meets)) partners = {{roots[0], roots[1]}, {roots[1], roots[0]}};
  }
  std::vector<Launch> launches;
  DenseSet<Operation*> taken;
  for (func::FuncOp root : roots) {
    if ((!machine.options.kernel.empty() && root.getSymName() != machine.options.kernel) ||
        !taken.insert(root).second)
      continue;
    Launch& launch = launches.emplace_back();
    (CoreOf(root) == Core::kAny    ? launch.any
     : CoreOf(root) == Core::kCube ? launch.cube
                                   : launch.vector) = root;
    if (const func::FuncOp partner = partners.lookup(root);
        partner && !launch.any && llvm::is_contained(roots, partner)) {
      (launch.cube ? launch.vector : launch.cube) = partner;
      taken.insert(partner);
    }
    ChooseCores(machine, launch);
  }
  const auto names = llvm::map_to_vector(
      roots, [](func::FuncOp root) { return internal::Printable(root.getSymName()); });
  internal::Require(!launches.empty(), "the file has no kernel{}{}; it has: {}",
                    machine.options.kernel.empty() ? "" : " named ",
                    internal::Printable(machine.options.kernel),
                    names.empty() ? "none" : llvm::join(names, ", "));
  internal::Require(
      launches.size() == 1 ||
          (!machine.has_data && machine.options.arguments.empty() && !machine.options.trace),
      "the file has several kernels, so name one with --kernel: {}", llvm::join(names, ", "));
  return launches;
}

}  // namespace tileweave::pto
