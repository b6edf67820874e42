#include "cli/shapes_file.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "base/arithmetic.h"
#include "base/check.h"
#include "base/text.h"
#include "cli/csv.h"

namespace tileweave::cli {
namespace {

using internal::Require;

constexpr size_t kMaxFileBytes = internal::kMiB;
constexpr std::string_view kSeparators = ",;\t| ";
constexpr std::array<std::string_view, 3> kNames = {"M", "K", "N"};

// What spreadsheets call a row of totals, and its kin.
constexpr std::array<std::string_view, 11> kTotals = {
    "total",          "totals",   "subtotal", "totale", "totaal", "gesamt",
    "gesamtergebnis", "ergebnis", "合计",     "总计",   "合計"};
constexpr std::array<std::string_view, 5> kSums = {"sum", "summe", "somme", "suma", "all"};
constexpr std::array<std::string_view, 3> kMeans = {"average", "avg", "mean"};

using Columns = std::array<size_t, 3>;

struct Table {
  std::vector<CsvRow> rows;  // From the first row of data on.
  Columns columns = {0, 1, 2};
  size_t width = 3;
};

bool IsDigits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string::npos;
}

bool StartsLikeNumber(const std::string& cell) {
  return IsDigits(cell.substr(cell.starts_with('-') || cell.starts_with('+') ? 1 : 0, 1));
}

bool IsThreeNumbers(const CsvRow& row) {
  return row.cells.size() == 3 && std::ranges::all_of(row.cells, StartsLikeNumber);
}

std::optional<Columns> AsHeader(const CsvRow& row, const std::string& file) {
  Columns columns{};
  std::array<int, 3> found{};
  for (size_t cell = 0; cell < row.cells.size(); ++cell) {
    for (size_t i = 0; i < kNames.size(); ++i) {
      if (internal::ToLower(row.cells[cell]) != internal::ToLower(kNames[i])) continue;
      columns[i] = cell;
      ++found[i];
    }
  }
  if (std::ranges::count(found, 0) > 0) return std::nullopt;
  Require(std::ranges::count(found, 1) == 3, "{}:{}: the header must name M, K and N once each",
          file, row.line);
  return columns;
}

// The separator is the one with which some line reads as a header. Of several such lines before
// the data, the others are titles, so the last one counts.
std::optional<Table> FindHeadedTable(std::string_view text, const std::string& file) {
  for (const char separator : kSeparators) {
    std::vector<CsvRow> rows = SplitCsv(text, separator);
    // NumPy writes the header as a comment.
    std::erase_if(rows, [&](const CsvRow& row) { return row.comment && !AsHeader(row, file); });
    for (auto row = rows.begin(); row != rows.end(); ++row) {
      const std::optional<Columns> columns = AsHeader(*row, file);
      if (!columns) continue;
      // A title such as "M K N of the model" above comma-separated rows is no header.
      const auto next = std::next(row);
      if (next != rows.end() &&
          (AsHeader(*next, file) || (separator == ' ' && next->cells.size() < 3))) {
        continue;
      }
      const auto stray = std::find_if(rows.begin(), row, IsThreeNumbers);
      Require(stray == row, "{}:{}: these numbers come before the header, on line {}", file,
              stray->line, row->line);
      return Table{{next, rows.end()}, *columns, row->cells.size()};
    }
  }
  return std::nullopt;
}

// Without a header the order is a convention, so nothing that could be a header is passed over.
Table FindBareTable(std::string_view text, const std::string& file) {
  for (const char separator : kSeparators) {
    std::vector<CsvRow> rows = SplitCsv(text, separator);
    std::erase_if(rows, [](const CsvRow& row) { return row.comment; });
    const auto first = std::ranges::find_if(rows, IsThreeNumbers);
    if (first == rows.end()) continue;
    for (auto row = rows.begin(); row != first; ++row) {
      Require(row->cells.size() == 1 && !StartsLikeNumber(row->cells[0]),
              "{}:{}: this is neither three numbers nor a header with the columns M, K and N", file,
              row->line);
    }
    return {{first, rows.end()}};
  }
  internal::Throw(ErrorKind::kInvalidArgument,
                  "{} has no shapes; it needs a header with the columns M, K and N, or lines of "
                  "three numbers in that order",
                  file);
}

// Rewrites "4.096e+03" without the exponent. "4.1E+03" may have been rounded, and is left to be
// refused.
std::string WithoutExponent(const std::string& cell) {
  const size_t at = internal::ToLower(cell).find("e+0");
  if (at == std::string::npos || at + 4 != cell.size() || !IsDigits(cell.substr(at + 3)))
    return cell;
  const size_t shift = cell.back() - '0';
  if (at == 1 && shift == 0) return cell.substr(0, 1);
  if (cell[1] != '.' || at < shift + 2) return cell;
  return cell[0] + cell.substr(2, shift) + ".0000" + cell.substr(shift + 2, at - shift - 2);
}

// Also takes "4096.0" and "4,096", as spreadsheets write them.
int64_t ParseDimension(const std::string& name, std::string cell) {
  if (cell.starts_with('+')) cell.erase(0, 1);
  cell = WithoutExponent(cell);
  const size_t mark = cell.find_first_of(",.' _");
  if (mark == std::string::npos || !IsDigits(cell.substr(0, mark))) {
    return internal::ParseInteger(name, cell, 0, kMaxDimension);
  }
  std::string digits = cell.substr(0, mark);
  size_t at = mark;
  while (mark <= 3 && cell[0] != '0' && at + 4 <= cell.size() && cell[at] == cell[mark] &&
         IsDigits(cell.substr(at + 1, 3)) && !IsDigits(cell.substr(at + 4, 1))) {
    digits += cell.substr(at + 1, 3);
    at += 4;
  }
  const bool decimal_mark = at < cell.size() && (cell[at] == '.' || cell[at] == ',');
  const bool whole = at == cell.size() ||
                     (decimal_mark && cell.find_first_not_of('0', at + 1) == std::string::npos);
  // "4.096" can only be grouped, since a size has no fraction. "4.000" can be either.
  Require(!(at == cell.size() && at == mark + 4 && cell.ends_with("000") &&
            (cell[mark] == '.' || cell[mark] == ',')),
          "{} is '{}', which could mean {} or {}; write it with digits only", name, cell,
          cell.substr(0, mark), digits);
  return internal::ParseInteger(name, whole ? digits : cell, 0, kMaxDimension);
}

using Sizes = std::array<int64_t, 3>;

std::string LabelIn(std::string_view cell) {
  const size_t first = cell.find_first_not_of("*_ ");
  if (first == std::string::npos) return "";
  return internal::ToLower(cell.substr(first, cell.find_last_not_of("*_:. ") + 1 - first));
}

// "Total", "Grand total", "MLP total" or "Total (all layers)", but not "total_proj".
bool SaysTotal(const std::string& cell) {
  const std::string words = " " + LabelIn(cell) + " ";
  return std::ranges::any_of(kTotals, [&](std::string_view total) {
    return words.find(fmt::format(" {} ", total)) != std::string::npos;
  });
}

// Words such as "sum" and "mean" could name a layer too, so the numbers must bear them out.
bool SummarizesShapes(const std::string& label, const Sizes& sizes, std::span<const Shape> shapes) {
  const bool is_mean = std::ranges::count(kMeans, label) > 0;
  if (shapes.size() < 2 || !(is_mean || label.empty() || std::ranges::count(kSums, label) > 0))
    return false;
  Sizes sums{};
  for (const Shape& shape : shapes)
    sums = {sums[0] + shape.m, sums[1] + shape.k, sums[2] + shape.n};
  const int64_t parts = is_mean ? std::ssize(shapes) : 1;
  return std::ranges::equal(
      sums, sizes, [&](int64_t sum, int64_t size) { return std::abs(sum - size * parts) < parts; });
}

// The first cell that is neither a size nor a number; empty if there is none.
std::string NameOf(const CsvRow& row, const Columns& columns) {
  for (size_t i = 0; i < row.cells.size(); ++i) {
    if (std::ranges::count(columns, i) == 0 && !row.cells[i].empty() &&
        !StartsLikeNumber(row.cells[i]))
      return LabelIn(row.cells[i]);
  }
  return "";
}

}  // namespace

