#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tileweave::internal {

// The value of an environment variable; empty counts as unset.
std::optional<std::string> GetEnv(const char* name);

// Parsers for the whole of `text`. An error calls the value `name`.
int64_t ParseInteger(std::string_view name, std::string_view text, int64_t min, int64_t max);
double ParseSeconds(std::string_view name, std::string_view text);
// "4096", "64K", "256MiB", "1 GB". Every suffix is a power of 1,024.
size_t ParseBytes(std::string_view name, std::string_view text);

// "512 B", "16 KiB", "1.5 GiB".
std::string FormatBytes(double bytes);

// "rank 3", "ranks 1, 2 and 5".
std::string FormatRanks(std::span<const int> ranks);

std::string_view Trim(std::string_view text);
std::string ToLower(std::string_view text);

// Cuts foreign text short and replaces its control characters, for use in a message.
std::string Printable(std::string_view text, size_t limit = 60);

// 32 hexadecimal digits from the system's random source.
std::string RandomId();

}  // namespace tileweave::internal
