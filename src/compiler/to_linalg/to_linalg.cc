#include "compiler/to_linalg/to_linalg.h"

#include "compiler/tile/code.h"
#include "compiler/tile/control.h"
#include "compiler/tile/rewrites.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/Verifier.h"

// Only the dialect's class, since the declarations of its ops take long to compile.
#include "mlir/Dialect/Linalg/IR/LinalgOpsDialect.h.inc"

namespace tileweave::to_linalg {
namespace {

using namespace tile;
namespace memref = mlir::memref;

// Whether nothing can change its window before its last reader has read it.
bool MayReadInPlace(LoadOp load) {
  size_t unread = std::distance(load->user_begin(), load->user_end());
  for (Operation* op = load->getNextNode(); op != nullptr && unread > 0; op = op->getNextNode()) {
    if (WrittenWindow(op) || IsControl(op)) return false;
    unread -= llvm::count(op->getOperands(), load.getResult());
  }
  return true;
}

class Lowering {
 public:
  explicit Lowering(FuncOp kernel) : kernel_(kernel), code_(&kernel.front().back(), true) {}
  void Run();

 private:
  using Body = llvm::function_ref<Value(ArrayRef<Num>)>;
  // A buffer, and for each of its two axes the loop that indexes it, or -1 for its first element.
  struct Operand {
    Value buffer;
    std::array<int, 2> loops = {0, 1};
  };

  Value Allocate(ArrayRef<int64_t> shape, Type element);
  Value Strided(Value base, Value offset, std::array<Value, 2> extents,
                std::array<Value, 2> strides);
  Value NewBuffer(Value tile);
  Operand Repeated(Value tile) const;
  // The last operand is the output. Loops that do not index it are reductions.
  void Generic(ArrayRef<Operand> operands, Body body, int loops = 2);
  Value Inline(Region& body, ArrayRef<Num> arguments);
  Num Cast(Num x, Type to);
  void Copy(Value from, Value to) {
    Generic({{from}, {to}}, [](ArrayRef<Num> x) { return x[0]; });
  }
  void LowerProducer(Operation* any);
  void LowerOther(Operation* any);

