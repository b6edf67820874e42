// Tiles, pointers, views and stack objects.
#include "compiler/ascend/emitter.h"
#include "compiler/ir/constants.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tileweave::pto {
namespace {

constexpr size_t kTensorRank = 5;

std::optional<int64_t> LiteralIn(StringRef expression) {
  int64_t value = 0;
  return expression.getAsInteger(10, value) ? std::nullopt : std::optional(value);
}

// Of factors that need no parentheses.
std::string Product(const std::string& a, const std::string& b) {
  const auto x = LiteralIn(a), y = LiteralIn(b);
  if (int64_t product = 0; x && y && !llvm::MulOverflow(*x, *y, product))
    return std::to_string(product);
  if (x == 0 || y == 1) return a;
  return y == 0 || x == 1 ? b : a + " * " + b;
}

std::string Sum(const std::string& a, const std::string& b) {
  const auto x = LiteralIn(a), y = LiteralIn(b);
  if (int64_t sum = 0; x && y && !llvm::AddOverflow(*x, *y, sum)) return std::to_string(sum);
  return x == 0 ? b : y == 0 ? a : a + " + " + b;
}

MakeViewOp MakerOf(Value view) {
  for (int steps = 0; steps < 100; ++steps) {
    const SmallVector<Value, 2> origins = Origins(view, 1);
    if (origins.empty() || !origins[0].getDefiningOp<PartitionOp>())
      return origins.empty() ? nullptr : origins[0].getDefiningOp<MakeViewOp>();
    view = Parent(origins[0]);
  }
  return nullptr;
}

// Pads both lists to five dimensions.
std::array<SmallVector<std::string, 5>, 2> FiveDimensions(ArrayRef<std::string> shape,
                                                          ArrayRef<std::string> strides) {
  std::array<SmallVector<std::string, 5>, 2> lists;
  lists[0].assign(kTensorRank - shape.size(), "1");
  lists[1].assign(kTensorRank - shape.size(), Product(shape[0], strides[0]));
  llvm::append_range(lists[0], shape);
  llvm::append_range(lists[1], strides);
  return lists;
}

}  // namespace

void FunctionEmitter::DeclareTile(Value tile, std::string valid_rows, std::string valid_cols) {
  const auto type = cast<TileType>(tile.getType());
  SmallVector<std::string, 2> arguments;
  const auto pass = [&](int64_t valid, int64_t extent, std::string& given, bool rows) {
    if (!IsPassedAtRunTime(valid)) return;
    if (valid == 0 || given.empty()) given = std::to_string(valid == 0 ? 0 : extent);
    arguments.push_back(CountCpp(type, rows, given));
  };
  pass(type->valid_rows, type->rows, valid_rows, true);
  pass(type->valid_cols, type->cols, valid_cols, false);
  const std::string cpp = TypeCpp(tile);
  if (arguments.empty()) return Line("{} {};", cpp, NameFor(tile));
  Line("{} {}({});", cpp, NameFor(tile), fmt::join(arguments, ", "));
}

void FunctionEmitter::PlaceTile(Value tile, const std::string& address) {
  Line("TASSIGN({}, {});", Of(tile), address);
  // Chains of windows would make the expression grow without end.
  const bool moves =
      llvm::any_of(tile.getUsers(), [](Operation* user) { return isa<AssignOp, PopOp>(user); });
  if (!moves && address.size() < 100) addresses_[tile] = address;
}

std::string FunctionEmitter::AddressOf(Value tile) const {
  return addresses_.contains(tile) ? addresses_.lookup(tile)
                                   : fmt::format("reinterpret_cast<uint64_t>({}.data())", Of(tile));
}

std::string FunctionEmitter::ValidOf(Value tile, bool rows) const {
  const auto type = cast<TileType>(tile.getType());
  const int64_t valid = rows ? type->valid_rows : type->valid_cols;
  if (valid != kDynamic) return std::to_string(valid);
  return fmt::format("{}.GetValid{}(){}", Of(tile), rows ? "Row" : "Col",
                     HasPairs(type.getFormat(), type.getElementType(), rows) ? " / 2" : "");
}

void FunctionEmitter::EmitSubview(SubviewOp op) {
  const TileLayout layout(StorageFormat(op.getSource()), Bytes(ElementOf(op.getType())), arch_);
  std::string address = AddressOf(op.getSource());
  const auto advance = [&](Value offset, int64_t box, int64_t step) {
    const auto constant = ConstantOf(offset);
    const std::string boxes = constant   ? std::to_string(*constant / box)
                              : box == 1 ? Of(offset)
                                         : fmt::format("{} / {}", Of(offset), box);
    address = Sum(address, Product(boxes, std::to_string(step)));
  };
  advance(op.getOffsets()[0], layout.box_rows, layout.box_row_step);
  advance(op.getOffsets()[1], layout.box_cols, layout.box_col_step);
  DeclareTile(op, Of(op.getValidRow()), Of(op.getValidCol()));
  PlaceTile(op, address);
}

