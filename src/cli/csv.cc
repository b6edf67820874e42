#include "cli/csv.h"

#include <iconv.h>

#include <fstream>

#include "base/check.h"
#include "base/text.h"

namespace tileweave::cli {
namespace {

using internal::Require;

// The byte order mark gives the order.
std::string FromUtf16(std::string bytes, const std::string& file) {
  std::string text(2 * bytes.size(), '\0');
  char *from = bytes.data(), *to = text.data();
  size_t left = bytes.size(), room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) internal::ThrowErrno("cannot convert UTF-16");
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  Require(left == 0, "{} begins as UTF-16, but is damaged at byte {}", file, bytes.size() - left);
  text.resize(text.size() - room);
  return text;
}

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != std::string::npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

// A spreadsheet's error value also starts with #, and must not make its row vanish.
bool IsComment(std::string_view line) {
  for (const char* error : {"#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"}) {
    if (line.starts_with(error)) return false;
  }
  return line.starts_with('#') || line.starts_with("```");
}

// Reads one cell from the start of `text`, leaving its terminator.
std::string TakeCell(std::string_view& text, char separator, int& line) {
  const auto is_blank = [&](char c) { return c == ' ' || (c == '\t' && separator != '\t'); };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  std::string cell;
  // A quote that is never closed is an ordinary character.
  while (text.starts_with('"') && text.find('"', 1) != std::string::npos) {
    const size_t close = text.find('"', 1);
    cell += text.substr(1, close - 1);
    text.remove_prefix(close + 1);
    if (text.starts_with('"')) cell += '"';
  }
  for (const char c : cell) line += c == '\n' ? 1 : 0;
  const std::string ends = {'\n', separator, separator == ' ' ? '\t' : separator};
  const size_t end = std::min(text.find_first_of(ends), text.size());
  cell += text.substr(0, end);
  text.remove_prefix(end);
  return std::string(internal::Trim(cell));
}

}  // namespace

std::string ReadTextFile(const std::filesystem::path& path, size_t max_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string text(max_bytes + 1, '\0');
  if (!file || file.read(text.data(), std::ssize(text)).bad()) {
    internal::ThrowErrno("cannot read " + path.string());
  }
  text.resize(file.gcount());
  Require(text.size() <= max_bytes, "{} is larger than the limit of {}", path.string(),
          internal::FormatBytes(static_cast<double>(max_bytes)));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = FromUtf16(text, path.string());
  }
  Require(text.find('\0') == std::string::npos, "{} is not a text file; save it as CSV in UTF-8",
          path.string());
  text = ReplaceAll(ReplaceAll(text, "\r\n", "\n"), "\r", "\n");
  // Byte order marks, DOS's end-of-file mark, and the two no-break spaces.
  text = ReplaceAll(ReplaceAll(text, "\xEF\xBB\xBF", ""), "\x1A", "");
  return ReplaceAll(ReplaceAll(text, "\xC2\xA0", " "), "\xE2\x80\xAF", " ");
}

std::vector<CsvRow> SplitCsv(std::string_view text, char separator) {
  std::vector<CsvRow> rows;
  for (int line = 1; !text.empty(); ++line) {
    CsvRow row = {line, {}};
    const std::string_view whole = text.substr(0, text.find('\n'));
    row.comment = IsComment(internal::Trim(whole));
    // A comment ends with its line, even inside quotes.
    std::string_view comment = row.comment ? internal::Trim(whole).substr(1) : "";
    std::string_view& source = row.comment ? comment : text;
    for (bool more = true; more;) {
      row.cells.push_back(TakeCell(source, separator, line));
      more = !source.empty() && source.front() != '\n';
      if (!source.empty()) source.remove_prefix(1);
    }
    if (row.comment) text.remove_prefix(std::min(whole.size() + 1, text.size()));
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (!row.cells.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace tileweave::cli
