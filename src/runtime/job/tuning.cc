#include "runtime/job/tuning.h"

#include <fstream>
#include <sstream>
#include <vector>

#include "base/arithmetic.h"
#include "base/cache_folder.h"
#include "base/check.h"
#include "base/text.h"

namespace tileweave::internal {
namespace {

constexpr std::string_view kTitle = "tileweave-tuning";
constexpr int kTuningVersion = 1;
constexpr size_t kMaxTuningBytes = kMiB;

// "KEY: rows=256 col_parts=1 halvings=3"
std::pair<std::string, RoundPlan> ParseEntry(std::string_view line) {
  const size_t colon = line.find(':');
  Require(colon != std::string_view::npos, "'{}' is no entry", Printable(line));
  std::istringstream words{std::string(line.substr(colon + 1))};
  const auto next = [&](const std::string& name, int64_t min, int64_t max) {
    std::string word;
    words >> word;
    Require(word.starts_with(name + "="), "'{}' lacks {}", Printable(line), name);
    return ParseInteger(name, word.substr(name.size() + 1), min, max);
  };
  return {std::string(Trim(line.substr(0, colon))),
          {next("rows", 1, 1 << 20), next("col_parts", 1, 1024), next("halvings", 0, 16)}};
}

}  // namespace

std::filesystem::path TuningPath() {
  if (const auto chosen = GetEnv("TILEWEAVE_TUNING")) return *chosen;
  const std::filesystem::path folder = CacheFolder();
  return folder.empty() ? folder : folder / "tuning.txt";
}

std::string FormatPlans(const TunedPlans& plans, std::string_view machine) {
  std::string text = fmt::format("{} {}\nmachine {}\n", kTitle, kTuningVersion, machine);
  for (const auto& [key, plan] : plans) {
    text += fmt::format("{}: rows={} col_parts={} halvings={}\n", key, plan.rows, plan.col_parts,
                        plan.halvings);
  }
  return text + "end\n";
}

TunedPlans ParsePlans(std::string_view text, std::string_view machine) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::istringstream stream{std::string(text)};
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) {
    if (!Trim(line).empty()) lines.emplace_back(Trim(line));
  }
  Require(!lines.empty() && lines[0].starts_with(kTitle), "it does not begin with '{}' in UTF-8",
          kTitle);
  const std::string_view version = Trim(std::string_view(lines[0]).substr(kTitle.size()));
  Require(version == std::to_string(kTuningVersion),
          "its format is version '{}', and this release reads {}", Printable(version),
          kTuningVersion);
  Require(lines.size() >= 3 && lines.back() == "end", "it is cut short");
  Require(lines[1] == Trim(fmt::format("machine {}", machine)),
          "it was made on '{}', and this is 'machine {}'", Printable(lines[1], 100), machine);
  TunedPlans plans;
  for (size_t i = 2; i + 1 < lines.size(); ++i) plans.insert(ParseEntry(lines[i]));
  return plans;
}

TunedPlans ReadPlans(const std::filesystem::path& path, std::string_view machine) {
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(path, error);
  Require(!error && bytes <= kMaxTuningBytes, "it is no file of at most {} bytes", kMaxTuningBytes);
  std::string text(bytes, '\0');
  Require(!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)).fail(),
          "it cannot be read");
  return ParsePlans(text, machine);
}

TunedPlans LoadPlans(const std::filesystem::path& path, std::string_view machine) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return {};
  try {
    return ReadPlans(path, machine);
  } catch (const Error& problem) {
    Warn(fmt::format("ignoring the tuning cache {}: {}", path.string(), problem.what()));
    return {};
  }
}

}  // namespace tileweave::internal
