#include "base/text.h"
#include "compiler/driver/commands.h"
#include "compiler/driver/launch_flags.h"
#include "compiler/sim/simulate.h"

namespace tileweave::pto {
namespace {

void PrintSummary(const SimResult& result, bool traced) {
  for (const std::string& remark : result.remarks)
    llvm::outs() << internal::Printable(remark, 300) << '\n';
  if (traced)
    llvm::outs() << fmt::format("an estimate, from a cost model: {:.2f} us\n", result.microseconds);
  for (const PipeLoad& load : result.loads)
    llvm::outs() << fmt::format("  {:>5.1f}% busy: {} of {}\n", 100 * load.busy_share, load.pipe,
                                load.core);
  if (result.refused && result.findings == 0) return;
  llvm::outs() << (result.findings == 0 ? "no findings on the paths taken"
                                        : fmt::format("{} finding{}", result.findings,
                                                      result.findings == 1 ? "" : "s"))
               << '\n';
}

}  // namespace

int SimCommand(ArrayRef<const char*> arguments) {
  PipelineFlags flags;
  LaunchFlags launch;
  OutputFiles outputs;
  CommandFlag<std::string> trace("trace", "Write an estimated timeline of the pipes, for Perfetto",
                                 "FILE");
  flags.Parse("sim", arguments,
              "Runs a .pto kernel without an NPU, and finds its races and deadlocks.");
  SimOptions options = launch.Options();
  options.trace = !trace.empty();
  outputs.Read(options);

  Compilation compilation(flags);
  llvm::json::Object fields{{"findings", 0}, {"finished", false}, {"remarks", llvm::json::Array()}};
  SimResult result;
  // The flags are checked as the kernel runs, on the paths that it takes.
  const bool ran = compilation.Run(false) && compilation.Then([&] {
    outputs.Check(trace, flags.file, options.ranks);
    launch.ReadArguments(options);
    result = Simulate(compilation.module(), options);
    for (const auto& [position, arrays] : result.outputs) outputs.Write(position, arrays);
    if (options.trace) WriteOutput(trace, result.timeline);
    if (!flags.json) return PrintSummary(result, options.trace);
    llvm::json::Array remarks, loads;
    for (const std::string& remark : result.remarks)
      remarks.push_back(llvm::json::isUTF8(remark) ? remark : llvm::json::fixUTF8(remark));
    for (const PipeLoad& load : result.loads)
      loads.push_back(llvm::json::Object{
          {"core", load.core}, {"pipe", std::string(load.pipe)}, {"busy", load.busy_share}});
    fields = llvm::json::Object{{"findings", result.findings},
                                {"finished", result.finished},
                                {"remarks", std::move(remarks)}};
    if (options.trace)
      fields["estimate"] =
          llvm::json::Object{{"microseconds", result.microseconds}, {"pipes", std::move(loads)}};
  });
  return compilation.Finish(ran && result.findings == 0 && !result.refused, std::move(fields));
}

}  // namespace tileweave::pto