FunctionEmitter::View FunctionEmitter::VariableView(Value value, const std::string& name) const {
  View view = {name + "_data", {}, {}, {}};
  // The library wants to know at compile time which stride is 1.
  const bool passed = !Incoming(value).empty();
  SmallVector<MakeViewOp> makers;
  for (const Value origin : passed ? Origins(value) : SmallVector<Value, 2>())
    makers.push_back(MakerOf(origin));
  const ArrayRef<int64_t> shape = ViewShape(value.getType());
  const bool known = !makers.empty() && llvm::all_of(makers, [&](MakeViewOp maker) {
    return maker && maker.getStrides().size() == shape.size();
  });
  for (const auto [i, extent] : llvm::enumerate(shape)) {
    view.shape.push_back(extent != kDynamic ? std::to_string(extent)
                                            : fmt::format("{}_shape{}", name, i));
    int64_t stride = known ? ConstantOf(makers[0].getStrides()[i]).value_or(-1) : -1;
    for (MakeViewOp maker : makers) {
      if (stride >= 0 && ConstantOf(maker.getStrides()[i]) != stride) stride = -1;
    }
    view.strides.push_back(stride >= 0 ? std::to_string(stride)
                                       : fmt::format("{}_stride{}", name, i));
  }
  if (known) view.layout = makers[0].getLayoutAttr();
  return view;
}

FunctionEmitter::View FunctionEmitter::SlotView(Value value, Value slot) const {
  View view = views_.lookup(slot);
  const ArrayRef<int64_t> shape = ViewShape(value.getType());
  if (view.shape.size() != shape.size()) {
    view.shape.assign(shape.size(), "1");
    view.strides.assign(shape.size(), "1");
    slot = nullptr;
  }
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != kDynamic) view.shape[i] = std::to_string(shape[i]);
    if (!slot && i + 1 < shape.size())
      view.strides[i] = Product(view.shape[i + 1], view.strides[i + 1]);
  }
  view.data = "nullptr";
  return view;
}

// The layout that a load or store asks for, or that the view's maker gave, or that the strides
// show.
std::string FunctionEmitter::LayoutCpp(Value value, const View& view) {
  const ArrayRef<std::string> shape = view.shape, strides = view.strides;
  ChoiceAttr given = view.layout;
  TileType tile;
  for (Operation* user : value.getUsers()) {
    const Instruction op(user);
    if (!op.Is(Family::kLoad) && !op.Is(Family::kStore)) continue;
    if (auto asked = user->getAttrOfType<ChoiceAttr>("layout")) given = asked;
    tile = op.Tile(op.Is(Family::kLoad) ? "dst" : "src");
  }
  if (given) return given.isa();
  const bool in_vec = tile && tile->space == Space::kVec;
  const bool boxes = shape.size() == kTensorRank && shape[3] == "16" && shape[4] == strides[3] &&
                     LiteralIn(shape[4]) == 32 / Bytes(ElementOf(value.getType()));
  if (boxes && tile && tile->IsNz() &&
      (in_vec || LiteralIn(shape[1]) != 1 || LiteralIn(shape[2]) != 1))
    return "Layout::NZ";
  if (shape.size() < 2) return "Layout::ND";
  const bool down = strides.end()[-2] == "1", across = strides.back() == "1";
  const bool column_tile = in_vec && !tile->IsRowMajor() && !tile->IsBoxed();
  return (down == across ? column_tile : down) ? "Layout::DN" : "Layout::ND";
}

void FunctionEmitter::ExpectUnitStride(const Instruction& op) const {
  const Value window = op[op.Is(Family::kLoad) ? "src" : "dst"];
  const View view = views_.lookup(window);
  const size_t last = view.shape.size() - 1;
  const auto has_gaps = [&](size_t i) { return LiteralIn(view.strides[i]).value_or(1) != 1; };
  Expect(LiteralIn(view.shape[last]) == 1 || !has_gaps(last) || (last > 0 && !has_gaps(last - 1)),
         op.op(), "the strides of {} are [{}], but pto-isa needs one of the last two to be 1",
         Mention(window), fmt::join(view.strides, ", "));
}