  FuncOp kernel_;
  Code code_;
  DenseMap<Value, Value> buffers_;
  SmallVector<Value> allocated_;
  std::array<Value, 2> block_;
};

Value Lowering::Allocate(ArrayRef<int64_t> shape, Type element) {
  OpBuilder builder = OpBuilder::atBlockBegin(&kernel_.front());
  return allocated_.emplace_back(builder.create<memref::AllocOp>(
      kernel_.getLoc(), mlir::MemRefType::get(shape, element), builder.getI64IntegerAttr(64)));
}

Value Lowering::Strided(Value base, Value offset, std::array<Value, 2> extents,
                        std::array<Value, 2> strides) {
  const auto fixed = [](Value x) {
    return KnownInteger(x).value_or(-1) >= 0 ? *KnownInteger(x) : mlir::ShapedType::kDynamic;
  };
  const auto mixed = [&](Value x) {
    return fixed(x) < 0 ? mlir::OpFoldResult(x) : code_.builder().getIndexAttr(fixed(x));
  };
  // A type cannot have a stride of 0.
  const auto stride = [&](Value x) { return fixed(x) == 0 ? mlir::OpFoldResult(x) : mixed(x); };
  const auto step = [&](Value x) { return fixed(x) == 0 ? mlir::ShapedType::kDynamic : fixed(x); };
  const auto type =
      mlir::MemRefType::get({fixed(extents[0]), fixed(extents[1])}, ElementType(base),
                            mlir::StridedLayoutAttr::get(base.getContext(), fixed(offset),
                                                         {step(strides[0]), step(strides[1])}));
  return code_.builder().create<memref::ReinterpretCastOp>(
      code_.location(), type, base, mixed(offset), llvm::map_to_vector(extents, mixed),
      llvm::map_to_vector(strides, stride));
}

Value Lowering::NewBuffer(Value tile) {
  const Shape shape = ShapeOf(tile);
  const Value whole = Allocate({shape.most_rows, shape.most_cols}, ElementType(tile));
  if (KnownInteger(shape.rows) == shape.most_rows && KnownInteger(shape.cols) == shape.most_cols)
    return whole;
  return Strided(whole, code_.Index(0), {shape.rows, shape.cols},
                 {code_.Index(shape.most_cols), code_.Index(1)});
}

Lowering::Operand Lowering::Repeated(Value tile) const {
  const Shape shape = ShapeOf(tile);
  return {buffers_.at(tile), {shape.most_rows == 1 ? -1 : 0, shape.most_cols == 1 ? -1 : 1}};
}

void Lowering::Generic(ArrayRef<Operand> operands, Body body, int loops) {
  OpBuilder& b = code_.builder();
  const auto maps = llvm::map_to_vector(operands, [&](const Operand& operand) {
    const auto index = [&](int loop) {
      return loop < 0 ? b.getAffineConstantExpr(0) : b.getAffineDimExpr(loop);
    };
    return mlir::AffineMap::get(loops, 0, llvm::map_to_vector(operand.loops, index),
                                b.getContext());
  });
  const auto kinds = llvm::map_to_vector(llvm::seq(loops), [&](int loop) {
    return mlir::parseAttribute(llvm::is_contained(operands.back().loops, loop)
                                    ? "#linalg.iterator_type<parallel>"
                                    : "#linalg.iterator_type<reduction>",
                                b.getContext());
  });
  const auto buffers = llvm::map_to_vector(operands, [](const Operand& x) { return x.buffer; });
  Operation* generic = code_.Make(
      "linalg.generic", buffers, {},
      {{"indexing_maps", b.getAffineMapArrayAttr(maps)},
       {"iterator_types", b.getArrayAttr(kinds)},
       {"operandSegmentSizes", b.getDenseI32ArrayAttr({static_cast<int>(operands.size() - 1), 1})}},
      1);
  const OpBuilder::InsertionGuard guard(b);
  Block* block =
      b.createBlock(&generic->getRegion(0), {}, llvm::map_to_vector(buffers, ElementType),
                    SmallVector<Location>(buffers.size(), code_.location()));
  code_.Make("linalg.yield",
             body(llvm::map_to_vector(block->getArguments(), [&](Value x) { return code_(x); })));
}

Value Lowering::Inline(Region& body, ArrayRef<Num> arguments) {
  mlir::IRMapping values;
  for (const auto [own, given] : llvm::zip(body.getArguments(), arguments))
    values.map(Value(own), Value(given));
  for (Operation& op : body.front().without_terminator()) code_.builder().clone(op, values);
  return values.lookupOrDefault(body.front().back().getOperand(0));
}

Num Lowering::Cast(Num x, Type to) {
  if (to.isIndex() || x.getType().isIndex()) return x.As("index_cast", to);
  return x.As(to.isInteger() ? "extsi" : to.isF32() ? "extf" : "truncf", to);
}

void Lowering::LowerProducer(Operation* any) {
  const Value tile = any->getResult(0);
  const Type element = ElementType(tile);
  if (auto load = dyn_cast<LoadOp>(any); load && MayReadInPlace(load)) {
    buffers_[tile] = buffers_.lookup(load.getWindow());
    return;
  }
  const Value result = buffers_[tile] = NewBuffer(tile),
              source = any->getNumOperands() > 2 ? buffers_.lookup(any->getOperand(2)) : Value();
  const auto loop_index = [&](int loop) {
    return code_.Op("linalg.index", {}, code_.builder().getIndexType(),
                    {{"dim", code_.builder().getI64IntegerAttr(loop)}});
  };
  const auto fill = [&](Value value) { Generic({{result}}, [&](auto) { return value; }); };
  llvm::TypeSwitch<Operation*>(any)
      .Case([&](LoadOp) { Copy(source, result); })
      .Case([&](ConvertOp) {
        Generic({{source}, {result}}, [&](ArrayRef<Num> x) { return Cast(x[0], element); });
      })
      .Case([&](TransposeOp) {
        Generic({{source, {1, 0}}, {result}}, [](ArrayRef<Num> x) { return x[0]; });
      })
      .Case(
          [&](IndexOp) { Generic({{result}}, [&](auto) { return Cast(loop_index(1), element); }); })
      .Case([&](MapOp op) {
        auto operands = llvm::map_to_vector(op.getInputs(), [&](Value input) {
          return cast<mlir::ShapedType>(input.getType()).getShape() == op.getType().getShape()
                     ? Operand{buffers_.at(input)}
                     : Repeated(input);
        });
        operands.push_back({result});
        Generic(operands, [&](ArrayRef<Num> x) { return Inline(op.getBody(), x); });
      })
      .Case([&](ReduceOp op) {
        fill(op.getIdentity());
        Generic({{source}, {result, {op.getAxis() == 0 ? -1 : 0, op.getAxis() == 0 ? 1 : -1}}},
                [&](ArrayRef<Num> x) { return Inline(op.getBody(), x); });
      })
      .Case([&](TakeOp op) {
        Generic({{buffers_.at(op.getIndices())}, {result}}, [&](ArrayRef<Num> x) {
          const Num row = ShapeOf(op.getSource()).most_rows == 1 ? code_.Index(0) : loop_index(0);
          return code_.Op("memref.load", {source, row, Cast(x[0], row.getType())}, element);
        });
      })
      .Case([&](MatmulOp op) {
        fill(code_.Constant(element, 0));
        Generic(
            {{source, {0, 2}}, {buffers_.at(op.getRhs()), {2, 1}}, {result}},
            [&](ArrayRef<Num> x) { return x[2] + Cast(x[0], element) * Cast(x[1], element); }, 3);
      })
      .Default([](Operation* op) { Refuse(op, "it has no lowering to linalg"); });
}

void Lowering::LowerOther(Operation* any) {
  OpBuilder& b = code_.builder();
  const Value zero = code_.Index(0);
  const auto of = [&](unsigned operand) { return buffers_.lookup(any->getOperand(operand)); };
  llvm::TypeSwitch<Operation*>(any)
      .Case([&](ScratchOp op) { buffers_[op] = Allocate(op.getBytes(), b.getI8Type()); })
      .Case([&](WindowOp op) {
        Value base = of(0);
        const Type element = ElementType(op);
        if (const auto whole = cast<mlir::MemRefType>(base.getType()); whole.hasStaticShape()) {
          base = code_.Op(
              "memref.view", {base, zero},
              mlir::MemRefType::get(whole.getNumElements() / Bytes(ElementOf(op)), element));
        }
        Expect(ElementType(base) == element, op, "linalg cannot read an argument of {} as {}",
               ElementType(base), element);
        buffers_[op] = Strided(base, op.getOffset(), {op.getRows(), op.getCols()},
                               {op.getRowStride(), op.getColStride()});
      })
      .Case<StoreOp, PutOp>([&](auto) { Copy(of(0), of(1)); })
      .Case([&](AtomicOp) {
        Generic({{of(0)}, {of(1)}}, [](ArrayRef<Num> x) { return x[0] + x[1]; });
      })
      .Case([&](GetOp op) {
        op.replaceAllUsesWith(Value(
            Cast(code_.Op("memref.load", {of(0), zero, zero}, ElementType(of(0))), op.getType())));
      })
      .Case([&](SetOp op) {
        code_.Make("memref.store",
                   {Cast(code_(op.getValue()), ElementType(of(1))), of(1), zero, zero});
      })
      .Case<BlockIndexOp, BlockCountOp>([&](auto op) {
        for (Value& each : block_)
          each = each ? each : kernel_.front().addArgument(b.getIndexType(), kernel_.getLoc());
        op.replaceAllUsesWith(block_[isa<BlockCountOp>(any) ? 1 : 0]);
      })
      .Case([&](CheckOp op) {
        const std::string text = fmt::format("line {}: {}", LineOf(op), op.getMessage());
        code_.Make("cf.assert", op.getHolds(), {}, {{"msg", code_.builder().getStringAttr(text)}});
      })
      .Case([](YieldOp) {})
      .Default([](Operation* op) { Refuse(op, "it has no lowering to linalg"); });
}

void Lowering::Run() {
  code_.MoveBefore(&kernel_.front().front());
  for (unsigned at = 0; at < kernel_.front().getNumArguments(); ++at) {
    BlockArgument argument = kernel_.getArgument(at);
    if (!isa<MemoryType>(argument.getType())) continue;
    const Type element = ElementType(argument);
    Expect(element.isIntOrFloat(), kernel_, "upstream's dialects have no {}", element);
    argument.setType(mlir::MemRefType::get(mlir::ShapedType::kDynamic, element));
    buffers_[argument] = argument;
    // The size that follows a memory is a part of its memref.
    const Num count =
        code_.Op("memref.dim", {argument, code_.Index(0)}, code_.builder().getIndexType());
    kernel_.getArgument(at + 1).replaceAllUsesWith(count * (element.getIntOrFloatBitWidth() / 8));
    kernel_.front().eraseArgument(at + 1);
  }
  for (Operation* op : Descendants(kernel_)) {
    if (!isa<TileDialect>(op->getDialect())) continue;
    code_.MoveBefore(op);
    llvm::any_of(op->getResults(), IsTile) ? LowerProducer(op) : LowerOther(op);
  }
  EraseTileOps(kernel_);
  code_.MoveBefore(&kernel_.front().back());
  for (const Value buffer : allocated_) code_.Make("memref.dealloc", buffer);
  kernel_.setType(code_.builder().getFunctionType(kernel_.front().getArgumentTypes(), {}));
  RemoveDeadOps(kernel_);
}

}  // namespace

void LowerToLinalg(ModuleOp top) {
  top.getContext()
      ->loadDialect<mlir::linalg::LinalgDialect, memref::MemRefDialect,
                    mlir::cf::ControlFlowDialect>();
  const FuncOp kernel = All<FuncOp>(top).front();
  Lowering(kernel).Run();
  Expect(succeeded(mlir::verify(top)), kernel, "internal error: the generated code is malformed");
}

}  // namespace tileweave::to_linalg
