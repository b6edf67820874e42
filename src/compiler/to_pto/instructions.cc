#include "compiler/to_pto/instructions.h"

#include "compiler/ir/constants.h"

namespace tileweave::to_pto {

void RefuseAt(Location location, const std::string& reason) {
  throw Refusal{location, "this cannot be emitted for an NPU: " + reason};
}

TileType Changed(TileType type, llvm::function_ref<void(pto::TileFormat&)> change) {
  pto::TileFormat format = type.getFormat();
  change(format);
  return TileType::get(type.getContext(), format, type.getElementType());
}

Location Named(StringRef name, Location location) {
  const Location position = Position(location) ? Position(location) : location;
  return name.empty()
             ? position
             : mlir::NameLoc::get(mlir::StringAttr::get(location.getContext(), name), position);
}

Operation* Instructions::Emit(StringRef name, ValueRange required, Choices choices,
                              Optionals optionals, mlir::TypeRange results, Attributes attributes) {
  for (const Value operand : is_a5() ? ValueRange() : required) {
    const Element element = pto::ElementOf(operand.getType());
    if (isa<TileType>(operand.getType()) && Bytes(element) == 1 && !IsInteger(element))
      RefuseAt(location(), "A2/A3 has no floats of 8 or 4 bits. Use arch='a5', or view them as u8");
  }
  const mlir::OperationName kind("pto." + name.str(), builder().getContext());
  const pto::OpSpec& spec = kind.getInterface<pto::InstructionOp>()->getSpec();
  SmallVector<Value> operands;
  SmallVector<int32_t> counts;
  for (const pto::SlotSpec& slot : spec.slots) {
    const auto* given =
        llvm::find_if(optionals, [&](const auto& each) { return each.first == slot.name; });
    Value operand = given != optionals.end() ? given->second : Value();
    if (slot.arity == pto::Arity::kOne)
      std::tie(operand, required) = std::pair(required[0], required.drop_front());
    if (operand) operands.push_back(operand);
    counts.push_back(operand ? 1 : 0);
  }
  SmallVector<std::pair<StringRef, Attribute>> all(attributes);
  if (kind.hasTrait<mlir::OpTrait::AttrSizedOperandSegments>())
    all.emplace_back("operandSegmentSizes", builder().getDenseI32ArrayAttr(counts));
  for (const auto& [key, text] : choices) {
    for (const pto::OptionSpec& option : spec.options) {
      if (StringRef(option.name) == key && !text.empty())
        all.emplace_back(key, Choice(option.kind, text));
    }
  }
  return Make(kind.getStringRef(), operands, results, all);
}

Attribute Instructions::Choice(StringRef kind, StringRef text) {
  return pto::ChoiceAttr::find(builder().getContext(), kind, text);
}

Num Instructions::Identity(StringRef name) {
  return Op("pto." + name.str(), {}, builder().getI64Type())
      .As("index_cast", builder().getIndexType());
}

void Instructions::Check(Value holds, StringRef message) {
  If((*this)(holds) ^ 1,
     [&] { Make("pto.trap", {}, {}, {{pto::kReasonAttr, builder().getStringAttr(message)}}); });
}

Type Instructions::TypeFor(Element element) {
  OpBuilder& b = builder();
  switch (element) {
    case Element::kU8:
      return b.getIntegerType(8, false);
    case Element::kF16:
      return b.getF16Type();
    case Element::kBf16:
      return b.getBF16Type();
    case Element::kE4M3:
      return b.getFloat8E4M3FNType();
    case Element::kE5M2:
      return b.getFloat8E5M2Type();
    case Element::kHiF8:
      return b.getType<pto::HiFloat8Type>();
    case Element::kE8M0:
      return b.getType<pto::E8M0Type>();
    case Element::kE2M1Pair:
      return b.getType<pto::E2M1PairType>();
    default:
      // The simulator gets a packed weight's values.
      return IsInteger(element) ? Type(b.getIntegerType(8 * Bytes(element))) : b.getF32Type();
  }
}

Type Instructions::PointerTo(Element element) {
  return pto::PointerType::get(builder().getContext(), TypeFor(element), Space::kGlobal);
}

TileType Instructions::TypeFor(Space space, Element element, const Shape& shape) {
  using pto::Order;
  const int64_t rows = tile::KnownInteger(shape.rows).value_or(0),
                cols = tile::KnownInteger(shape.cols).value_or(0);
  const bool is_static = rows > 0 && cols > 0;
  const pto::TileFormat format = {
      .space = space,
      .rows = space == Space::kVec ? shape.most_rows : Padded(shape.most_rows),
      .cols = Padded(shape.most_cols),
      .valid_rows = is_static ? rows : pto::kDynamic,
      .valid_cols = is_static ? cols : pto::kDynamic,
      .outer = space == Space::kMat || space == Space::kAcc ? Order::kColMajor : Order::kRowMajor,
      .inner = space == Space::kVec     ? Order::kNone
               : space == Space::kRight ? Order::kColMajor
                                        : Order::kRowMajor,
      .fractal = space == Space::kAcc ? 1024 : 512};
  return TileType::get(builder().getContext(), format, TypeFor(element));
}

Value Instructions::Allocate(TileType type, const Shape& shape) {
  const bool is_static = type->HasStaticValid();
  return builder().create<pto::AllocTileOp>(location(), type, Value(),
                                            is_static ? Value() : shape.rows,
                                            is_static ? Value() : shape.cols);
}

Value Instructions::WithShape(Value buffer, Value rows, Value cols) {
  if (!TypeOf(buffer)->HasStaticValid()) Make("pto.set_validshape", {buffer, rows, cols});
  return buffer;
}

Value Instructions::Moved(Value source, TileType type, const Shape& shape) {
  const Value target = Allocate(type, shape);
  Emit("tmov", {source, target});
  return target;
}

Value Instructions::Workspace(StringRef kind, int64_t bytes) {
  const auto is_alike = [&](const auto& other) { return StringRef(other.first).starts_with(kind); };
  const std::string name =
      fmt::format("{}{}", kind, llvm::count_if(additions_.workspaces, is_alike));
  additions_.workspaces.emplace_back(name, bytes);
  const Value all = function_.front().addArgument(PointerTo(Element::kI8), Named(name, location()));
  return Op("pto.addptr", {all, Identity("get_block_idx") * bytes}, all.getType());
}

}  // namespace tileweave::to_pto