FunctionEmitter::View FunctionEmitter::CountedInValues(Value value, View view) {
  if (!IsPair(ElementOf(value.getType()))) return view;
  const bool down = view.shape.size() > 1 && LayoutCpp(value, view) == "Layout::DN";
  for (size_t i = 0; i < view.shape.size(); ++i) {
    std::string& count = i == view.shape.size() - (down ? 2 : 1) ? view.shape[i] : view.strides[i];
    count = Product("2", count);
  }
  return view;
}

std::string FunctionEmitter::TensorCpp(Value value, const View& view) {
  const View counted = CountedInValues(value, view);
  auto lists = FiveDimensions(counted.shape, counted.strides);
  for (std::string& entry : llvm::concat<std::string>(lists[0], lists[1])) {
    if (LiteralIn(entry).value_or(-1) < 0) entry = "-1";
  }
  return fmt::format("GlobalTensor<{}, Shape<{}>, Stride<{}>, {}>",
                     ScalarCpp(ElementType(value.getType())), fmt::join(lists[0], ", "),
                     fmt::join(lists[1], ", "), LayoutCpp(value, view));
}

std::string FunctionEmitter::TensorArguments(const View& view) const {
  const auto lists = FiveDimensions(view.shape, view.strides);
  return fmt::format("{}, {{{}}}, {{{}}}", view.data, fmt::join(lists[0], ", "),
                     fmt::join(lists[1], ", "));
}

void FunctionEmitter::DefineView(Value value, View view) {
  const auto takes_tensor = [](Operation* user) {
    const Instruction op(user);
    return op && !op.Is(Family::kFifoOpen) && !op.Is(Family::kSetup);
  };
  const bool is_slot = view.data == "nullptr";
  if (is_slot || llvm::any_of(value.getUsers(), takes_tensor)) {
    const bool is_static =
        llvm::all_of(llvm::concat<std::string>(view.shape, view.strides),
                     [](StringRef entry) { return LiteralIn(entry).has_value(); });
    const std::string name = NameFor(value);
    Line("{} {}({});", TensorCpp(value, view), name,
         is_static ? view.data : TensorArguments(CountedInValues(value, view)));
    if (is_slot || (value.getDefiningOp<PartitionOp>() && view.data.size() > 100))
      view.data = name + ".data()";
  } else if (value.getDefiningOp<PartitionOp>() && view.data.size() > 100) {
    const std::string name = NameFor(value);
    Line("{} {} = {};", PointerCpp(ElementType(value.getType()), Space::kGlobal), name, view.data);
    view.data = name;
  }
  views_[value] = std::move(view);
}

void FunctionEmitter::EmitPartition(PartitionOp op) {
  View view = views_.lookup(op.getSource());
  // A source whose type drops extents has lost leading ones.
  while (view.strides.size() > op.getOffsets().size()) view.strides.erase(view.strides.begin());
  Expect(view.strides.size() == op.getOffsets().size(), op,
         "its source has more extents in its type than it was made with");
  view.shape.clear();
  for (const auto [offset, size, stride] :
       llvm::zip(op.getOffsets(), op.getSizes(), view.strides)) {
    view.data = Sum(view.data, Product(Of(offset), stride));
    view.shape.push_back(Of(size));
  }
  DefineView(op, view);
}

void FunctionEmitter::EmitStackAccess(Operation* op) {
  const bool stores = op->getNumResults() == 0;
  std::string element = Of(op->getOperand(0));
  for (const Value index : op->getOperands().drop_front().drop_back(stores ? 1 : 0))
    element += "[" + Of(index) + "]";
  if (const auto path = op->getAttrOfType<mlir::DenseI64ArrayAttr>("path");
      path && isa<StructGetOp, StructSetOp>(op)) {
    for (const int64_t field : path.asArrayRef()) element += fmt::format(".f{}", field);
  }
  if (stores) return Line("{} = {};", element, Of(op->getOperands().back()));
  Define(op->getResult(0), element);
}

