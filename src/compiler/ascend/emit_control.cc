// Loops, branches and calls, and the variables that carry values through them.
#include "compiler/ascend/emitter.h"

namespace tileweave::pto {

namespace {

const char* MacroOf(Core core) { return core == Core::kCube ? "__DAV_CUBE__" : "__DAV_VEC__"; }

void ExpectOwnStrides(Operation* op, Value value) {
  const auto tile = dyn_cast<TileType>(value.getType());
  Expect(!tile || StorageFormat(value) == tile.getFormat(), op,
         "{} is a window with the strides of a larger tile, which another function cannot know",
         Mention(value));
}

}  // namespace

void FunctionEmitter::EmitBlock(Block& block, ValueRange yielded_to) {
  for (Operation& op : block) {
    if (isa<scf::YieldOp>(op)) {
      Assign(yielded_to, op.getOperands(), &op);
    } else if (!isa<scf::ConditionOp>(op)) {
      EmitOp(&op);
    }
  }
}

void FunctionEmitter::EmitNested(Region& region, ValueRange yielded_to) {
  ++indent_;
  EmitBlock(region.front(), yielded_to);
  --indent_;
}

void FunctionEmitter::EmitOp(Operation* op) {
  if (const auto reason = op->getAttrOfType<mlir::StringAttr>(kReasonAttr))
    Line("// {}", CommentText(reason));
  if (const Instruction instruction(op); instruction) return EmitOnItsCore(instruction);
  if (auto loop = dyn_cast<scf::ForOp>(op)) return EmitFor(loop);
  if (auto loop = dyn_cast<scf::WhileOp>(op)) return EmitWhile(loop);
  if (auto call = dyn_cast<func::CallOp>(op)) return EmitCall(call);
  if (isa<scf::IfOp, scf::IndexSwitchOp>(op)) return EmitBranch(op);
  if (isa<CubeSectionOp, VectorSectionOp>(op)) {
    return EmitGuarded(CoreOf(op->getParentOp()) == Core::kAny ? CoreOf(op) : Core::kAny,
                       op->getRegion(0).front());
  }
  if (isa<func::ReturnOp>(op)) {
    for (const Value result : op->getOperands()) {
      ExpectOwnStrides(op, result);
      Line("return {};", Of(result));
    }
  } else if (op->getName().getStringRef() == "ub.poison") {
    DeclareVariable(op->getResult(0));
  } else if (isa<arith::SelectOp>(op) && !IsScalar(op->getResult(0).getType())) {
    EmitBranch(op);
  } else if (!EmitHandle(op) && !EmitSync(op)) {
    EmitArithmetic(op);
  }
}

void FunctionEmitter::EmitGuarded(Core core, Block& block) {
  if (core == Core::kAny) return EmitBlock(block);
  const char* macro = MacroOf(core);
  Line("#if defined({})", macro);
  // A section of flags alone does not touch the masks.
  if (core == Core::kVector &&
      llvm::any_of(block, [](Operation& op) { return !FlagUseOf(&op) && !BarrierOf(&op); })) {
    Line("set_mask_norm();");
    Line("set_vector_mask(-1, -1);");
  }
  EmitBlock(block);
  Line("#endif  // {}", macro);
}

// Both kinds of core run a function with sections. Outside them, an op runs where its tiles are.
void FunctionEmitter::EmitOnItsCore(const Instruction& op) {
  const Core core = op.NeededCore();
  if (!has_sections_ || core == Core::kAny || CoreOf(op.op()) != Core::kAny)
    return EmitInstruction(op);
  Line("#if defined({})", MacroOf(core));
  EmitInstruction(op);
  for (const Value result : op.op()->getResults()) {
    Line("#else");
    Line("{} {}{{}};", TypeCpp(result), Of(result));
  }
  Line("#endif  // {}", MacroOf(core));
}

void FunctionEmitter::DeclareVariable(Value value) {
  const std::string type = TypeCpp(value), name = NameFor(value);
  if (!IsView(value.getType()))
    return Line("{} {}{};", type, name, isa<TileType>(value.getType()) ? "" : "{}");
  View view = VariableView(value, name);
  view.data = names_.Take(view.data);
  Line("{} {} = nullptr;", PointerCpp(ElementType(value.getType()), Space::kGlobal), view.data);
  for (std::string& part : llvm::concat<std::string>(view.shape, view.strides)) {
    if (llvm::isDigit(part[0])) continue;
    part = names_.Take(part);
    Line("int64_t {} = 0;", part);
  }
  views_[value] = view;
}

void FunctionEmitter::Alias(Value value, Value variable) {
  if (IsView(value.getType())) return DefineView(value, views_.lookup(variable));
  expressions_[value] = Of(variable);
}

void FunctionEmitter::Assign(ValueRange targets, ValueRange sources, Operation* at) {
  SmallVector<std::pair<std::string, std::string>> moves;
  for (const auto [target, source] : llvm::zip(targets, sources)) {
    if (Origins(source, 1).empty()) continue;
    if (!IsView(target.getType())) {
      Expect(
          TypeCpp(target) == TypeCpp(source), at,
          "{} and another tile that may take its place are windows of tiles with different strides",
          Mention(source));
      moves.emplace_back(Of(target), Of(source));
      continue;
    }
    const View to = views_.lookup(target), from = views_.lookup(source);
    Expect(to.shape.size() == from.shape.size(), at,
           "{} has fewer extents than its source, so it cannot pass through a branch or a loop",
           Mention(source));
    moves.emplace_back(to.data, from.data);
    for (size_t i = 0; i < to.shape.size(); ++i) {
      moves.emplace_back(to.shape[i], from.shape[i]);
      moves.emplace_back(to.strides[i], from.strides[i]);
    }
  }
  llvm::erase_if(moves, [](const auto& move) {
    return move.first == move.second || llvm::isDigit(move.first[0]);
  });
  // All sources are read before any target changes.
  llvm::StringSet<> changed;
  for (auto& [target, source] : moves) {
    const bool is_name = llvm::all_of(source, [](char c) { return llvm::isAlnum(c) || c == '_'; });
    if (is_name ? changed.contains(source)
                : !changed.empty() && isa<scf::YieldOp>(at) &&
                      isa<mlir::LoopLikeOpInterface>(at->getParentOp())) {
      const std::string copy = names_.Take("next");
      Line("const auto {} = {};", copy, source);
      source = copy;
    }
    changed.insert(target);
  }
  for (const auto& [target, source] : moves) Line("{} = {};", target, source);
}

void FunctionEmitter::EmitFor(scf::ForOp loop) {
  // The results are the variables, and the body sees them under the same names.
  const ValueRange carried = loop.getRegionIterArgs();
  for (const Value variable : carried) DeclareVariable(variable);
  Assign(carried, loop.getInitArgs(), loop);
  const Value counter = loop.getInductionVar();
  Line("for ({0} {1} = {2}; {1} < {3}; {1} += {4}) {{", ScalarCpp(counter.getType()),
       NameFor(counter), Of(loop.getLowerBound()), Of(loop.getUpperBound()), Of(loop.getStep()));
  ++indent_;
  for (const Value variable : carried) Alias(variable, variable);
  EmitBlock(*loop.getBody(), carried);
  --indent_;
  Line("}}");
  for (const auto [result, variable] : llvm::zip(loop.getResults(), carried))
    Alias(result, variable);
}

void FunctionEmitter::EmitWhile(scf::WhileOp loop) {
  const ValueRange carried = loop.getBeforeArguments(), results = loop.getResults();
  for (const Value variable : carried) DeclareVariable(variable);
  for (const Value variable : results) DeclareVariable(variable);
  Assign(carried, loop.getInits(), loop);
  Line("while (true) {{");
  ++indent_;
  for (const Value variable : carried) Alias(variable, variable);
  EmitBlock(*loop.getBeforeBody());
  Assign(results, loop.getConditionOp().getArgs(), loop.getConditionOp());
  Line("if (!{}) break;", Of(loop.getConditionOp().getCondition()));
  for (const auto [argument, variable] : llvm::zip(loop.getAfterArguments(), results))
    Alias(argument, variable);
  EmitBlock(*loop.getAfterBody(), carried);
  --indent_;
  Line("}}");
  for (const Value variable : results) Alias(variable, variable);
}

void FunctionEmitter::EmitBranch(Operation* branch) {
  const ValueRange results = branch->getResults();
  const std::string selector = Of(branch->getOperand(0));
  for (const Value variable : results) DeclareVariable(variable);
  const auto arm = [&](unsigned index) {
    if (branch->getNumRegions() > 0) return EmitNested(branch->getRegion(index), results);
    ++indent_;
    Assign(results, branch->getOperand(index + 1), branch);
    --indent_;
  };
  if (auto cases = dyn_cast<scf::IndexSwitchOp>(branch)) {
    for (const auto [i, value] : llvm::enumerate(cases.getCases())) {
      Line("{}if ({} == {}) {{", i > 0 ? "} else " : "", selector,
           IntegerLiteral(value, cases.getArg().getType()));
      arm(i + 1);
    }
    Line("{}{{", cases.getCases().empty() ? "" : "} else ");
    arm(0);
  } else {
    Line("if ({}) {{", selector);
    arm(0);
    if (branch->getNumRegions() == 0 || !branch->getRegion(1).empty()) {
      Line("}} else {{");
      arm(1);
    }
  }
  Line("}}");
  for (const Value variable : results) Alias(variable, variable);
}

void FunctionEmitter::EmitCall(func::CallOp call) {
  SmallVector<std::string> arguments;
  func::FuncOp callee = file_.functions.Callee(call);
  for (const auto [i, operand] : llvm::enumerate(call.getOperands())) {
    ExpectOwnStrides(call, operand);
    if (!IsView(operand.getType())) {
      arguments.push_back(Of(operand));
      continue;
    }
    const View view = views_.lookup(operand);
    const std::string layout = LayoutCpp(operand, view);
    Expect(
        layout == "Layout::ND" || callee.isExternal() ||
            layout == LayoutCpp(callee.getArgument(i), VariableView(callee.getArgument(i), "view")),
        call,
        "{} has {}, which the called function cannot know. Give its load or store that `layout`",
        Mention(operand), layout);
    Expect(!IsPair(ElementOf(operand.getType())), call,
           "a view of FP4 cannot be passed to a function; pass its pointer");
    arguments.push_back(fmt::format("{{{}}}", TensorArguments(view)));
  }
  const std::string expression =
      fmt::format("{}({})", file_.function_names[callee], fmt::join(arguments, ", "));
  if (call.getNumResults() == 0) return Line("{};", expression);
  Define(call.getResult(0), expression);
}

}  // namespace tileweave::pto
