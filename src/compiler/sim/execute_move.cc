// Loads, stores and moves.
#include "compiler/ir/rules.h"
#include "compiler/sim/core.h"

namespace tileweave::pto {

void SimCore::FillPadding(Value value, const Grid& kept, int64_t rows, int64_t cols) {
  const TileType type = TileOf(value).type;
  const Grid whole = TileGrid(value, rows, cols);
  const Plane fill(1, 1,
                   type->pad == Pad::kZero ? 0 : Extreme(whole.element, type->pad == Pad::kMax));
  Write(whole.Slice(0, kept.NumRows(), kept.NumCols(), cols), fill);
  Write(whole.Slice(kept.NumRows(), rows, 0, cols), fill);
}

void SimCore::MoveConverting(const Grid& from, const Grid& to, Value scale, bool rectify,
                             bool add) {
  if (!scale && !rectify && !add &&
      (from.element == to.element || from.memory != LocalMemory(Space::kAcc)) &&
      Bytes(from.element) == Bytes(to.element)) {
    return Copy(from, to);
  }
  const int64_t rows = std::min(from.NumRows(), to.NumRows()),
                cols = std::min(from.NumCols(), to.NumCols());
  Plane plane = Read(from.Slice(0, rows, 0, cols)), factors(1, 1, 1);
  // A scale of 64 bits is a word of settings, with the factor in its low half.
  if (scale && isa<TileType>(scale.getType())) {
    const Instruction op(op_);
    const int64_t first = op.Is(Family::kExtract) ? std::max<int64_t>(Integer(op["col"]), 0) : 0;
    Grid row = TileGrid(scale, 1, first + cols).Slice(0, 1, first, cols);
    if (Bytes(row.element) == 8) row.element = Element::kF32;
    factors = Read(row);
  } else if (scale) {
    factors(0, 0) = scale.getType().isF32()
                        ? Number(scale)
                        : DecodeElement(static_cast<uint32_t>(Integer(scale)), Element::kF32);
  }
  plane = Plane::Of(plane.rows, plane.cols, [&](int64_t i, int64_t j) {
    return internal::IfDefined(
        [&](double x, double factor) {
          return rectify && x < 0 ? 0 : scale ? static_cast<float>(x * factor) : x;
        },
        plane(i, j), factors(0, j));
  });
  if (add) return Accumulate(plane, to.Slice(0, rows, 0, cols), "add");
  Write(to.Slice(0, rows, 0, cols), plane, {.saturate = scale != nullptr});
}

void SimCore::ExpectAligned(Value value) {
  const TileHandle& tile = TileOf(value);
  if (tile.type->space != Space::kVec || tile.address % Alignment(Space::kVec) == 0) return;
  OutOfRange("misaligned",
             fmt::format("{} starts at address {}, but this op needs a multiple of {}",
                         Mention(value), tile.address, Alignment(Space::kVec)));
}

// For a tile without boxes, the library takes the length of a row from the tile, and the number of
// rows from the window. In a column-major tile, columns stand for rows.
Grid SimCore::MovedWindow(Value window, Value handle) {
  const TileHandle& tile = TileOf(handle);
  ViewHandle view = ViewOf(window);
  const bool by_rows = tile.type->IsRowMajor();
  const int64_t rows = ElementCount(ArrayRef(view.shape).drop_back()), cols = view.shape.back();
  const bool plain = !tile.type->IsBoxed() && !view.layout.starts_with("mx_") &&
                     rows * cols != tile.valid_rows * tile.valid_cols;
  if (plain && by_rows) view.shape.back() = tile.valid_cols;
  if (plain && !by_rows && view.shape.size() > 1 && view.shape.end()[-2] == rows)
    view.shape.end()[-2] = tile.valid_rows;
  return ViewGrid(window, view, plain && by_rows ? rows : tile.valid_rows,
                  plain && !by_rows ? cols : tile.valid_cols);
}

void SimCore::Transfer(const Instruction& op) {
  const bool loads = op.Is(Family::kLoad);
  const Value handle = op[loads ? "dst" : "src"], window = op[loads ? "src" : "dst"];
  const TileHandle& tile = TileOf(handle);
  ViewHandle& view = ViewOf(window);
  if (!op.Text("layout").empty()) view.layout = op.Text("layout");
  if (view.layout.empty() && tile.type->IsNz() && view.shape.size() == 5 && view.shape[3] == 16 &&
      view.shape[4] == tile.layout.box_cols)
    view.layout = "nz";
  Grid local = TileGrid(handle);
  if (local.empty()) return;
  ExpectAligned(handle);
  // Pairs of MX scales, which lie along K, are put into boxes.
  if (loads && view.shape.size() == 3 && (view.layout == "mx_a_nd" || view.layout == "mx_b_dn")) {
    ViewHandle rows = view;
    rows.shape = rows.room = {view.shape[0], 2 * view.shape[1]};
    rows.strides = {view.strides[0], 1};
    if (view.address % 2 != 0 || view.strides[0] % 2 != 0)
      OutOfRange("misaligned",
                 fmt::format("the rows of {} must start at even bytes", Mention(window)));
    const Grid along = view.layout == "mx_a_nd" ? local : local.Transposed();
    return Copy(ViewGrid(window, rows, along.NumRows(), along.NumCols()), along);
  }
  Grid global = MovedWindow(window, handle);
  if (global.NumRows() > local.NumRows() || global.NumCols() > local.NumCols())
    local = TileGrid(handle, global.NumRows(), global.NumCols());
  const int64_t count = local.NumRows() * local.NumCols();
  if (view.layout.starts_with("mx_") ||
      (tile.type->fractal == 32 && tile.type->space == Space::kVec) ||
      (!loads && tile.type->IsRowMajor() && tile.type->inner == Order::kRowMajor)) {
    // Packed scales have the same order in both memories.
    local = StorageGrid(handle, local.element).Slice(0, 1, 0, count);
    global = GlobalGrid(view.address, view.element);
    global.cols = local.cols;
  } else if (global.NumRows() * global.NumCols() < count && ElementCount(view.shape) == count) {
    local = local.Flat();
    global = ViewGrid(window).Flat();
  }
  if (!loads)
    return MoveConverting(local, global, op["fp"] ? op["fp"] : op["preQuantScalar"],
                          op.IsSet("reluPreMode"), op.IsSet("atomicType"));
  Copy(global, local);
  if (tile.type->pad == Pad::kNull || tile.type->IsBoxed() ||
      (tile.type->space == Space::kMat && machine_.arch == Arch::kA3))
    return;
  const int64_t block = 32 / Bytes(local.element);
  const bool by_rows = tile.type->IsRowMajor();
  FillPadding(handle, TileGrid(handle),
              by_rows ? tile.valid_rows
                      : std::min<int64_t>(llvm::alignTo(tile.valid_rows, block), tile.type->rows),
              by_rows ? std::min<int64_t>(llvm::alignTo(tile.valid_cols, block), tile.type->cols)
                      : tile.valid_cols);
}

void SimCore::PackScales(const Instruction& op) {
  const Grid src = TileGrid(op["src"]), flat = src.Flat(),
             dst = StorageGrid(op["dst"], src.element);
  const bool down = op.Text("grpAxis") == "axis0";
  // Boxes of 16 rows of the factor, with a pair of scales in each.
  const int64_t rows = down ? src.NumCols() : TileOf(op["dst"]).valid_rows,
                groups = down ? src.NumRows() : TileOf(op["dst"]).valid_cols;
  Grid from = flat.Slice(0, 1, 0, 0), to = dst.Slice(0, 1, 0, 0), padding = to;
  for (int64_t k = 0;
       k < static_cast<int64_t>(llvm::alignTo(rows, 16)) * groups && k < dst.NumCols(); ++k) {
    const int64_t row = k / (16 * groups) * 16 + k % 32 / 2,
                  group = k % (16 * groups) / 32 * 2 + k % 2;
    (row < rows ? to : padding).cols.push_back(dst.cols[k]);
    if (row < rows)
      from.cols.push_back(flat.cols[down ? group * rows + row : row * groups + group]);
  }
  Copy(from, to);
  padding.element = Element::kU8;
  Write(padding, Plane(1, 1));
}

void SimCore::Move(const Instruction& op) {
  if (op["fp"] && op.Tile("fp")->space == Space::kVec) return PackScales(op);
  Grid from = TileGrid(op["src"]), to = TileGrid(op["dst"]);
  if (op.Is(Family::kFillPad)) {
    const TileType type = op.Tile("dst");
    if (type->space == Space::kMat) return FillPadding(op["dst"], to, type->rows, type->cols);
    Copy(from, TileGrid(op["dst"], from.NumRows(), from.NumCols()));
    return FillPadding(op["dst"], from, to.NumRows(), type->cols);
  }
  const StringRef mode = op.Text("accToVecMode");
  if (op.Is(Family::kMove)) {
    const bool halves = mode.starts_with("dual");
    to = TileGrid(op["dst"], op.Tile("dst")->rows, op.Tile("dst")->cols);
    // Within vec only what both have valid is copied. Into the cube's buffers, whole boxes are.
    if (op.Tile("dst")->space == Space::kVec && !halves) to = TileGrid(op["dst"]);
    if (op.Tile("src")->space == Space::kMat)
      from = TileGrid(op["src"], std::max(from.NumRows(), TileOf(op["dst"]).valid_rows),
                      std::max(from.NumCols(), TileOf(op["dst"]).valid_cols));
  } else {
    const bool extracts = op.Is(Family::kExtract);
    const Value whole = op[extracts ? "src" : "dst"];
    const TileType type = TileOf(whole).type;
    const Grid& part = extracts ? to : from;
    const int64_t row = Integer(op["row"]), col = Integer(op["col"]);
    if (!part.empty() && (row < 0 || col < 0 || row > type->rows - part.NumRows() ||
                          col > type->cols - part.NumCols())) {
      OutOfRange("out-of-bounds",
                 fmt::format("{}x{} elements from ({}, {}) on are not within the {}x{} of {}",
                             part.NumRows(), part.NumCols(), row, col, type->rows, type->cols,
                             Mention(whole)));
    }
    const int64_t rows = part.NumRows() * (extracts && mode == "dual_mode_split_m" ? 2 : 1),
                  cols = part.NumCols() * (extracts && mode == "dual_mode_split_n" ? 2 : 1);
    (extracts ? from : to) =
        TileGrid(whole, type->rows, type->cols)
            .Slice(std::max<int64_t>(row, 0), rows, std::max<int64_t>(col, 0), cols);
  }
  // Within one memory it copies from the first element on.
  if (from.memory == to.memory && !from.empty() && !to.empty() &&
      to.rows[0] + to.cols[0] > from.rows[0] + from.cols[0])
    CheckOverwriting(from, to);
  const Value scale = op["fp"] ? op["fp"] : op["preQuantScalar"];
  const SmallVector<SimCore*> partners = Neighbours(false, Core::kVector);
  if (op.Tile("dst")->space != Space::kVec || id_.kind != Core::kCube || partners.empty()) {
    return MoveConverting(from, to, scale, op.IsSet("reluPreMode"), false);
  }
  // The cube core writes into the memory of one vector core, or half into each.
  for (SimCore* partner : partners) {
    const int half = partner->id_.subblock;
    if (!mode.starts_with("dual") && half != (mode == "single_mode_vec1" ? 1 : 0)) continue;
    const int64_t rows = from.NumRows() / (mode == "dual_mode_split_m" ? 2 : 1),
                  cols = from.NumCols() / (mode == "dual_mode_split_n" ? 2 : 1);
    to.memory = partner->LocalMemory(Space::kVec);
    MoveConverting(from.Slice(mode == "dual_mode_split_m" ? half * rows : 0, rows,
                              mode == "dual_mode_split_n" ? half * cols : 0, cols),
                   to, scale, op.IsSet("reluPreMode"), false);
  }
}

void SimCore::TransferIndexed(const Instruction& op) {
  const bool gathers = op.Is(Family::kGlobalGather);
  const Value data = op[gathers ? "dst" : "src"];
  Grid tile = TileGrid(data), table = ViewGrid(op["mem"]);
  const Grid idx = op.Tile("idx") ? TileGrid(op["idx"]) : ViewGrid(op["idx"]);
  const bool by_row = op.Text("coalesce").empty()
                          ? idx.NumCols() != tile.NumCols() || idx.NumRows() != tile.NumRows()
                          : op.Text("coalesce") == "row";
  const Plane indices =
      Read(by_row ? idx.Flat() : idx.Slice(0, tile.NumRows(), 0, tile.NumCols()).Flat());
  // A table of rows, or of elements, as one row of their first bytes.
  const int64_t width = by_row ? std::min(tile.NumCols(), table.NumCols()) : 1;
  const Grid starts = by_row ? table.Slice(0, table.NumRows(), 0, 1).Flat() : table.Flat();
  if (!by_row) tile = tile.Flat().Transposed();
  const StringRef outside = op.Text(gathers ? "gatherOob" : "scatterOob"),
                  atomic = op.Text("scatterAtomicOp");
  const int64_t count = starts.NumCols();
  const TileType type = TileOf(data).type;
  const bool through_scalar_unit =
      !gathers && !by_row &&
      (machine_.arch == Arch::kA3 ||
       (atomic == "none" && type->valid_rows == 1 && type->valid_cols == 1));
  for (int64_t k = 0; k < std::min(tile.NumRows(), indices.cols); ++k) {
    const Grid local = tile.Slice(k, 1, 0, width);
    double index = indices(0, k);
    if (internal::TagOf(index) == kDefined && (index < 0 || index >= count) &&
        outside != "undefined" && count > 0) {
      if (outside == "zero") Write(local, Plane(1, 1));
      if (outside == "zero" || outside == "skip") continue;
      // The library takes an index as unsigned.
      const int64_t bits = EncodeElement(index, Element::kU32);
      index = outside == "clamp" ? count - 1 : bits % count;
    }
    const int64_t start = Indexed(starts, Plane(1, 1, index), by_row ? "rows" : "elements").cols[0];
    Grid global = table.Slice(0, 1, 0, width);
    global.rows[0] = start - global.cols[0];
    if (through_scalar_unit) FillCacheLine(table.memory, start);
    if (gathers) {
      Copy(global, local);
    } else if (atomic == "none") {
      Copy(local, global);
    } else if (machine_.arch == Arch::kA3 && !by_row) {
      // The scalar unit adds, and another core may come in between.
      Mark(global, Touching::kWrite);
      Accumulate(Read(local), global, atomic);
    } else {
      Accumulate(Read(local), global, atomic);
    }
  }
  Scribble(op["scratch"]);
}

}  // namespace tileweave::pto