bool FunctionEmitter::EmitHandle(Operation* any) {
  bool handled = true;
  llvm::TypeSwitch<Operation*>(any)
      .Case([&](AllocTileOp op) {
        DeclareTile(op, Of(op.getValidRow()), Of(op.getValidCol()));
        PlaceTile(op, Of(op.getAddr()));
      })
      .Case([&](MultiTileGetOp op) {
        auto alloc = op.getSource().getDefiningOp<AllocMultiTileOp>();
        DeclareTile(op, Of(alloc.getValidRow()), Of(alloc.getValidCol()));
        PlaceTile(op, Sum(Of(alloc.getAddr()),
                          Product(Of(op.getSlot()),
                                  std::to_string(LayoutOf(op.getType(), arch_).bytes))));
      })
      .Case<ReshapeOp, BitcastOp>([&](auto op) {
        const TileType from = op.getSource().getType(), to = op.getType();
        DeclareTile(op, from->rows == to->rows ? ValidOf(op.getSource(), true) : "",
                    from->cols == to->cols ? ValidOf(op.getSource(), false) : "");
        PlaceTile(op, AddressOf(op.getSource()));
      })
      .Case([&](AssignOp op) {
        expressions_[op] = Of(op.getSource());
        Line("TASSIGN({}, {});", Of(op), Of(op.getAddr()));
      })
      .Case([&](SubviewOp op) { EmitSubview(op); })
      .Case([&](DeclareTileOp op) { DeclareTile(op); })
      .Case([&](SetValidShapeOp op) {
        Line("{}.SetValidShape({}, {});", Of(op.getSource()),
             CountCpp(op.getSource().getType(), true, Of(op.getValidRow())),
             CountCpp(op.getSource().getType(), false, Of(op.getValidCol())));
      })
      .Case<GetValidShapeOp, ValidRowsOp, ValidColsOp>([&](Operation* op) {
        for (const mlir::OpResult result : op->getResults()) {
          Define(result, ValidOf(op->getOperand(0),
                                 result.getResultNumber() == 0 && !isa<ValidColsOp>(op)));
        }
      })
      .Case([&](TileAddressOp op) {
        Define(op, fmt::format("reinterpret_cast<{}>({}.data())", TypeCpp(op), Of(op.getSource())));
      })
      .Case([&](AddPtrOp op) { Define(op, Sum(Of(op.getSource()), Of(op.getOffset()))); })
      .Case<PtrToIntOp, IntToPtrOp, CastPtrOp>([&](Operation* op) {
        const Value result = op->getResult(0);
        Define(result, fmt::format("reinterpret_cast<{}>({})",
                                   IsScalar(result.getType()) ? "int64_t" : TypeCpp(result),
                                   Of(op->getOperand(0))));
      })
      .Case([&](MakeViewOp op) {
        const auto all = [&](ValueRange values) {
          return llvm::map_to_vector<5>(values, [&](Value value) { return Of(value); });
        };
        DefineView(
            op, {Of(op.getSource()), all(op.getShape()), all(op.getStrides()), op.getLayoutAttr()});
      })
      .Case([&](PartitionOp op) { EmitPartition(op); })
      .Case([&](DeclareGlobalOp op) {
        const auto binder = llvm::find_if(
            op->getUsers(), [](Operation* user) { return isa<PopOp, AllocSlotOp>(user); });
        DefineView(
            op, SlotView(op, binder == op->getUsers().end() ? Value()
                                                            : file_.fifos.EndOf(*binder).global));
      })
      .Case<ViewDimOp, ViewStrideOp>([&](auto op) {
        const View view = views_.lookup(op.getSource());
        const auto& entries = isa<ViewDimOp>(any) ? view.shape : view.strides;
        std::string chain = entries.back();
        for (size_t i = entries.size() - 1; i-- > 0;)
          chain = fmt::format("{} == {} ? {} : {}", Of(op.getDim()), i, entries[i], chain);
        const auto dim = ConstantOf(op.getDim());
        Define(op, dim && *dim < std::ssize(entries) ? entries[*dim] : chain);
      })
      .Case([&](DeclareArrayOp op) {
        Line("{} {}[{}];", ScalarCpp(op.getType().getElementType()), NameFor(op),
             fmt::join(op.getType().getShape(), "]["));
      })
      .Case([&](DeclareEventIdsOp op) {
        Line("int64_t {}[{}] = {{}};", NameFor(op), op.getType().getSize());
      })
      .Case([&](DeclareStructOp op) {
        const std::string type = file_.StructName(op.getType());
        Line("{} {};", type, NameFor(op));
      })
      .Case<ArrayGetOp, ArraySetOp, StructGetOp, StructSetOp, EventIdGetOp, EventIdSetOp>(
          [&](Operation* op) { EmitStackAccess(op); })
      .Case<ReserveBufferOp, ImportBufferOp>([&](Operation* op) {
        expressions_[op->getResult(0)] =
            std::to_string(file_.fifos.Reservation(op->getResult(0)).getBase().value_or(0));
      })
      .Default([&](Operation* op) { handled = isa<AllocMultiTileOp>(op); });
  return handled;
}

}  // namespace tileweave::pto
