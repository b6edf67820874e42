// Functions, control flow and scalars.
#include "compiler/from_pto/lifting.h"
#include "compiler/tile/rewrites.h"
#include "mlir/IR/IRMapping.h"

namespace tileweave::pto::from_pto {
namespace {

func::FuncOp NewKernel(func::FuncOp source, Lifted& result) {
  source.getContext()->loadDialect<tile::TileDialect>();
  result.module = ModuleOp::create(source.getLoc());
  OpBuilder builder(result.module->getBodyRegion());
  auto kernel = builder.create<func::FuncOp>(source.getLoc(), source.getSymName(),
                                             builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(kernel.addEntryBlock());
  builder.create<func::ReturnOp>(source.getLoc());
  return kernel;
}

// A scalar of 16 bits is kept as the f32 that equals it.
Type ScalarType(Type type) {
  return type.isIntOrIndex() || type.isF64() ? Stored(type) : Wide(type);
}

SmallVector<Type> FlatTypes(mlir::TypeRange types) {
  SmallVector<Type> flat;
  for (const Type type : types) {
    const size_t count = isa<TileType>(type) ? 3
                         : IsView(type)      ? 1 + 2 * ViewShape(type).size()
                                             : 1;
    flat.append(count, IsScalar(type) ? ScalarType(type) : mlir::IndexType::get(type.getContext()));
  }
  return flat;
}

bool OnlyOrders(Operation* op) {
  return FlagUseOf(op) || BarrierOf(op) || Instruction(op).Is(Family::kSetup) ||
         isa<FenceOp, GetBufOp, ReleaseBufOp, InvalidateOp, EventIdSetOp, DeclareEventIdsOp>(op) ||
         (isa<EventIdGetOp>(op) && llvm::all_of(op->getUsers(), OnlyOrders));
}

bool AreAlike(const Handle& a, const Handle& b) {
  return a.memory == b.memory && a.storage == b.storage && a.layout == b.layout;
}

}  // namespace

Lifting::Lifting(func::FuncOp function, const LiftOptions& options, Lifted& result)
    : source_(function),
      target_(NewKernel(function, result)),
      options_(options),
      result_(result),
      functions_([&] {
        Operation* top = function;
        while (top->getParentOp() != nullptr) top = top->getParentOp();
        return cast<ModuleOp>(top);
      }()),
      arch_(TargetOf(function)),
      code_(&target_.front().back(), true),
      op_(function) {}

void Lifting::Run() {
  const auto add = [&](Type type) {
    return code_(target_.front().addArgument(type, source_.getLoc()));
  };
  for (const auto [position, given] : llvm::enumerate(options_.arguments)) {
    const Value argument = source_.getArgument(position);
    const Type type = argument.getType();
    if (IsScalar(type)) {
      if (given.identity.empty())
        handles_[argument] = {
            {given.constant ? code_.Constant(given.constant) : add(ScalarType(type))}};
      continue;
    }
    NeedToLift(SpaceOf(type) == Space::kGlobal &&
                   (!IsView(type) || !llvm::is_contained(ViewShape(type), kDynamic)),
               source_,
               "an argument is neither a scalar, a pointer to global memory, nor a view of "
               "constant extents");
    if (given.owner != position) continue;
    const Value memory = add(tile::MemoryType::get(type.getContext(), Stored(ElementType(type))));
    handles_[argument].memory = memory;
    positions_[memory] = position;
    sizes_[memory] = add(code_.builder().getIndexType());
  }
  target_.setType(code_.builder().getFunctionType(target_.front().getArgumentTypes(), {}));
  const auto run_core = [&](Num subblock) {
    subblock_ = subblock;
    for (const auto [argument, given] : llvm::zip(source_.getArguments(), options_.arguments)) {
      const Type type = argument.getType();
      if (!given.identity.empty()) handles_[argument] = {{Identity(given.identity, type)}};
      if (IsScalar(type)) continue;
      Handle handle = {{code_.Index(0)}, handles_.at(source_.getArgument(given.owner)).memory};
      if (IsView(type)) {
        const ArrayRef<int64_t> shape = ViewShape(type);
        for (const int64_t extent : shape) handle.numbers.push_back(code_.Index(extent));
        for (size_t i = 1; i <= shape.size(); ++i)
          handle.numbers.push_back(
              code_.Index(mlir::ShapedType::getNumElements(shape.drop_front(i))));
        result_.shapes.try_emplace(given.owner, shape);
      }
      handles_[argument] = handle;
    }
    LiftBlock(source_.front());
  };
  options_.vector_cores > 1 ? code_.For(code_.Index(options_.vector_cores), run_core)
                            : run_core(code_.Index(0));
  tile::RemoveDeadOps(target_);
}

Num Lifting::Identity(StringRef name, Type type) {
  const Type index = code_.builder().getIndexType();
  const Num number =
      name == "block_idx"   ? code_.Op("tile.block_index", {}, index)
      : name == "block_num" ? code_.Op("tile.block_count", {}, index)
      : name == "subblock_idx"
          ? subblock_
          : code_.Index(name == "subblock_num" ? options_.vector_cores : name == "ranks");
  return number.As("index_cast", ScalarType(type));
}

void Lifting::Check(Value holds, const std::string& message) {
  if (tile::KnownInteger(holds).value_or(0) != 0) return;
  code_.builder().create<tile::CheckOp>(
      code_.location(), holds, fmt::format("{}: {}", op_->getName().getStringRef(), message));
}

void Lifting::LiftBlock(Block& block) {
  for (Operation& op : block) {
    op_ = &op;
    code_.SetLocation(op.getLoc());
    if (!op.hasTrait<mlir::OpTrait::IsTerminator>() && !OnlyOrders(&op)) LiftOp(&op);
  }
}

void Lifting::LiftOp(Operation* op) {
  if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op)) return LiftControl(op);
  if (isa<CubeSectionOp, VectorSectionOp>(op)) return LiftBlock(op->getRegion(0).front());
  if (auto call = dyn_cast<func::CallOp>(op)) return LiftCall(call);
  if (isa<arith::ArithDialect>(op->getDialect()) || isa<mlir::UnrealizedConversionCastOp>(op))
    return LiftScalar(op);
  if (isa<TrapOp>(op))
    return Check(code_.Constant(code_.builder().getI1Type(), 0), "it has been reached");
  if (isa<ArrayGetOp, ArraySetOp>(op)) return AccessScalar(op);
  if (MakeHandle(op)) return;
  const Instruction own(op);
  NeedToLift(static_cast<bool>(own), op, "the tile dialect has nothing like it");
  if (!own.Is(Family::kIdentity)) return Compute(own);
  const StringRef name = isa<BlockIndexOp>(op)      ? "block_idx"
                         : isa<BlockCountOp>(op)    ? "block_num"
                         : isa<SubblockIndexOp>(op) ? "subblock_idx"
                                                    : "subblock_num";
  handles_[op->getResult(0)] = {{Identity(name, op->getResult(0).getType())}};
}

