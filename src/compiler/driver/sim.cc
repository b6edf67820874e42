#include <filesystem>
#include <set>

#include "base/check.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compiler/driver/commands.h"
#include "compiler/driver/pipeline.h"
#include "compiler/sim/simulate.h"
#include "llvm/Support/MemoryBuffer.h"

namespace tileweave::pto {
namespace {

constexpr int kMaxRanks = 64, kMaxBlocks = 256, kMaxBlocksInAll = 1024;
// An op's number on its pipe has 32 bits.
constexpr int64_t kMaxSteps = 4'000'000'000;
constexpr StringRef kRankField = "{rank}";

int64_t CountOf(const CommandFlag<std::string>& flag, int64_t fallback, int64_t most) {
  try {
    return flag.getNumOccurrences() == 0
               ? fallback
               : internal::ParseInteger("--" + flag.ArgStr.str(), flag.getValue(), 1, most);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

std::map<size_t, std::string> ByPosition(const llvm::cl::list<std::string>& flag) {
  std::map<size_t, std::string> values;
  for (const StringRef entry : flag) {
    const auto [index, value] = entry.split('=');
    size_t position = 0;
    if (index.trim().getAsInteger(10, position) || value.empty()) {
      throw UsageError(fmt::format("--{} is '{}', but must be {}", flag.ArgStr,
                                   internal::Printable(entry), flag.ValueStr));
    }
    if (!values.emplace(position, value).second)
      throw UsageError(fmt::format("--{} {} is given twice", flag.ArgStr, position));
  }
  return values;
}

std::string ForRank(StringRef pattern, int rank) {
  SmallVector<StringRef> parts;
  pattern.split(parts, kRankField);
  return llvm::join(parts, std::to_string(rank));
}

// Such a file has the elements alone, as PTOAS's tests and test cases do.
bool IsRaw(StringRef path) { return path.ends_with_insensitive(".bin"); }

void WriteArray(const std::string& path, const Array& array) {
  WriteOutput(path, IsRaw(path) ? array.data : FormatNpy(array));
}

Argument ReadArgument(const std::string& value) {
  double number = 0;
  std::error_code error;
  const bool is_file = IsRaw(value) || StringRef(value).ends_with_insensitive(".npy") ||
                       (!llvm::to_float(value, number) && StringRef(value).contains('.') &&
                        std::filesystem::exists(value, error));
  if (!is_file) return {StringRef(value).trim().str(), {}};
  const auto file = llvm::MemoryBuffer::getFile(value, false, false);
  internal::Require(!!file, "cannot read {}: {}", value, file.getError().message());
  if (IsRaw(value))
    return {{}, Array{.kind = kRawBytes, .shape = {}, .data = (*file)->getBuffer().str()}};
  return {{}, ParseNpy((*file)->getBuffer(), value)};
}

// A file's name may hold the rank, and numbers may be listed, one for each rank.
std::vector<Argument> ReadForRanks(const std::string& value, int ranks) {
  std::vector<Argument> arguments;
  for (const int rank : llvm::seq(ranks)) {
    Argument& argument = arguments.emplace_back(ReadArgument(ForRank(value, rank)));
    const auto listed = Words(value, ',');
    if (argument.array || listed.size() < 2) continue;
    internal::Require(std::ssize(listed) == ranks,
                      "'{}' lists {} numbers, but there must be one for each of the {} ranks",
                      internal::Printable(value), listed.size(), ranks);
    argument.number = listed[rank].trim().str();
  }
  return arguments;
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
  cl::list<std::string> inputs(
      "arg", cl::desc("An argument, by position; {rank} in a name stands for the rank"),
      cl::value_desc("INDEX=VALUE|FILE.npy|argN"), cl::cat(FlagCategory()));
  cl::list<std::string> outputs("out",
                                cl::desc("Where to write an argument's memory after the run"),
                                cl::value_desc("INDEX=FILE.npy"), cl::cat(FlagCategory()));
  CommandFlag<std::string> ranks("ranks", "Devices that run the kernel; 1 by default", "R"),
      blocks("blocks", "Blocks on each device; 1 by default", "B");
  CommandFlag<std::string> kernel("kernel", "The function to run, if the file has several kernels",
                                  "NAME");
  CommandFlag<std::string> steps("max-steps", "Stop after this many ops; 50 million by default",
                                 "N");
  CommandFlag<std::string> trace("trace", "Write an estimated timeline of the pipes, for Perfetto",
                                 "FILE");
  flags.Parse("sim", arguments,
              "Runs a .pto kernel without an NPU, and finds its races and deadlocks.");
  SimOptions options;
  options.kernel = StringRef(kernel).ltrim('@');
  options.ranks = CountOf(ranks, 1, kMaxRanks);
  options.blocks = CountOf(blocks, 1, kMaxBlocks);
  options.max_steps = CountOf(steps, options.max_steps, kMaxSteps);
  options.trace = !trace.empty();
  if (options.ranks * options.blocks > kMaxBlocksInAll)
    throw UsageError(fmt::format("--ranks times --blocks can be at most {}", kMaxBlocksInAll));
  const std::map<size_t, std::string> given = ByPosition(inputs), wanted = ByPosition(outputs);
  llvm::append_range(options.outputs, llvm::make_first_range(wanted));

  Compilation compilation(flags);
  llvm::json::Object fields{{"findings", 0}, {"finished", false}, {"remarks", llvm::json::Array()}};
  SimResult result;
  // The flags are checked as the kernel runs, on the paths that it takes.
  const bool ran = compilation.Run(false) && compilation.Then([&] {
    CheckDestinations(wanted, trace, flags.file, options.ranks);
    for (const auto& [position, value] : given)
      options.arguments[position] = ReadForRanks(value, options.ranks);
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
