// The function, its control flow and its scalars.
#include "base/kernel_abi.h"
#include "compiler/cpu/lowering.h"
#include "llvm/ADT/StringSwitch.h"

namespace tileweave::pto {

llvm::Type* Lowering::TypeOf(Value value) {
  const Type type = value.getType();
  if (isa<PointerType>(type)) return b_.getPtrTy();
  if (type.isIntOrIndex()) return b_.getIntNTy(type.isIndex() ? 64 : type.getIntOrFloatBitWidth());
  if (type.isF64()) return b_.getDoubleTy();
  if (!type.isF32() && !type.isF16() && !type.isBF16())
    throw Refusal{value.getLoc(), fmt::format("the CPU back end cannot pass {} as a value", type)};
  // Narrow floats are held wide, and rounded when they are made.
  return b_.getFloatTy();
}

Ssa Lowering::Variable(llvm::Type* type) {
  return CodeBuilder(&code_->getEntryBlock(), code_->getEntryBlock().begin()).CreateAlloca(type);
}

Ssa Lowering::Field(size_t offset, llvm::Type* type) {
  llvm::LoadInst* load = b_.CreateLoad(type, b_.CreatePtrAdd(code_->getArg(0), Index(offset)));
  load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(b_.getContext(), {}));
  return load;
}

void Lowering::CallService(size_t offset, ArrayRef<Ssa> arguments) {
  SmallVector<Ssa> all = {code_->getArg(0)};
  llvm::append_range(all, arguments);
  const auto types = llvm::map_to_vector(all, [](Ssa each) { return each->getType(); });
  b_.CreateCall(llvm::FunctionType::get(b_.getVoidTy(), types, false), Field(offset, b_.getPtrTy()),
                all);
}

void Lowering::Fail(Operation* op, StringRef message) {
  const mlir::FileLineColLoc at = Position(op->getLoc());
  const std::string text = at ? fmt::format("{}:{}:{}: error: {}", at.getFilename().strref(),
                                            at.getLine(), at.getColumn(), message)
                              : message.str();
  CallService(offsetof(internal::BlockFrame, fail), {b_.CreateGlobalString(text)});
  b_.CreateUnreachable();
  b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", code_));
}

void Lowering::If(Ssa condition, llvm::function_ref<void()> then,
                  llvm::function_ref<void()> otherwise) {
  const auto make = [&] { return llvm::BasicBlock::Create(b_.getContext(), "", code_); };
  llvm::BasicBlock *yes = make(), *no = make(), *after = make();
  b_.CreateCondBr(condition, yes, no);
  for (const auto& [block, body] : {std::pair(yes, then), std::pair(no, otherwise)}) {
    b_.SetInsertPoint(block);
    if (body) body();
    b_.CreateBr(after);
  }
  b_.SetInsertPoint(after);
}

void Lowering::For(Ssa first, Ssa end, Ssa step, llvm::function_ref<void(Ssa)> body) {
  const auto make = [&] { return llvm::BasicBlock::Create(b_.getContext(), "", code_); };
  llvm::BasicBlock *before = b_.GetInsertBlock(), *head = make(), *trip = make(), *after = make();
  b_.CreateBr(head);
  b_.SetInsertPoint(head);
  llvm::PHINode* counter = b_.CreatePHI(first->getType(), 2);
  counter->addIncoming(first, before);
  b_.CreateCondBr(b_.CreateICmpSLT(counter, end), trip, after);
  b_.SetInsertPoint(trip);
  body(counter);
  counter->addIncoming(b_.CreateNSWAdd(counter, step), b_.GetInsertBlock());
  b_.CreateBr(head);
  b_.SetInsertPoint(after);
}

void Lowering::LowerBlock(Block& block, ArrayRef<Ssa> variables) {
  for (Operation& op : block) {
    if (op.hasTrait<mlir::OpTrait::IsTerminator>()) {
      for (const auto [value, variable] : llvm::zip(op.getOperands(), variables))
        b_.CreateStore(Of(value), variable);
    } else if (isa<scf::ForOp, scf::IfOp>(op)) {
      LowerRegions(&op);
    } else if (const Instruction instruction(&op); instruction) {
      LowerInstruction(instruction);
    } else if (!FlagUseOf(&op) && !BarrierOf(&op) && !isa<FenceOp>(op) && !LowerHandle(&op)) {
      Expect(isa<arith::ArithDialect>(op.getDialect()) && op.getNumResults() == 1, &op,
             "the CPU back end does not have this op");
      const Ssa result = LowerArithmetic(&op);
      values_[op.getResult(0)] = result;
    }
  }
}

void Lowering::LowerRegions(Operation* op) {
  const SmallVector<Ssa> variables =
      llvm::map_to_vector(op->getResults(), [&](Value result) { return Variable(TypeOf(result)); });
  const auto bind = [&](ValueRange names) {
    for (const auto [name, variable] : llvm::zip(names, variables))
      values_[name] = b_.CreateLoad(TypeOf(name), variable);
  };
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    for (const auto [start, variable] : llvm::zip(loop.getInitArgs(), variables))
      b_.CreateStore(Of(start), variable);
    For(Of(loop.getLowerBound()), Of(loop.getUpperBound()), Of(loop.getStep()), [&](Ssa counter) {
      values_[loop.getInductionVar()] = counter;
      bind(loop.getRegionIterArgs());
      LowerBlock(*loop.getBody(), variables);
    });
  } else {
    const auto arm = [&](unsigned index) {
      if (!op->getRegion(index).empty()) LowerBlock(op->getRegion(index).front(), variables);
    };
    If(Of(op->getOperand(0)), [&] { arm(0); }, [&] { arm(1); });
  }
  bind(op->getResults());
}