void Lifting::LiftScalar(Operation* op) {
  const Value result = op->getResult(0);
  const Type type = result.getType();
  if (auto choice = dyn_cast<arith::SelectOp>(op)) {
    Handle chosen = HandleOf(choice.getTrueValue());
    const Handle other = HandleOf(choice.getFalseValue());
    NeedToLift(AreAlike(chosen, other), op, "it chooses between memories or layouts");
    for (auto [yes, no] : llvm::zip(chosen.numbers, other.numbers))
      yes = Number(choice.getCondition()).Choose(yes, no);
    return Give(result, chosen);
  }
  NeedToLift(op->getNumResults() == 1 && IsScalar(type), op, "it gives no single scalar");
  const Type own = ScalarType(type);
  const SmallVector<Value> operands = Flatten(op->getOperands());
  const Type word = code_.builder().getI64Type();
  if (auto constant = dyn_cast<arith::ConstantOp>(op); constant && own != type) {
    const auto real = dyn_cast<mlir::FloatAttr>(constant.getValue());
    NeedToLift(real != nullptr, op, "its type has a sign");
    handles_[result] = {{code_.Constant(own, real.getValueAsDouble())}};
  } else if (constant) {
    handles_[result] = {{code_.Constant(constant.getValue())}};
  } else if (isa<arith::IndexCastUIOp, mlir::UnrealizedConversionCastOp>(op)) {
    const Type from = op->getOperand(0).getType();
    const Num x = code_(operands[0]),
              wide =
                  from.isIndex()
                      ? x.As("index_cast", word)
                      : Resized(x, word, isa<arith::IndexCastUIOp>(op) || from.isUnsignedInteger());
    handles_[result] = {{own.isIndex() ? wide.As("index_cast", own) : Resized(wide, own, false)}};
  } else if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    handles_[result] = {{Rounded(code_(operands[0]).As(op->getName().stripDialect(), own), type)}};
  } else {
    NeedToLift(!isa<arith::BitcastOp>(op) || type.getIntOrFloatBitWidth() >= 32, op,
               "it reads the bits of a narrow float");
    if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp, arith::CeilDivSIOp,
            arith::CeilDivUIOp, arith::FloorDivSIOp>(op))
      Check(code_(operands[1]).Is("ne", 0), "it divides by zero");
    Operation* copy = code_.builder().clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(own);
    handles_[result] = {{Rounded(code_.Folded(copy), type)}};
  }
}

