#include "compiler/ir/shapes.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/footprint.h"
#include "compiler/ir/program.h"

namespace tileweave::pto {
namespace {

Amount AmountOf(Value value, Amount otherwise) {
  const std::optional<int64_t> constant = ConstantOf(value);
  return constant ? Amount(*constant) : otherwise;
}

void DescribeTile(TileType type, Shape& shape) {
  const TileFormat storage = StorageFormat(shape.value);
  shape.all_rows = type->rows;
  shape.all_cols = type->cols;
  shape.height = storage.rows;
  shape.pitch = storage.cols;
  shape.narrowed = storage.rows != type->rows || storage.cols != type->cols;
  shape.fixed_rows = type->valid_rows > 0;
  shape.fixed_cols = type->valid_cols > 0;
  shape.whole = type->valid_rows == storage.rows && type->valid_cols == storage.cols;
  shape.row_major = type->IsRowMajor();
  shape.boxed = type->IsBoxed();
  shape.plain = type->IsPlain();
  shape.nz = type->IsNz();
  shape.zn = type->IsZn();
  shape.compact = type->compact == Compact::kNormal;
  shape.spare_rows = type->compact == Compact::kRowPlusOne ? 1 : 0;
  shape.pad = type->pad;
  Value rows, cols;
  auto alloc = shape.value.getDefiningOp<AllocTileOp>();
  auto subview = shape.value.getDefiningOp<SubviewOp>();
  if (alloc && StaysAsMade(alloc)) {
    std::tie(rows, cols) = std::pair(alloc.getValidRow(), alloc.getValidCol());
    shape.address = AmountOf(alloc.getAddr(), shape.address);
  } else if (subview && StaysAsMade(subview)) {
    std::tie(rows, cols) = std::pair(subview.getValidRow(), subview.getValidCol());
  }
  shape.rows = type->valid_rows != kDynamic ? type->valid_rows : AmountOf(rows, {0, type->rows});
  shape.cols = type->valid_cols != kDynamic ? type->valid_cols : AmountOf(cols, {0, type->cols});
}

void DescribeView(const Instruction& op, Shape& shape) {
  Value source = shape.value;
  while (source.getDefiningOp<PartitionOp>()) source = Parent(source);
  auto maker = source.getDefiningOp<MakeViewOp>();
  auto window = shape.value.getDefiningOp<PartitionOp>();
  const ValueRange sizes = window ? window.getSizes() : maker ? maker.getShape() : ValueRange();
  const Amount any = {0, INT64_MAX};
  SmallVector<Amount, 5> extents, strides;
  for (const Value size : sizes) extents.push_back(AmountOf(size, any));
  if (sizes.empty()) {
    for (const int64_t extent : ViewShape(shape.value.getType()))
      extents.push_back(extent == kDynamic ? any : extent);
  }
  if (maker && maker.getStrides().size() >= extents.size()) {
    for (const Value stride : maker.getStrides().take_back(extents.size()))
      strides.push_back(AmountOf(stride, any));
  }
  strides.resize(extents.size(), any);
  shape.view = true;
  shape.SetView(extents, strides);
  StringRef layout = op.Text("layout");
  if (layout.empty() && maker && maker.getLayoutAttr()) layout = maker.getLayoutAttr().text();
  shape.boxed = layout == "nz" || layout.starts_with("mx_") ||
                (layout.empty() && extents.size() == 5 && (extents[3] == 16).Surely() &&
                 (extents[4] == shape.block || extents[4] == 16).Surely());
}

Shape Describe(const Instruction& op, ValueRange values) {
  Shape shape;
  if (values.empty()) return shape;
  shape.value = values[0];
  shape.given = true;
  shape.count = values.size();
  const Type type = shape.value.getType();
  shape.element = ElementOf(type);
  if (shape.element != Element::kOther) shape.size = Bytes(shape.element);
  shape.block /= shape.size;
  shape.vector /= shape.size;
  if (const auto tile = dyn_cast<TileType>(type)) {
    DescribeTile(tile, shape);
  } else if (IsView(type)) {
    DescribeView(op, shape);
  } else if (type.isIntOrIndex()) {
    shape.number = AmountOf(shape.value, shape.number);
  } else if (isa<AsyncSessionType>(type)) {
    const Instruction maker(shape.value.getDefiningOp());
    shape.number = maker ? maker.Integer("sync_id") : Amount(0, kNumEventIds - 1);
  }
  return shape;
}

}  // namespace

bool Shape::Is(const char* types) const { return given && ElementIn(element, types); }

bool Shape::In(const char* spaces) const {
  return given && llvm::is_contained(Words(spaces), StringRef(Name(SpaceOf(value.getType()))));
}

void Shape::SetView(ArrayRef<Amount> extents, ArrayRef<Amount> strides) {
  cols = extents.back();
  step = strides.back();
  pitch = extents.size() > 1 ? strides.end()[-2] : cols * step;
  rows = extents.size() > 1 ? extents.end()[-2] : 1;
  layers = even = 1;
  for (size_t i = std::max<size_t>(extents.size(), 2) - 2; i-- > 0;) {
    even = even && (extents[i] <= 1 || strides[i] == rows * pitch);
    rows = rows * extents[i];
    layers = layers * extents[i];
  }
}

Shapes::Shapes(const Instruction& instruction_in) : instruction(instruction_in) {
  for (size_t i = 0; i < instruction.spec().slots.size(); ++i)
    slots.push_back(Describe(instruction, instruction.Slot(i)));
  if (instruction.op()->getNumResults() > 0)
    slots.push_back(Describe(instruction, instruction.op()->getResults()));
}

const Shape& Shapes::operator[](std::string_view slot) const {
  if (slot == "out") return *std::ranges::find(slots, instruction.Destination(), &Shape::value);
  const auto specs = instruction.spec().slots;
  return slots[std::ranges::find(specs, slot, &SlotSpec::name) - specs.begin()];
}

bool Shapes::Is(const char* option, const char* words) const {
  return llvm::is_contained(Words(words), instruction.Text(option));
}

}  // namespace tileweave::pto
