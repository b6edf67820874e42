#include "compiler/cpu/frame.h"

#include "compiler/tile/rewrites.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

namespace tileweave::cpu {
namespace {

namespace llvm_ir = mlir::LLVM;
using internal::BlockFrame;

// Of all tiles of a block.
constexpr int64_t kMaxTileBytes = int64_t{1} << 30, kTileAlignment = 64;

}  // namespace

Frame::Frame(FuncOp kernel) : Code(kernel), top_(kernel->getParentOfType<ModuleOp>()) {
  OpBuilder& b = builder();
  pointer_ = llvm_ir::LLVMPointerType::get(
      top_.getContext()->getOrLoadDialect<llvm_ir::LLVMDialect>()->getContext());
  Retype(kernel, b.getIndexType(), b.getI64Type());
  SetIndexType(b.getI64Type());

  fail_ = AddFunction("fail", {pointer_, pointer_});
  fail_->setAttr("passthrough", b.getStrArrayAttr({"noreturn", "noinline", "cold"}));
  b.setInsertionPointToEnd(&fail_->getRegion(0).front());
  frame_ = fail_->getRegion(0).getArgument(0);
  Call(offsetof(BlockFrame, fail), fail_->getRegion(0).getArgument(1));
  Make("llvm.unreachable", {});

  function_ = AddFunction("block", {pointer_, pointer_});
  Block& entry = function_->getRegion(0).front();
  b.setInsertionPointToEnd(&entry);
  frame_ = entry.getArgument(0);
  tiles_ = Field(offsetof(BlockFrame, tiles), pointer_);
  for (BlockArgument argument : kernel.front().getArguments()) {
    const Value word = Offset(entry.getArgument(1), Element::kI64, Index(argument.getArgNumber()));
    argument.replaceAllUsesWith(
        Load(word, isa<MemoryType>(argument.getType()) ? pointer_ : argument.getType()));
  }
  entry.getOperations().splice(entry.end(), kernel.front().getOperations(), kernel.front().begin(),
                               std::prev(kernel.front().end()));
  Make("llvm.return", {});
  kernel.erase();
}

Operation* Frame::AddFunction(StringRef name, mlir::TypeRange arguments, Type result) {
  OpBuilder outside = OpBuilder::atBlockEnd(top_.getBody());
  const auto type = llvm_ir::LLVMFunctionType::get(
      result ? result : llvm_ir::LLVMVoidType::get(top_.getContext()), llvm::to_vector(arguments));
  auto made = outside.create<llvm_ir::LLVMFuncOp>(location(), name, type);
  if (!result) made.addEntryBlock(outside);
  return made;
}

Type Frame::Storage(Element element) {
  OpBuilder& b = builder();
  return element == Element::kF64   ? Type(b.getF64Type())
         : element == Element::kF32 ? b.getF32Type()
         : element == Element::kF16 ? b.getF16Type()
                                    : Type(b.getIntegerType(8 * Bytes(element)));
}

Value Frame::Allocate(int64_t bytes) {
  const OpBuilder::InsertionGuard guard(builder());
  builder().setInsertionPointAfterValue(tiles_);
  const int64_t offset =
      std::exchange(tile_bytes_, tile_bytes_ + llvm::alignTo(bytes, kTileAlignment));
  if (tile_bytes_ > kMaxTileBytes)
    throw Refusal{location(),
                  fmt::format("the tiles so far take {} bytes, but a block has at most {}",
                              tile_bytes_, kMaxTileBytes)};
  return Offset(tiles_, Element::kU8, Index(offset));
}

Matrix Frame::Allocate(Element element, const Shape& shape) {
  if (shape.IsColumn()) return Allocate(element, shape.Flipped()).Flipped();
  const int64_t pitch = llvm::alignTo(shape.most_cols, kLanes);
  return {Allocate(shape.most_rows * pitch * Bytes(element)), element, shape, Index(pitch),
          Index(1)};
}

void Frame::Prefetch(Value address) {
  const auto number = [&](int value) { return builder().getI32IntegerAttr(value); };
  Make("llvm.intr.prefetch", address, {},
       {{"rw", number(0)}, {"hint", number(2)}, {"cache", number(1)}});
}

Value Frame::Offset(Value pointer, Element element, Value count) {
  const Type type = isa<mlir::VectorType>(count.getType())
                        ? llvm_ir::getFixedVectorType(pointer_, kLanes)
                        : pointer_;
  return builder().create<llvm_ir::GEPOp>(location(), type, Storage(element), pointer,
                                          ValueRange{count});
}

Value Frame::Address(const Matrix& matrix, Num row, Num col) {
  return Offset(Offset(matrix.data, matrix.element, row * matrix.row_stride), matrix.element,
                col * matrix.col_stride);
}

Num Frame::Load(Value address, Type type) {
  return {*this, builder().create<llvm_ir::LoadOp>(location(), type, address, 1)};
}
void Frame::Store(Value value, Value address) {
  builder().create<llvm_ir::StoreOp>(location(), value, address, 1);
}

Num Frame::Load(const Matrix& matrix, const Span& at) {
  const Type type = mlir::VectorType::get(kLanes, Storage(matrix.element));
  const Value address = Address(matrix, at.row, at.col);
  if (!at.mask) return Load(address, type);
  return Op("llvm.intr.masked.load", {address, at.mask, Constant(type, 0)}, type,
            {{"alignment", builder().getI32IntegerAttr(1)}});
}

void Frame::Store(Value lanes, const Matrix& matrix, const Span& at) {
  const Value address = Address(matrix, at.row, at.col);
  if (!at.mask) return Store(lanes, address);
  Make("llvm.intr.masked.store", {lanes, address, at.mask}, {},
       {{"alignment", builder().getI32IntegerAttr(1)}});
}

Num Frame::Gather(Value pointer, Element element, Value offsets, Value mask) {
  const Type type = mlir::VectorType::get(kLanes, Storage(element));
  if (!mask) mask = Constant(mlir::VectorType::get(kLanes, builder().getI1Type()), 1);
  return Op("llvm.intr.masked.gather", {Offset(pointer, element, offsets), mask, Constant(type, 0)},
            type, {{"alignment", builder().getI32IntegerAttr(1)}});
}

Num Frame::Splat(Value scalar, int64_t lanes) {
  return Op("vector.splat", scalar, mlir::VectorType::get(lanes, scalar.getType()));
}

Num Frame::Shuffle(Value lanes, ArrayRef<int64_t> picks) {
  return Op("vector.shuffle", {lanes, lanes},
            mlir::VectorType::get(picks.size(), mlir::getElementTypeOrSelf(lanes)),
            {{"mask", builder().getI64ArrayAttr(picks)}});
}

Num Frame::LaneNumbers() {
  return Constant(
      cast<mlir::TypedAttr>(builder().getI32VectorAttr(llvm::to_vector(llvm::seq(kLanes)))));
}

Value Frame::IsRarelyAny(Value lanes) {
  const Num any =
      Op("llvm.bitcast", lanes,
         builder().getIntegerType(cast<mlir::VectorType>(lanes.getType()).getNumElements()))
          .Is("ne", 0);
  return Op("llvm.intr.expect", {any, any.Like(0)}, any.getType());
}

void Frame::Call(size_t service, ValueRange arguments) {
  SmallVector<Value> operands = {Field(service, pointer_), frame_};
  llvm::append_range(operands, arguments);
  const auto type =
      llvm_ir::LLVMFunctionType::get(llvm_ir::LLVMVoidType::get(top_.getContext()),
                                     llvm::to_vector(ValueRange(operands).drop_front().getTypes()));
  builder().create<llvm_ir::CallOp>(location(), type, operands);
}

Value Frame::Variable(Type type, int64_t count) {
  const OpBuilder::InsertionGuard guard(builder());
  builder().setInsertionPointAfterValue(tiles_);
  return builder().create<llvm_ir::AllocaOp>(location(), pointer_, type, Index(count));
}

Value Frame::Stack(ValueRange words) {
  const Value array = Variable(builder().getI64Type(), std::ssize(words));
  for (const auto [index, word] : llvm::enumerate(words))
    Store(word, Offset(array, Element::kI64, Index(index)));
  return array;
}

Value Frame::Describe(ArrayRef<Matrix> tiles) {
  SmallVector<Value> words;
  for (const Matrix& tile : tiles) {
    for (const Value word : {tile.data, Value(Index(static_cast<int64_t>(tile.element))),
                             tile.shape.rows, tile.shape.cols, tile.row_stride, tile.col_stride})
      words.push_back(word ? word : Index(0));
  }
  return Stack(words);
}

Value Frame::Global(StringRef name, StringRef bytes) {
  auto global = top_.lookupSymbol<llvm_ir::GlobalOp>(name);
  if (!global) {
    global = OpBuilder::atBlockEnd(top_.getBody())
                 .create<llvm_ir::GlobalOp>(
                     location(), llvm_ir::LLVMArrayType::get(builder().getI8Type(), bytes.size()),
                     true, llvm_ir::Linkage::Private, name, builder().getStringAttr(bytes), 4);
  }
  return builder().create<llvm_ir::AddressOfOp>(location(), global);
}

Value Frame::Text(StringRef text) {
  return Global(fmt::format("text{}", symbols_++), text.str() + '\0');
}

void Frame::FailIf(Value condition, StringRef message) {
  const mlir::FileLineColLoc at = Position(location());
  const std::string place =
      at ? fmt::format("{}:{}:{}: error: ", at.getFilename().strref(), at.getLine(), at.getColumn())
         : "";
  If(condition, [&] {
    builder().create<llvm_ir::CallOp>(location(), cast<llvm_ir::LLVMFuncOp>(fail_),
                                      ValueRange{frame_, Text(place + message.str())});
  });
}

// LLVM has no intrinsic for these.
void Frame::CallLibm(Operation* op) {
  const StringRef name = op->getName().stripDialect();
  const Type type = op->getResult(0).getType();
  Operation* callee =
      top_.lookupSymbol(name) != nullptr ? top_.lookupSymbol(name) : AddFunction(name, type, type);
  op->replaceAllUsesWith(builder().create<llvm_ir::CallOp>(
      location(), cast<llvm_ir::LLVMFuncOp>(callee), op->getOperands()));
  op->erase();
}

std::array<Value, 2> Frame::Outline(mlir::TypeRange words,
                                    llvm::function_ref<void(ValueRange)> body) {
  SmallVector<Type> types = {pointer_};
  llvm::append_range(types, words);
  Operation* outlined = AddFunction(fmt::format("epilogue{}", symbols_++), types);
  Block& entry = outlined->getRegion(0).front();
  SmallVector<Value> captured;
  {
    const OpBuilder::InsertionGuard guard(builder());
    builder().setInsertionPointToEnd(&entry);
    body(entry.getArguments().drop_front());
    Make("llvm.return", {});
    const std::vector<Operation*> ops = Descendants(outlined);
    builder().setInsertionPoint(&*llvm::find_if_not(entry, llvm::IsaPred<mlir::arith::ConstantOp>));
    DenseMap<Value, Value> copies;
    for (Operation* op : ops) {
      for (mlir::OpOperand& use : op->getOpOperands()) {
        const Value outer = use.get();
        if (outlined->getRegion(0).isAncestor(Value(outer).getParentRegion())) continue;
        if (auto constant = outer.getDefiningOp<mlir::arith::ConstantOp>()) {
          copies[outer] = Constant(constant.getValue());
        } else if (!copies.contains(outer)) {
          copies[outer] = Load(Offset(entry.getArgument(0), Element::kI64, Index(captured.size())),
                               outer.getType());
          captured.push_back(outer);
        }
        use.set(copies[outer]);
      }
    }
  }
  return {builder().create<llvm_ir::AddressOfOp>(location(), cast<llvm_ir::LLVMFuncOp>(outlined)),
          Stack(captured)};
}

}  // namespace tileweave::cpu
