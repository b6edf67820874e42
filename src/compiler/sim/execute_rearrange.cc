// Ops that generate, pick, place or sort elements.
#include "compiler/sim/core.h"

namespace tileweave::pto {
namespace {

// A sorted element is its value, padding to 4 bytes, and a 32-bit index.
constexpr int64_t kRecordBytes = 8;

// The columns of a grid (or with the axis "col", its rows) that an op's mask pattern picks.
Grid Patterned(const Instruction& op, Grid grid) {
  const StringRef pattern = op.Text("maskPattern");
  std::vector<int64_t>& offsets = op.Text("axis") == "col" ? grid.rows : grid.cols;
  size_t kept = 0;
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (pattern[4 - i % 4] == '1') offsets[kept++] = offsets[i];
  }
  offsets.resize(kept);
  return grid;
}

// A row of a tile as whole records.
Grid Records(Grid row) {
  const int64_t count = row.empty() ? 0 : row.NumCols() * Bytes(row.element) / kRecordBytes;
  row.cols = Grid::Dense(nullptr, 0, Element::kU64, 1, count).cols;
  row.element = Element::kU64;
  return row;
}

}  // namespace

void SimCore::Generate(const Instruction& op) {
  const Grid dst = TileGrid(op["dst"]);
  const int64_t rows = dst.NumRows(), cols = dst.NumCols();
  if (op.Is(Family::kSequence)) {
    const double step = op.IsSet("descending") ? -1 : 1, start = NumberAs(op["start"], dst.element);
    return Write(dst.Slice(0, 1, 0, cols), Plane::Of(1, cols, [&](int64_t, int64_t j) {
                   return internal::IfDefined(std::plus(), start, step * j);
                 }));
  }
  if (op.Is(Family::kTriangle)) {
    const int64_t diagonal = Integer(op["diagonal"]);
    const bool upper = op.IsSet("upperOrLower");
    return Write(dst, Plane::Of(rows, cols, [&](int64_t i, int64_t j) {
                   return upper ? j - i >= diagonal : j - i <= diagonal;
                 }));
  }
  std::array<uint32_t, 6> words = {};
  for (size_t i = 0; i < words.size(); ++i) words[i] = Integer(op_->getOperand(i));
  // Each counter gives four elements. A row takes 64 for each 256 elements, but fewer for its last.
  const int64_t stride = (cols - 1) / 256 * 64 + (cols - 1) % 64 + 1;
  const int rounds = op.Integer("rounds");
  Write(dst, Plane::Of(rows, cols, [&](int64_t i, int64_t j) {
          return internal::Philox({words[2], words[3], words[4], words[5]}, {words[0], words[1]},
                                  i * stride + j / 4, rounds)[j % 4];
        }));
}

void SimCore::Concatenate(const Instruction& op) {
  const int64_t rows = TileOf(op["dst"]).valid_rows;
  const Grid dst = op["src0Idx"]
                       ? TileGrid(op["dst"])
                       : TileGrid(op["dst"], rows,
                                  TileOf(op["src0"]).valid_cols + TileOf(op["src1"]).valid_cols);
  std::vector<int64_t> filled(rows);
  for (const std::string slot : {"src0", "src1"}) {
    const Value given = op[slot + "Idx"];
    const Grid src =
        TileGrid(op[slot], rows, given ? op.Tile(slot)->cols : TileOf(op[slot]).valid_cols);
    const Plane lengths = given ? Read(TileGrid(given, rows, 1)) : Plane(1, 1, src.NumCols());
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t count =
          std::min<int64_t>(EncodeElement(lengths(i, 0), Element::kU32, {.saturate = true}) /
                                (given ? Bytes(ElementOf(given.getType())) : 1),
                            dst.NumCols() - filled[i]);
      const int64_t bytes = count * Bytes(src.element);
      if (count > src.NumCols())
        OutOfRange("out-of-bounds", fmt::format("row {} of {} is to give {} elements, but has {}",
                                                i, slot, count, src.NumCols()));
      // Its count of vectors wraps round at 0, and its last vector is never a part of one.
      if (given && machine_.arch == Arch::kA3 && filled[i] * Bytes(src.element) % 32 == 0 &&
          (count == 0 || (bytes > 256 && bytes % 256 != 0)))
        OutOfRange("unsupported", fmt::format("row {} of {} gives {} bytes, but on A2/A3 that must "
                                              "be 1 to 256, or a multiple of 256",
                                              i, slot, bytes));
      Copy(src.Slice(i, 1, 0, count), dst.Slice(i, 1, filled[i], count));
      filled[i] += count;
    }
  }
}

// One row, of the elements of a one-row table that `indices` names.
Grid SimCore::Indexed(const Grid& table, const Plane& indices, std::string_view what) {
  Grid picked = table.Slice(0, 1, 0, 0);
  for (const double index : indices.values) {
    if (const uint8_t tag = internal::TagOf(index); tag != kDefined) {
      machine_.findings.ReportUndefined(tag, op_, "an address");
      throw Halt();
    }
    if (index < 0 || index >= table.NumCols())
      OutOfRange("out-of-bounds", fmt::format("an index is {}, but {} has {} {}", index,
                                              Mention(table.handle), table.NumCols(), what));
    picked.cols.push_back(table.cols[static_cast<size_t>(index)]);
  }
  return picked;
}

