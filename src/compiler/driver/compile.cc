#include <deque>
#include <filesystem>

#include "base/check.h"
#include "base/output_file.h"
#include "compiler/ascend/emit.h"
#include "compiler/driver/commands.h"
#include "compiler/driver/launch_flags.h"
#include "compiler/driver/lift.h"
#include "compiler/driver/tree.h"
#include "compiler/testcase/testcase.h"
#include "compiler/to_linalg/to_linalg.h"
#include "compiler/vpto/record.h"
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

struct OutputFlags {
  // Throws UsageError.
  void Check(const PipelineFlags& flags, const LaunchFlags& launch) const;
  std::string path() const { return output.empty() ? "-" : output.getValue(); }

  CommandFlag<std::string> output{"o", "Where to write; standard output by default", "FILE"};
  CommandFlag<bool> ir{"emit-pto-ir", "Write the IR, with its addresses and sync, instead of C++"};
  CommandFlag<bool> bytecode{"emit-bytecode", "Write that IR as MLIR bytecode"};
  CommandFlag<bool> vpto{"emit-vpto", "Lower to the register level, and write that IR"};
  CommandFlag<bool> linalg{"emit-linalg",
                           "Write the kernel in upstream's dialects: linalg on memrefs"};
  CommandFlag<bool> verify{"verify-only", "Check each op, and write nothing"};
  CommandFlag<bool> tree{
      "emit-tree",
      "With --json, give the ops as they are read; for tileweave.ir, and no stable format"};
  CommandFlag<std::string> testcase{
      "emit-testcase", "Write a new folder that builds, runs and checks the kernel", "DIR"};
  CommandFlag<std::string> run_mode{
      "run-mode", "Where that runs by default: an NPU, or pto-isa's CPU mode", "npu|cpu"};
};

void OutputFlags::Check(const PipelineFlags& flags, const LaunchFlags& launch) const {
  std::error_code error;
  if (bytecode && flags.json && path() == "-")
    throw UsageError("with --json, bytecode needs -o FILE");
  if (std::filesystem::equivalent(flags.file.getValue(), path(), error))
    throw UsageError("-o names the input file");
  if (vpto && !flags.UsesVpto()) throw UsageError("--emit-vpto needs --pto-backend=vpto");
  if (testcase.getNumOccurrences() > 0 && testcase.empty())
    throw UsageError("--emit-testcase needs the name of a folder");
  if (tree && !flags.json) throw UsageError("--emit-tree needs --json");
  if ((verify || tree) &&
      (ir || bytecode || vpto || linalg || !output.empty() || !testcase.empty()))
    throw UsageError("--verify-only and --emit-tree go with no other output");
  if (linalg && (ir || bytecode || flags.UsesVpto()))
    throw UsageError("--emit-linalg goes with no other output or back end");
  if (testcase.empty() && !linalg && !launch.kernel.empty())
    throw UsageError("--kernel is for --emit-testcase DIR and --emit-linalg");
  if (testcase.empty() && (launch.IsAnyGiven() || !run_mode.empty()))
    throw UsageError("arguments, ranks, blocks and --run-mode are for --emit-testcase DIR");
  if (testcase.empty()) return;
  if (ir || bytecode || vpto || linalg || !output.empty())
    throw UsageError("--emit-testcase goes with no other output");
  if (!run_mode.empty() && run_mode != "npu" && run_mode != "cpu")
    throw UsageError("--run-mode must be npu or cpu");
  const std::filesystem::path folder = testcase.getValue();
  internal::Require(!exists(folder, error) || (is_directory(folder) && is_empty(folder)),
                    "{} exists already, and is left as it is", folder.string());
}

void ExpectTileLevel(ModuleOp top, const PipelineFlags& flags) {
  internal::Require(
      !flags.UsesVpto(),
      "a device object needs the vendor's compiler, so this one stops at the IR: give --emit-vpto");
  if (Operation* first = FirstRegisterUse(top))
    Refuse(first, "pto-isa's C++ has no register level; give --emit-vpto");
}

