#include <filesystem>
#include <set>

#include "base/check.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compiler/driver/commands.h"
#include "compiler/driver/launch_flags.h"
#include "compiler/sim/simulate.h"
#include "llvm/Support/MemoryBuffer.h"

namespace tileweave::pto {
namespace {

void WriteArray(const std::string& path, const Array& array) {
  WriteOutput(path, IsRaw(path) ? array.data : FormatNpy(array));
}

// Before the run, so that it is not in vain, and that no file replaces another.
void CheckDestinations(const std::map<size_t, std::string>& outputs, const std::string& trace,
                       const std::string& input, int ranks) {
  std::vector<std::string> paths(trace.empty() ? 0 : 1, trace);
  for (const auto& [position, pattern] : outputs) {
    for (const int rank : llvm::seq(StringRef(pattern).contains(kRankField) ? ranks : 1))
      paths.push_back(ForRank(pattern, rank));
  }
  std::set<std::filesystem::path> taken;
  for (const std::string& path : paths) {
    std::error_code error;
    if (path == "-" || std::filesystem::is_other(path, error)) continue;
    const internal::OutputFile trial(path, 0);
    if (std::filesystem::equivalent(path, input, error))
      throw UsageError(fmt::format("{} is the kernel's file, so it cannot be an output", path));
    if (!taken.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(path))).second)
      throw UsageError(fmt::format("{} is named for two outputs, but can hold only one", path));
  }
}

void WriteArrays(const std::string& pattern, const std::vector<Array>& arrays) {
  if (StringRef(pattern).contains(kRankField) || arrays.size() == 1) {
    for (const auto [rank, array] : llvm::enumerate(arrays))
      WriteArray(ForRank(pattern, rank), array);
    return;
  }
  Array stacked = arrays[0];
  stacked.shape.insert(stacked.shape.begin(), arrays.size());
  for (const Array& array : llvm::drop_begin(arrays)) {
    internal::Require(array.shape == arrays[0].shape,
                      "the ranks' arrays for {} differ in shape, so put {} in its name", pattern,
                      kRankField);
    stacked.data += array.data;
  }
  WriteArray(pattern, stacked);
}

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
  namespace cl = llvm::cl;
  PipelineFlags flags;
  LaunchFlags launch;
  cl::list<std::string> outputs("out",
                                cl::desc("Where to write an argument's memory after the run"),
                                cl::value_desc("INDEX=FILE.npy"), cl::cat(FlagCategory()));
  CommandFlag<std::string> trace("trace", "Write an estimated timeline of the pipes, for Perfetto",
                                 "FILE");
  flags.Parse("sim", arguments,
              "Runs a .pto kernel without an NPU, and finds its races and deadlocks.");
  SimOptions options = launch.Options();
  options.trace = !trace.empty();
  const std::map<size_t, std::string> wanted = ByPosition(outputs);
  llvm::append_range(options.outputs, llvm::make_first_range(wanted));

  Compilation compilation(flags);
  llvm::json::Object fields{{"findings", 0}, {"finished", false}, {"remarks", llvm::json::Array()}};
  SimResult result;
  // The flags are checked as the kernel runs, on the paths that it takes.
  const bool ran = compilation.Run(false) && compilation.Then([&] {
    CheckDestinations(wanted, trace, flags.file, options.ranks);
    launch.ReadArguments(options);
    result = Simulate(compilation.module(), options);
    for (const auto& [position, arrays] : result.outputs) WriteArrays(wanted.at(position), arrays);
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