void SimCore::Gather(const Instruction& op) {
  const Grid dst = TileGrid(op["dst"]);
  if (op["indices"]) {
    // An undefined index makes an undefined element, which matters only if it is used.
    Plane indices = Read(TileGrid(op["indices"], dst.NumRows(), dst.NumCols()));
    const Plane undefined = indices;
    std::ranges::replace_if(
        indices.values, [](double index) { return internal::TagOf(index) != kDefined; }, 0);
    const Grid flat = dst.Flat();
    Copy(Indexed(StorageGrid(op["src"], dst.element), indices, "elements"), flat);
    for (int64_t k = 0; k < flat.NumCols(); ++k) {
      if (internal::TagOf(undefined.values[k]) != kDefined)
        Write(flat.Slice(0, 1, k, 1), Plane(1, 1, undefined.values[k]));
    }
    return;
  }
  const Grid picked = Patterned(op, TileGrid(op["src"]));
  picked.NumRows() == dst.NumRows() ? Copy(picked, dst) : Copy(picked.Flat(), dst.Flat());
}

void SimCore::GatherBytes(const Instruction& op) {
  Grid dst = TileGrid(op["dst"]);
  const int64_t length = dst.NumCols() * Bytes(dst.element),
                blocks = llvm::divideCeilSigned(length, 32);
  const Plane offsets = Read(TileGrid(op["offsets"], dst.NumRows(), blocks));
  dst.element = Element::kU8;
  dst.cols = Grid::Dense(nullptr, 0, Element::kU8, 1, length).cols;
  const Plane bytes = Plane::Of(dst.NumRows(), length, [&](int64_t i, int64_t j) {
    return internal::IfDefined(std::plus(), offsets(i, j / 32), static_cast<double>(j % 32));
  });
  Copy(Indexed(StorageGrid(op["src"], Element::kU8), bytes, "bytes"), dst.Flat());
}

void SimCore::Scatter(const Instruction& op) {
  if (op.Text("maskPattern") != "P1111")
    Write(TileGrid(op["dst"], op.Tile("dst")->rows, op.Tile("dst")->cols), Plane(1, 1));
  if (op["indexes"]) {
    const Plane indices = Read(TileGrid(op["indexes"]));
    const Grid src = TileGrid(op["src"], indices.rows, indices.cols);
    return Copy(src.Flat(), Indexed(StorageGrid(op["dst"], src.element), indices, "elements"));
  }
  const Plane values = Read(TileGrid(op["src"]));
  Write(Patterned(op, TileGrid(op["dst"])).Slice(0, values.rows, 0, values.cols), values);
}

// Copies the columns of `from` in the order of their keys, which are undefined if any of them is.
void SimCore::CopyRecords(const Grid& from, ArrayRef<double> keys, const Grid& to) {
  Grid ordered = from;
  for (const auto [k, position] : llvm::enumerate(internal::DescendingOrder(keys)))
    ordered.cols[k] = from.cols[position];
  Copy(ordered, to);
  const auto* undefined =
      llvm::find_if(keys, [](double key) { return internal::TagOf(key) != kDefined; });
  if (undefined != keys.end()) Write(to.Slice(0, 1, 0, from.NumCols()), Plane(1, 1, *undefined));
}

void SimCore::Sort(const Instruction& op) {
  const Grid src = TileGrid(op["src"]);
  const int64_t rows = src.NumRows(), cols = src.NumCols();
  const Grid idx = TileGrid(op["idx"], std::min(rows, TileOf(op["idx"]).valid_rows), cols);
  const Grid dst = TileGrid(op["dst"], rows, cols * kRecordBytes / Bytes(src.element));
  const Plane keys = Read(src);
  Write(dst, Plane(1, 1));
  for (int64_t i = 0; i < rows && !idx.empty(); ++i) {
    Grid values = Records(dst.Slice(i, 1, 0, dst.NumCols())), indices = values;
    values.element = src.element;
    indices.element = Element::kU32;
    indices.rows[0] += 4;
    for (int64_t j = 0; j < cols; j += 32) {
      const ArrayRef<double> run =
          ArrayRef(keys.values).slice(i * cols + j, std::min<int64_t>(32, cols - j));
      CopyRecords(src.Slice(i, 1, j, 32), run, values.Slice(0, 1, j, 32));
      CopyRecords(idx.Slice(std::min(i, idx.NumRows() - 1), 1, j, 32), run,
                  indices.Slice(0, 1, j, 32));
    }
  }
}

void SimCore::Merge(const Instruction& op) {
  const Element element = ElementOf(op.Tile("dst"));
  Grid records = Records(TileGrid(op["src0"])).Flat();
  SmallVector<int64_t, 4> ends = {records.NumCols()};
  for (const char* slot : {"src1", "src2", "src3"}) {
    if (!op[slot]) continue;
    llvm::append_range(records.cols, Records(TileGrid(op[slot])).Flat().cols);
    ends.push_back(records.NumCols());
  }
  Grid values = records;
  values.element = element;
  const Plane keys = Read(values);
  const Grid dst = Records(TileGrid(op["dst"]));
  if (op["blockLen"]) {
    const int64_t length = Integer(op["blockLen"]);
    if (length <= 0 || length % 64 != 0 || length > 1 << 20)
      OutOfRange(
          "out-of-bounds",
          fmt::format("the block length is {}, but must be a positive multiple of 64", length));
    const int64_t four = 4 * length * Bytes(element) / kRecordBytes;
    for (int64_t j = 0; j + four <= records.NumCols(); j += four)
      CopyRecords(records.Slice(0, 1, j, four), ArrayRef(keys.values).slice(j, four),
                  dst.Slice(0, 1, j, four));
    return;
  }
  // With `exhausted`, the merge stops when any list has run out.
  int64_t count = 0;
  for (const int64_t position : internal::DescendingOrder(keys.values)) {
    ++count;
    if (op.IsSet("exhausted") && llvm::is_contained(ends, position + 1)) break;
  }
  CopyRecords(records, keys.values, dst.Slice(0, 1, 0, count));
}

}  // namespace tileweave::pto