SmallVector<Value> Lifting::Flatten(ValueRange values) {
  SmallVector<Value> flat;
  for (const Value value : values) {
    NeedToLift(handles_.contains(value) && !isa<LocalArrayType, MultiTileType>(value.getType()),
               op_, "it passes on what is no tile, view, pointer or scalar");
    llvm::append_range(flat, HandleOf(value).numbers);
  }
  return flat;
}

// Takes its numbers from the front of those, and all else from the first value that it may be.
void Lifting::Carry(Value value, ValueRange& numbers) {
  Handle handle;
  if (!IsScalar(value.getType())) {
    const SmallVector<Value, 2> sources = Incoming(value);
    handle =
        handles_.at(*llvm::find_if(sources, [&](Value each) { return handles_.contains(each); }));
  }
  const size_t count = FlatTypes(value.getType()).size();
  handle.numbers =
      llvm::map_to_vector<3>(numbers.take_front(count), [&](Value x) { return code_(x); });
  numbers = numbers.drop_front(count);
  Give(value, handle);
}

void Lifting::LiftControl(Operation* op) {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    Check(Number(loop.getStep()).Above(0), "its step must be positive");
  Operation* copy = code_.Make(op->getName().getStringRef(), Flatten(op->getOperands()),
                               FlatTypes(op->getResultTypes()), {}, op->getNumRegions());
  SmallVector<Value> carried = op->getResults();
  for (const auto [from, to] : llvm::zip(op->getRegions(), copy->getRegions())) {
    if (from.empty()) continue;
    const OpBuilder::InsertionGuard guard(code_.builder());
    const SmallVector<Type> types = FlatTypes(from.getArgumentTypes());
    ValueRange numbers =
        code_.builder()
            .createBlock(&to, {}, types, SmallVector<Location>(types.size(), op->getLoc()))
            ->getArguments();
    for (const Value argument : from.getArguments()) Carry(carried.emplace_back(argument), numbers);
    LiftBlock(from.front());
    Operation* end = from.front().getTerminator();
    code_.Make(end->getName().getStringRef(), Flatten(end->getOperands()));
  }
  ValueRange numbers = copy->getResults();
  for (const Value result : op->getResults()) Carry(result, numbers);
  for (const Value value : carried) {
    for (const Value source : Incoming(value))
      NeedToLift(AreAlike(handles_.at(value), handles_.at(source)), op,
                 "what it carries changes its memory or its layout");
  }
}

void Lifting::LiftCall(func::CallOp call) {
  func::FuncOp callee = functions_.Callee(call);
  NeedToLift(!callee.isExternal(), call, "its function has no body");
  for (const auto [argument, operand] : llvm::zip(callee.getArguments(), call.getOperands()))
    Give(argument, HandleOf(operand));
  LiftBlock(callee.front());
  for (const auto [result, given] :
       llvm::zip(call.getResults(), callee.front().back().getOperands()))
    Give(result, HandleOf(given));
}

}  // namespace tileweave::pto::from_pto

namespace tileweave::pto {

Lifted LiftToTiles(func::FuncOp function, const LiftOptions& options) {
  Lifted result;
  from_pto::Lifting(function, options, result).Run();
  return result;
}

}  // namespace tileweave::pto