std::string Emit(ModuleOp top, const PipelineFlags& flags, const OutputFlags& wanted,
                 const SimOptions& options) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (wanted.linalg) {
    const Machine machine(top, options);
    const Lifted lifted = Lift(machine, OnlyLaunch(machine));
    to_linalg::LowerToLinalg(*lifted.module);
    lifted.module.get().print(stream, mlir::OpPrintingFlags().assumeVerified().useLocalScope());
    return text + '\n';
  }
  if (!wanted.bytecode && !wanted.ir && !wanted.vpto) {
    ExpectTileLevel(top, flags);
    return EmitAscend(top);
  }
  KeepIdentities(top);
  if (wanted.bytecode) {
    internal::Require(succeeded(mlir::writeBytecodeToFile(top, stream)), "cannot write bytecode");
  } else {
    top.print(stream, mlir::OpPrintingFlags().assumeVerified());
  }
  return text;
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

int CompileCommand(ArrayRef<const char*> arguments, StringRef name) {
  PipelineFlags flags;
  OutputFlags wanted;
  LaunchFlags launch;
  flags.Parse(name, arguments, "Compiles a .pto file to C++ for Ascend's pto-isa.");
  flags.emits_vpto = wanted.vpto;
  flags.syncs_by_default = !wanted.linalg;
  wanted.Check(flags, launch);
  SimOptions options = launch.Options();

  // Nothing is gained by taking the IR apart before the process ends.
  static auto* const compilation = new Compilation(flags);
  llvm::json::Object fields;
  if (wanted.verify) return compilation->Finish(compilation->Read(), {});
  if (wanted.tree) {
    const bool ok = compilation->Parse() &&
                    compilation->Then([&] { fields["tree"] = TreeOf(compilation->module()); });
    return compilation->Finish(ok, std::move(fields));
  }
  bool is_sound = true;
  const bool ok = compilation->Run() && compilation->Then([&] {
    const ModuleOp top = compilation->module();
    if (!wanted.testcase.empty()) {
      ExpectTileLevel(top, flags);
      launch.ReadArguments(options);
      const std::optional<Sample> sample = TakeSample(top, options);
      is_sound = sample.has_value();
      if (sample)
        WriteTestcase(top, *sample, wanted.testcase.getValue(),
                      wanted.run_mode == "cpu" ? "cpu" : "npu");
    } else if (flags.json && wanted.path() == "-") {
      fields["output"] = Emit(top, flags, wanted, options);
    } else {
      WriteOutput(wanted.path(), Emit(top, flags, wanted, options));
    }
  });
  return compilation->Finish(ok && is_sound, std::move(fields));
}

int PtoasCommand(ArrayRef<const char*> arguments) {
  // What it takes for its own passes and for the vendor's compiler.
  std::deque<CommandFlag<std::string>> texts;
  std::deque<CommandFlag<bool>> switches;
  for (const StringRef name :
       Words("mlir-print-ir-after mlir-print-ir-before pto-insert-sync-debug bisheng-vf-auto-sync"))
    texts.emplace_back(name, "").setNumOccurrencesFlag(llvm::cl::ZeroOrMore);
  for (const StringRef name :
       Words("mlir-print-ir-after-all mlir-print-ir-before-all enable-tile-op-expand "
             "enable-vpto-soft-postupdate enable-vexpdif-fusion "
             "enable-vfsim-costmodel-optimization enable-unroll-after-loop-fusion "
             "enable-bisheng-vec-misched simt-fastmath"))
    switches.emplace_back(name, "");
  try {
    internal::Require(!llvm::is_contained(SmallVector<StringRef>(arguments), "--emit-vpto-llvm-ir"),
                      "LLVM IR for the vendor's compiler is not emitted: give --emit-vpto");
    return CompileCommand(arguments, "ptoas");
  } catch (const UsageError& error) {
    throw std::runtime_error(error.what());
  }
}

}  // namespace tileweave::pto
