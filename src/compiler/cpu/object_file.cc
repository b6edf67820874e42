#include "compiler/cpu/object_file.h"

#include "base/check.h"
#include "compiler/cpu/lowering.h"
#include "compiler/tile/rewrites.h"
#include "llvm-c/Core.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Module.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"

namespace tileweave::cpu {
namespace {

// The loops are vector code already, so they need only tidying.
constexpr const char* kPasses =
    "function(lower-expect,sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa("
    "loop-rotate,"
    "licm),gvn,instcombine<no-verify-fixpoint>,simplifycfg)";

// The strings and the machine are left to the end of the process.
LLVMTargetMachineRef MakeMachine(const std::string& cpu) {
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  const char* triple = LLVMGetDefaultTargetTriple();
  LLVMTargetRef target = nullptr;
  char* error = nullptr;
  internal::Require(LLVMGetTargetFromTriple(triple, &target, &error) == 0, "LLVM has no target {}",
                    triple);
  return LLVMCreateTargetMachine(target, triple, cpu.empty() ? LLVMGetHostCPUName() : cpu.c_str(),
                                 cpu.empty() ? LLVMGetHostCPUFeatures() : "",
                                 LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault);
}

void ConvertToLlvmDialect(ModuleOp top) {
  MLIRContext* context = top.getContext();
  mlir::LLVMTypeConverter types(context);
  mlir::RewritePatternSet patterns(context);
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::populateMathToLLVMConversionPatterns(types, patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  mlir::LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  internal::Require(succeeded(mlir::applyFullConversion(top, target, std::move(patterns))),
                    "internal error: the kernel has an op that a CPU does not");
}

void ExportImage(llvm::Module& module, int64_t tile_bytes) {
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.setLinkage(llvm::Function::InternalLinkage);
    // The services throw through it.
    function.setUWTableKind(llvm::UWTableKind::Default);
  }
  llvm::Type* word = llvm::Type::getInt64Ty(module.getContext());
  llvm::Constant* image = llvm::ConstantStruct::getAnon(
      {llvm::ConstantInt::get(word, internal::kKernelAbiVersion),
       llvm::ConstantInt::get(word, tile_bytes), module.getFunction("block")});
  cast<llvm::GlobalVariable>(module.getOrInsertGlobal("tileweave_kernel", image->getType()))
      ->setInitializer(image);
}

// The GEMM driver widens a second factor of 16 bits as it reads it, which saves a copy in FP32.
void LeaveFactorsNarrow(FuncOp kernel) {
  for (MatmulOp product : All<MatmulOp>(kernel)) {
    auto convert = product.getRhs().getDefiningOp<ConvertOp>();
    if (!convert || ElementOf(convert) != Element::kF32) continue;
    const Element source = ElementOf(convert.getSource());
    if (source == Element::kF16 || source == Element::kBf16)
      product.getRhsMutable().assign(convert.getSource());
  }
}

}  // namespace

std::string EmitNative(ModuleOp top, const std::string& cpu, Stage stage) {
  top.getContext()->loadDialect<mlir::vector::VectorDialect, mlir::cf::ControlFlowDialect>();
  const FuncOp kernel = KernelOf(top);
  ExpandMath(kernel, false);
  LeaveFactorsNarrow(kernel);
  RemoveDeadOps(kernel);
  const int64_t tile_bytes = Lowering(kernel).Run();
  internal::Require(succeeded(mlir::verify(top)),
                    "internal error: the generated code is malformed");
  if (stage == Stage::kVectors) {
    RemoveDeadOps(top);
    std::string text;
    llvm::raw_string_ostream(text) << top;
    return text;
  }
  ConvertToLlvmDialect(top);
  mlir::registerBuiltinDialectTranslation(*top.getContext());
  mlir::registerLLVMDialectTranslation(*top.getContext());
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> translated =
      mlir::translateModuleToLLVMIR(top, context, "kernel");
  internal::Require(translated != nullptr,
                    "internal error: the generated code cannot be translated");
  llvm::Module& module = *translated;
  LLVMTargetMachineRef machine = MakeMachine(cpu);
  module.setTargetTriple(LLVMGetTargetMachineTriple(machine));
  LLVMSetModuleDataLayout(llvm::wrap(&module), LLVMCreateTargetDataLayout(machine));
  ExportImage(module, tile_bytes);
  internal::Require(LLVMRunPasses(llvm::wrap(&module), kPasses, machine,
                                  LLVMCreatePassBuilderOptions()) == nullptr,
                    "LLVM's passes failed");
  if (stage == Stage::kLlvm) return LLVMPrintModuleToString(llvm::wrap(&module));
  LLVMMemoryBufferRef object = nullptr;
  char* error = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, llvm::wrap(&module), LLVMObjectFile, &error,
                                          &object) != 0)
    throw std::runtime_error(error);
  return {LLVMGetBufferStart(object), LLVMGetBufferSize(object)};
}

}  // namespace tileweave::cpu
