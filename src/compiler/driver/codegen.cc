// tileweave-codegen compiles kernels for the CPU. It is a program of its own, because it loads all
// of LLVM. Only tileweave.lang and `tileweave run` start it, so its own flags may change.
#include "compiler/cpu/object_file.h"
#include "compiler/cpu/shared_library.h"
#include "compiler/driver/commands.h"
#include "compiler/driver/pipeline.h"

int main(int argc, char** argv) try {
  using namespace tileweave::pto;
  if (argc > 1 && StringRef(argv[1]) == "run") return NativeCommand({argv + 2, argv + argc});
  PipelineFlags flags;
  CommandFlag<std::string> output("o", "Where to write the object file", "FILE"),
      cpu("cpu", "LLVM's name of the CPU; this machine's by default", "NAME"),
      library("library", "Where to write a shared library of that object file too", "FILE");
  CommandFlag<bool> as_vectors("emit-vectors", "Write the loops over vectors instead"),
      as_llvm("emit-llvm", "Write LLVM's IR instead");
  flags.Parse("codegen", {argv + 1, argv + argc}, "Compiles a kernel for the CPU.");
  Compilation compilation(flags);
  const bool ok = compilation.ReadKernel() && compilation.Then([&] {
    using enum tileweave::cpu::Stage;
    WriteOutput(output.empty() ? "-" : output.getValue(),
                tileweave::cpu::EmitNative(compilation.module(), cpu,
                                           as_vectors ? kVectors
                                           : as_llvm  ? kLlvm
                                                      : kObject));
    if (!library.empty()) tileweave::cpu::LinkSharedLibrary(output.getValue(), library.getValue());
  });
  return compilation.Finish(ok, {});
} catch (const std::exception& error) {
  return tileweave::pto::ExitStatusOf(error);
}
