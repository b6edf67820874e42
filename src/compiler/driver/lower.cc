// Prints a kernel of the tile dialect, or lowers it to pto. Its answer is always in JSON.
#include "compiler/driver/commands.h"
#include "compiler/driver/pipeline.h"
#include "compiler/ir/program.h"
#include "compiler/ir/verify.h"
#include "compiler/tile/doubles.h"
#include "compiler/tile/rewrites.h"
#include "compiler/to_pto/to_pto.h"
#include "mlir/IR/Verifier.h"

namespace tileweave::pto {
namespace {

llvm::json::Array Pairs(const auto& pairs) {
  llvm::json::Array list;
  for (const auto& [name, value] : pairs) list.push_back(llvm::json::Array{name, value});
  return list;
}

}  // namespace

int LowerCommand(ArrayRef<const char*> arguments) {
  PipelineFlags flags;
  CommandFlag<bool> roomy("roomy", "For simulating what a CPU runs");
  flags.Parse("lower", arguments, "Lowers a kernel to --pto-arch, or without that only tidies it.");
  flags.json.setValue(true);
  static auto* const compilation = new Compilation(flags);
  llvm::json::Object fields;
  bool ok = compilation->ReadKernel() && compilation->Then([&] {
    const func::FuncOp kernel = tile::KernelOf(compilation->module());
    fields["delicate"] = llvm::json::Array(tile::Doubles(kernel).DelicateArguments());
    fields["arguments"] = llvm::json::Array(llvm::map_range(
        kernel->getRegion(0).getArguments(), [](Value each) { return SourceName(each).str(); }));
    const std::optional<Arch> arch = ParseArch(flags.arch);
    if (!arch) return tile::RemoveDeadOps(kernel);
    const to_pto::Additions additions = to_pto::LowerToPto(compilation->module(), {*arch, roomy});
    fields["derived"] = Pairs(additions.derived);
    fields["workspaces"] = Pairs(additions.workspaces);
  });
  ok = ok && (flags.arch.empty() || (succeeded(mlir::verify(compilation->module())) &&
                                     succeeded(Verify(compilation->module()))));
  if (ok) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    mlir::OpPrintingFlags printing;
    compilation->module().print(
        stream, printing.assumeVerified().useLocalScope().enableDebugInfo(!flags.arch.empty()));
    fields["output"] = text + "\n";
  }
  return compilation->Finish(ok, std::move(fields));
}

}  // namespace tileweave::pto