Ssa Lowering::LowerArithmetic(Operation* op) {
  using Code = llvm::Instruction;
  const Value result = op->getResult(0);
  llvm::Type* type = TypeOf(result);
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    if (auto real = dyn_cast<mlir::FloatAttr>(constant.getValue()))
      return llvm::ConstantFP::get(type, real.getValueAsDouble());
    return llvm::ConstantInt::get(type, cast<mlir::IntegerAttr>(constant.getValue()).getValue());
  }
  const Ssa x = Of(op->getOperand(0)), y = Of(op->getOperands().back());
  const StringRef name = op->getName().stripDialect();
  const auto rounded = [&](Ssa value) {
    return type->isFloatTy() ? Widen(b_, Narrow(b_, value, ElementOf(result.getType())),
                                     ElementOf(result.getType()))
                             : value;
  };
  const Code::BinaryOps code = llvm::StringSwitch<Code::BinaryOps>(name)
                                   .Case("addi", Code::Add)
                                   .Case("subi", Code::Sub)
                                   .Case("muli", Code::Mul)
                                   .Case("divsi", Code::SDiv)
                                   .Case("remsi", Code::SRem)
                                   .Case("andi", Code::And)
                                   .Case("ori", Code::Or)
                                   .Case("xori", Code::Xor)
                                   .Case("addf", Code::FAdd)
                                   .Case("subf", Code::FSub)
                                   .Case("mulf", Code::FMul)
                                   .Case("divf", Code::FDiv)
                                   .Default(Code::BinaryOpsEnd);
  if (code != Code::BinaryOpsEnd) return rounded(b_.CreateBinOp(code, x, y));
  if (name == "select") return b_.CreateSelect(x, Of(op->getOperand(1)), y);
  if (name == "minsi" || name == "maxsi")
    return Apply(b_, name.take_front(3), Element::kI64, {x, y});
  if (name == "minimumf" || name == "maximumf")
    return Apply(b_, name.take_front(3), Element::kF32, {x, y});
  if (name == "index_cast") return b_.CreateSExtOrTrunc(x, type);
  if (name == "extui") return b_.CreateZExt(x, type);
  if (name == "extf" || name == "truncf") return rounded(b_.CreateFPCast(x, type));
  if (name == "sitofp") return rounded(b_.CreateSIToFP(x, type));
  if (name == "fptosi")
    return b_.CreateIntrinsic(llvm::Intrinsic::fptosi_sat, {type, x->getType()}, {x});
  if (name == "floordivsi") {
    const Ssa zero = llvm::ConstantInt::get(type, 0);
    const Ssa below = b_.CreateAnd(b_.CreateICmpNE(b_.CreateSRem(x, y), zero),
                                   b_.CreateICmpSLT(b_.CreateXor(x, y), zero));
    return b_.CreateSub(b_.CreateSDiv(x, y), b_.CreateZExt(below, type));
  }
  if (auto compare = dyn_cast<arith::CmpFOp>(op)) {
    const StringRef mode = arith::stringifyCmpFPredicate(compare.getPredicate());
    Expect(llvm::is_contained(Words("oeq une olt ole ogt oge"), mode), op,
           "the CPU back end does not have the predicate {}", mode);
    return CompareLanes(b_, mode.take_back(2), Element::kF32, x, y);
  }
  auto compare = dyn_cast<arith::CmpIOp>(op);
  Expect(compare != nullptr, op, "the CPU back end does not have this op");
  const StringRef mode = arith::stringifyCmpIPredicate(compare.getPredicate());
  return CompareLanes(b_, mode.take_back(2), mode.starts_with("u") ? Element::kU64 : Element::kI64,
                      x, y);
}

void Lowering::Run() {
  code_ = llvm::Function::Create(
      llvm::FunctionType::get(b_.getVoidTy(), {b_.getPtrTy(), b_.getPtrTy()}, false),
      llvm::Function::InternalLinkage, function_.getSymName() + ".block", module_);
  // The services throw through it.
  code_->setUWTableKind(llvm::UWTableKind::Default);
  b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", code_));
  for (const BlockArgument argument : function_.getArguments()) {
    llvm::Type* type = TypeOf(argument);
    const Ssa word =
        b_.CreateConstGEP1_64(b_.getInt64Ty(), code_->getArg(1), argument.getArgNumber());
    values_[argument] = type->isFloatTy()
                            ? b_.CreateFPTrunc(b_.CreateLoad(b_.getDoubleTy(), word), type)
                            : b_.CreateLoad(type, word);
  }
  LowerBlock(function_.front(), {});
  b_.CreateRetVoid();
  llvm::Constant* image = llvm::ConstantStruct::getAnon(
      {b_.getInt64(internal::kKernelAbiVersion), b_.getInt64(tile_bytes_), code_});
  cast<llvm::GlobalVariable>(module_.getOrInsertGlobal("tileweave_kernel", image->getType()))
      ->setInitializer(image);
}

}  // namespace tileweave::pto
