#include "compiler/to_pto/transfers.h"

namespace tileweave::to_pto {
namespace {

constexpr int64_t kStagingRows = 4, kStagingCols = 1024;

bool AreEqual(Value a, Value b) {
  return a == b || (tile::KnownInteger(a) && tile::KnownInteger(a) == tile::KnownInteger(b));
}

}  // namespace

Value Transfers::Address(const Window& window, Element element) {
  Value pointer = window.pointer;
  if (tile::KnownInteger(window.offset) != 0)
    pointer = unit_.Op("pto.addptr", {pointer, window.offset}, pointer.getType());
  return element == window.element() ? pointer
                                     : unit_.Op("pto.castptr", pointer, unit_.PointerTo(element));
}

Value Transfers::View(const Window& window, bool is_partition) {
  const std::array<Value, 2> extents = {window.shape.rows, window.shape.cols};
  const auto known = llvm::map_to_vector(extents, [&](Value extent) {
    return is_partition || tile::KnownInteger(extent) == 0
               ? pto::kDynamic
               : tile::KnownInteger(extent).value_or(pto::kDynamic);
  });
  MLIRContext* context = window.pointer.getContext();
  const Type element = unit_.TypeFor(window.element());
  const Type type = is_partition ? Type(pto::WindowType::get(context, known, element))
                                 : pto::TensorViewType::get(context, known, element);
  const StringRef name = SourceName(window.pointer);
  return unit_.builder().create<pto::MakeViewOp>(
      Named(name.empty() ? "" : name.str() + "_part", unit_.location()), type,
      Address(window, window.element()), extents,
      ValueRange{window.row_stride, window.HasGapsInRows() ? window.col_stride : unit_.Index(1)},
      nullptr);
}

// The vector core moves a row for a column, and rows without gaps.
bool Transfers::MovesFlipped(const Window& window) const {
  if (unit_.roomy()) return window.shape.IsColumn();
  return window.HasGapsInRows() || (window.shape.IsColumn() && !window.Flipped().HasGapsInRows());
}

Value Transfers::RowOf(Value buffer, Value row, const Shape& shape) {
  const TileType type = Changed(TypeOf(buffer), [](pto::TileFormat& format) {
    format.rows = 1;
    format.valid_rows = format.valid_cols = pto::kDynamic;
  });
  OpBuilder& builder = unit_.builder();
  return builder.create<pto::SubviewOp>(unit_.location(), type, buffer,
                                        ValueRange{row, unit_.Index(0)}, unit_.Index(1), shape.cols,
                                        builder.getI64ArrayAttr({1, type->cols}));
}

Vec Transfers::Load(const Window& window, Allocator allocate) {
  const Shape shape = window.shape;
  const bool by_rows = !unit_.roomy() && window.HasGapsEverywhere();
  if (!by_rows && MovesFlipped(window)) return unit_.Transpose(Load(window.Flipped(), allocate));
  const TileType type = unit_.TypeFor(Space::kVec, window.element(), shape);
  const Value buffer = allocate ? allocate(type, shape) : unit_.Allocate(type, shape);
  if (by_rows) {
    unit_.For(shape.rows, [&](Num row) {
      const Vec loaded = Load(window.Row(row));
      unit_.Assign(loaded, RowOf(buffer, row, shape));
    });
  } else {
    unit_.Emit("tload", {View(window), buffer});
  }
  return unit_.FromMatrix(buffer, shape);
}

void Transfers::Store(const Vec& tile, const Window& window, bool adds) {
  if (!unit_.roomy() && window.HasGapsEverywhere()) {
    return unit_.For(tile.shape.rows, [&](Num row) {
      const Window target = window.Row(row);
      const Value part = RowOf(tile.buffer, row, tile.shape);
      Store({unit_.Moved(part, TypeOf(part), target.shape), target.shape}, target, adds);
    });
  }
  if (MovesFlipped(window)) return Store(unit_.Transpose(tile), window.Flipped(), adds);
  const Value source = unit_.AsMatrix(tile);
  unit_.Emit("tstore", {source, View(window)}, {{"atomicType", adds ? "atomic_add" : ""}});
}

Num Transfers::IndexInto(const Window& table, const Vec& indices, Value at) {
  const Num index = unit_.Item(indices, at);
  unit_.Check(index.Above(-1) & index.Below(table.shape.rows),
              "out-of-bounds: an index lies outside its table");
  return index;
}

Vec Transfers::Gather(const Window& table, const Vec& indices, const Shape& shape) {
  const Value buffer = unit_.Allocate(Space::kVec, table.element(), shape);
  // A5's instruction takes a table's rows to be as long as the tile's.
  if (!unit_.is_a5() || unit_.roomy() || AreEqual(table.row_stride, table.shape.cols)) {
    unit_.Emit("mgather", {View(table), indices.buffer, buffer}, {{"coalesce", "row"}});
  } else {
    unit_.For(shape.rows, [&](Num row) {
      const Value view = View(table.Row(IndexInto(table, indices, row)));
      unit_.Emit("tload", {view, RowOf(buffer, row, shape)});
    });
  }
  return unit_.FromMatrix(buffer, shape);
}

// A row at a time, since the instruction neither checks its indices nor keeps their order on A5.
void Transfers::Scatter(const Vec& tile, const Window& table, const Vec* indices,
                        StringRef combine) {
  if (combine == "max" && !unit_.is_a5())
    RefuseAt(unit_.location(),
             "A2/A3 has no atomic maximum. Use arch='a5', or store each block's maximum to its own "
             "place");
  if (indices == nullptr && combine == "add") return Store(tile, table, true);
  const Value rows = unit_.AsMatrix(tile);
  const Value first =
      combine == "max" ? unit_.Broadcast(unit_.Integer(0), unit_.Single()).buffer : Value();
  unit_.For(tile.shape.rows, [&](Num row) {
    const Value view = View(table.Row(indices != nullptr ? IndexInto(table, *indices, row) : row));
    const Value part = RowOf(rows, row, tile.shape);
    if (combine == "max") {
      unit_.Emit("mscatter", {part, first, view},
                 {{"coalesce", "row"}, {"scatterAtomicOp", "max"}});
    } else {
      unit_.Emit("tstore", {part, view}, {{"atomicType", combine == "add" ? "atomic_add" : ""}});
    }
  });
}

void Transfers::Put(const Window& from, const Window& to) {
  // An NPU has a stride only between rows, so each row travels as a column.
  if (!unit_.roomy() && (from.HasGapsInRows() || to.HasGapsInRows()))
    return unit_.For(to.shape.rows,
                     [&](Num row) { Put(from.Row(row).Flipped(), to.Row(row).Flipped()); });
  const Shape staged = {unit_.Index(kStagingRows), unit_.Index(kStagingCols), kStagingRows,
                        kStagingCols};
  const TileType type = Changed(
      unit_.TypeFor(Space::kVec, to.element(), staged),
      [](pto::TileFormat& format) { format.valid_rows = format.valid_cols = pto::kDynamic; });
  unit_.Emit("comm.tput", {View(to, true), View(from, true), unit_.Allocate(type, staged)});
}

Num Transfers::Get(const Window& window, bool may_change) {
  const Element element = window.element();
  const Value address = Address(window, element);
  if (may_change) unit_.Emit("cmo.cacheinvalid", {}, {}, {{"addr", address}});
  OpBuilder& builder = unit_.builder();
  const Num value = unit_.Op("pto.load_scalar", {address, unit_.Index(0)},
                             unit_.TypeFor(element == Element::kU8 ? Element::kI8 : element));
  if (value.IsReal()) return value.As("extf", builder.getF32Type());
  return value.As(element == Element::kU8 ? "index_castui" : "index_cast", builder.getIndexType());
}

void Transfers::Set(Value number, const Window& window) {
  const Element element = window.element();
  const Value value = unit_(number).As("index_cast", unit_.TypeFor(element));
  if (unit_.roomy()) {
    unit_.Emit("store_scalar", {Address(window, element), unit_.Index(0), value});
    return;
  }
  // The scalar unit would write back the neighbours too, which may be another block's.
  if (element != Element::kI64) return Store(unit_.Broadcast({value}, window.shape), window);
  const Value buffer = unit_.Allocate(Space::kVec, element, window.shape);
  unit_.Emit("tsetval", {buffer, unit_.Index(0), value});
  Store({buffer, window.shape}, window);
}

}  // namespace tileweave::to_pto