std::vector<Shape> ReadShapes(const std::filesystem::path& path) {
  const std::string file = path.string();
  const std::string text = ReadTextFile(path, kMaxFileBytes);
  std::optional<Table> headed = FindHeadedTable(text, file);
  const bool has_header = headed.has_value();
  const Table table = headed ? std::move(*headed) : FindBareTable(text, file);
  std::vector<Shape> shapes;
  bool all_named = true;
  for (const CsvRow& row : table.rows) {
    if (has_header && AsHeader(row, file) == table.columns) continue;  // Files were joined.
    const auto skip = [&] {
      internal::Warn(fmt::format("{}:{}: skipping this row, which sums up others", file, row.line));
    };
    if (std::ranges::any_of(row.cells, SaysTotal)) {
      skip();
      continue;
    }
    Require(row.cells.size() <= table.width, "{}:{}: there are {} values, but {} columns", file,
            row.line, row.cells.size(), table.width);
    Sizes sizes{};
    for (size_t i = 0; i < sizes.size(); ++i) {
      const size_t column = table.columns[i];
      sizes[i] = ParseDimension(fmt::format("{}:{}: {}", file, row.line, kNames[i]),
                                column < row.cells.size() ? row.cells[column] : "");
    }
    const std::string name = NameOf(row, table.columns);
    if ((all_named || !name.empty()) && SummarizesShapes(name, sizes, shapes)) {
      skip();
      continue;
    }
    all_named &= !name.empty();
    shapes.push_back({sizes[0], sizes[1], sizes[2]});
  }
  Require(!shapes.empty(), "{} has a header but no shapes", file);
  return shapes;
}

}  // namespace tileweave::cli
