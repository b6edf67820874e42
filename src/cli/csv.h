#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tileweave::cli {

// The file as UTF-8 with "\n" line ends. Reads UTF-16 too, and drops a byte order mark. Throws if
// it is not text or is longer than `max_bytes`.
std::string ReadTextFile(const std::filesystem::path& path, size_t max_bytes);

struct CsvRow {
  int line;
  std::vector<std::string> cells;  // Unquoted and trimmed, without empty ones at the end.
  bool comment = false;            // The line began with #, which is not in the cells.
};

// The rows that are not empty. A separator of ' ' means any run of blanks.
std::vector<CsvRow> SplitCsv(std::string_view text, char separator);

}  // namespace tileweave::cli
