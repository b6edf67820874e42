#include <filesystem>

#include "base/check.h"
#include "base/output_file.h"
#include "compiler/ascend/emit.h"
#include "compiler/driver/commands.h"
#include "compiler/driver/pipeline.h"
#include "compiler/vpto/record.h"
#include "compiler/sim/launch.h"
#include "mlir/Bytecode/BytecodeWriter.h"

namespace tileweave::pto {
namespace {

void KeepIdentities(ModuleOp top) {
  for (func::FuncOp function : All<func::FuncOp>(top)) {
    if (function.isExternal()) continue;
    for (const BlockArgument argument : function.getArguments()) {
      if (const StringRef name = IdentityOf({}, argument); !name.empty())
        function.setArgAttr(argument.getArgNumber(), kIdentityAttr,
                            mlir::StringAttr::get(top.getContext(), name));
    }
  }
}

}  // namespace

void WriteOutput(const std::string& path, std::string_view content) {
  std::error_code error;
  if (path != "-" && !std::filesystem::is_other(path, error))
    return internal::WriteFile(path, content);
  llvm::raw_fd_ostream out(path, error);
  if (!error) {
    (out << content).flush();
    error = out.error();
    out.clear_error();
  }
  internal::Require(!error, "cannot write {}: {}", path == "-" ? "the output" : path,
                    error.message());
}

int CompileCommand(ArrayRef<const char*> arguments) {
  PipelineFlags flags;
  flags.syncs_by_default = true;
  CommandFlag<std::string> output("o", "Where to write; standard output by default", "FILE");
  CommandFlag<bool> emit_ir("emit-pto-ir",
                            "Write the IR, with its addresses and sync, instead of C++");
  CommandFlag<bool> emit_bytecode("emit-bytecode", "Write that IR as MLIR bytecode");
  CommandFlag<bool> emit_vpto("emit-vpto", "With --pto-backend=vpto, write the IR of the register level");
  flags.Parse("compile", arguments, "Compiles a .pto file to C++ for Ascend's pto-isa.");
  const std::string path = output.empty() ? "-" : output.getValue();
  if (emit_bytecode && flags.json && path == "-")
    throw UsageError("with --json, bytecode needs -o FILE");
  if (std::error_code error; std::filesystem::equivalent(flags.file.getValue(), path, error))
    throw UsageError("-o names the input file");

  if (emit_vpto && !flags.UsesVpto()) throw UsageError("--emit-vpto needs --pto-backend=vpto");
  const bool writes_ir = emit_ir || emit_vpto;
  // Nothing is gained by taking the IR apart before the process ends.
  static auto* const compilation = new Compilation(flags);
  llvm::json::Object fields;
  const bool ok = compilation->Run() && compilation->Then([&] {
    std::string text;
    llvm::raw_string_ostream stream(text);
    if (emit_bytecode || writes_ir) KeepIdentities(compilation->module());
    if (emit_bytecode) {
      internal::Require(succeeded(mlir::writeBytecodeToFile(compilation->module(), stream)),
                        "cannot write bytecode");
    } else if (writes_ir) {
      compilation->module().print(stream, mlir::OpPrintingFlags().assumeVerified());
    } else {
      internal::Require(!flags.UsesVpto(), "a device object needs the vendor's compiler, so this one stops at the IR: give --emit-vpto");
      if (Operation* first = FirstRegisterUse(compilation->module()))
        Refuse(first, "pto-isa's C++ has no register level; give --pto-backend=vpto --emit-vpto");
      text = EmitAscend(compilation->module());
    }
    if (flags.json && path == "-") {
      fields["output"] = std::move(text);
    } else {
      WriteOutput(path, text);
    }
  });
  return compilation->Finish(ok, std::move(fields));
}

}  // namespace tileweave::pto
