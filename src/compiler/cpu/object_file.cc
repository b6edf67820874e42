#include "compiler/cpu/object_file.h"

#include "base/check.h"
#include "compiler/cpu/lowering.h"
#include "llvm-c/Core.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/IR/Verifier.h"

namespace tileweave::pto {
namespace {

// The loops are vector code already, so they need only tidying.
constexpr const char* kPasses =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,"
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

}  // namespace

std::string EmitNative(ModuleOp top, const std::string& cpu, bool as_text) {
  const std::vector<func::FuncOp> functions = Functions(top).all();
  Expect(functions.size() == 1 && !func::FuncOp(functions[0]).isExternal(), top,
         "the CPU back end takes one function, with a body");
  LLVMTargetMachineRef machine = MakeMachine(cpu);
  llvm::LLVMContext context;
  llvm::Module module("kernel", context);
  module.setTargetTriple(LLVMGetTargetMachineTriple(machine));
  LLVMSetModuleDataLayout(llvm::wrap(&module), LLVMCreateTargetDataLayout(machine));
  Lowering(functions[0], module).Run();
  internal::Require(!llvm::verifyModule(module, &llvm::errs()),
                    "internal error: the generated code is malformed");
  internal::Require(LLVMRunPasses(llvm::wrap(&module), kPasses, machine,
                                  LLVMCreatePassBuilderOptions()) == nullptr,
                    "LLVM's passes failed");
  if (as_text) return LLVMPrintModuleToString(llvm::wrap(&module));
  LLVMMemoryBufferRef object = nullptr;
  char* error = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, llvm::wrap(&module), LLVMObjectFile, &error,
                                          &object) != 0)
    throw std::runtime_error(error);
  return {LLVMGetBufferStart(object), LLVMGetBufferSize(object)};
}

}  // namespace tileweave::pto
