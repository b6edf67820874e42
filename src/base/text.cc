#include "base/text.h"

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <random>

#include "base/check.h"

namespace tileweave::internal {

std::optional<std::string> GetEnv(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

int64_t ParseInteger(std::string_view name, std::string_view text, int64_t min, int64_t max) {
  const std::string_view digits = Trim(text);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  Require(error == std::errc() && end == digits.end() && value >= min && value <= max,
          "{} is '{}'; it must be a whole number from {} to {}", name, Printable(text), min, max);
  return value;
}

double ParseSeconds(std::string_view name, std::string_view text) {
  const std::string_view digits = Trim(text);
  double value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  Require(error == std::errc() && end == digits.end() && value > 0 && std::isfinite(value),
          "{} is '{}'; it must be a positive number of seconds", name, Printable(text));
  return value;
}

size_t ParseBytes(std::string_view name, std::string_view text) {
  const std::string_view digits = Trim(text);
  size_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  const std::string unit = ToLower(Trim({end, digits.end()}));
  int shift = unit.empty() || unit == "b" ? 0 : -1;
  if (const size_t power = std::string_view("kmgt").find(unit[0]); power != std::string::npos) {
    const std::string rest = unit.substr(1);
    if (rest.empty() || rest == "b" || rest == "ib") shift = 10 * static_cast<int>(power + 1);
  }
  Require(error == std::errc() && shift >= 0 && value <= (size_t{1} << (50 - shift)),
          "{} is '{}'; it must be a size such as 4096, 64K or 256M, of at most 1024T", name,
          Printable(text));
  return value << shift;
}

std::string FormatBytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, bytes == std::floor(bytes) ? 0 : 1, kUnits[unit]);
}

std::string FormatRanks(std::span<const int> ranks) {
  constexpr size_t kShown = 16;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (i == kShown) return fmt::format("{} and {} more", text, ranks.size() - i);
    if (i > 0) text += i + 1 == ranks.size() ? " and " : ", ";
    text += std::to_string(ranks[i]);
  }
  return text;
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t begin = text.find_first_not_of(kSpace);
  if (begin == std::string_view::npos) return text.substr(text.size());
  return text.substr(begin, text.find_last_not_of(kSpace) - begin + 1);
}

std::string ToLower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string Printable(std::string_view text, size_t limit) {
  std::string shown(text.substr(0, limit));
  for (char& c : shown) {
    if (static_cast<unsigned char>(c) < 0x20 || c == 0x7F) c = '?';
  }
  return text.size() > limit ? shown + "..." : shown;
}

std::string RandomId() {
  std::random_device source("/dev/urandom");
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

}  // namespace tileweave::internal
