#include "compiler/driver/launch_flags.h"

#include <filesystem>
#include <set>

#include "base/check.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compiler/driver/commands.h"

namespace tileweave::pto {
namespace {

constexpr int kMaxRanks = 64, kMaxBlocks = 256, kMaxBlocksInAll = 1024;
// An op's number on its pipe has 32 bits.
constexpr int64_t kMaxSteps = 4'000'000'000;

constexpr StringRef kRankField = "{rank}";

// Such a file has the elements alone.
bool IsRaw(StringRef path) { return path.ends_with_insensitive(".bin"); }

// Of entries such as 2=x.npy.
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

void WriteArray(const std::string& path, const Array& array) {
  WriteOutput(path, IsRaw(path) ? array.data : FormatNpy(array));
}

int64_t CountOf(const CommandFlag<std::string>& flag, int64_t fallback, int64_t most) {
  try {
    return flag.getNumOccurrences() == 0
               ? fallback
               : internal::ParseInteger("--" + flag.ArgStr.str(), flag.getValue(), 1, most);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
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

}  // namespace

SimOptions LaunchFlags::Options() const {
  SimOptions options;
  options.kernel = StringRef(kernel).ltrim('@');
  options.ranks = CountOf(ranks, 1, kMaxRanks);
  options.blocks = CountOf(blocks, 1, kMaxBlocks);
  options.max_steps = CountOf(steps, options.max_steps, kMaxSteps);
  if (options.ranks * options.blocks > kMaxBlocksInAll)
    throw UsageError(fmt::format("--ranks times --blocks can be at most {}", kMaxBlocksInAll));
  ByPosition(inputs);
  return options;
}

void LaunchFlags::ReadArguments(SimOptions& options) const {
  for (const auto& [position, value] : ByPosition(inputs))
    options.arguments[position] = ReadForRanks(value, options.ranks);
}

void OutputFiles::Read(SimOptions& options) {
  paths_ = ByPosition(flag_);
  llvm::append_range(options.outputs, llvm::make_first_range(paths_));
}

void OutputFiles::Check(const std::string& trace, const std::string& input, int ranks) const {
  std::vector<std::string> paths(trace.empty() ? 0 : 1, trace);
  for (const auto& [position, pattern] : paths_) {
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

void OutputFiles::Write(size_t position, const std::vector<Array>& arrays) const {
  const std::string& pattern = paths_.at(position);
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

}  // namespace tileweave::pto
