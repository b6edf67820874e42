#include "compiler/to_pto/bodies.h"

#include "llvm/ADT/StringSwitch.h"
#include "mlir/IR/IRMapping.h"

namespace tileweave::to_pto {
namespace {

// Empty unless an instruction of two tiles does it.
StringRef InstructionOf(Operation& op) {
  return llvm::StringSwitch<StringRef>(op.getName().stripDialect())
      .Cases("addf", "addi", "add")
      .Cases("subf", "subi", "sub")
      .Cases("mulf", "muli", "mul")
      .Cases("maximumf", "maxsi", "max")
      .Cases("minimumf", "minsi", "min")
      .Case("divf", "div")
      .Case("andi", "and")
      .Case("ori", "or")
      .Case("xori", "xor")
      .Case("shli", "shl")
      .Case("shrsi", "shr")
      .Default("");
}

class BodyRunner {
 public:
  BodyRunner(VectorUnit& unit, const Shape& shape) : unit_(unit), shape_(shape) {}

  Lanes Run(Block& body, ArrayRef<Lanes> inputs) {
    for (const auto& [argument, input] : llvm::zip(body.getArguments(), inputs))
      tiles_[argument] = input;
    for (Operation& op : body.without_terminator()) {
      if (isa<mlir::arith::ArithDialect>(op.getDialect()) &&
          llvm::none_of(op.getOperands(), [&](Value each) { return tiles_.contains(each); })) {
        unit_.builder().clone(op, scalars_);
      } else {
        const Lanes result =
            op.getResult(0).getType().isInteger(1) ? Lanes{{}, Decide(op)} : Lanes{Compute(op)};
        tiles_[op.getResult(0)] = result;
      }
    }
    const Value result = body.getTerminator()->getOperand(0);
    return result.getType().isInteger(1) ? Lanes{{}, MaskOf(result)}
                                         : Lanes{unit_.Broadcast(VecOf(result), shape_)};
  }

 private:
  Vec VecOf(Value value) {
    return tiles_.contains(value) ? tiles_[value].vec : Vec{scalars_.lookupOrDefault(value)};
  }

  Mask MaskOf(Value value) {
    if (tiles_.contains(value)) return tiles_[value].mask;
    if (const std::optional<int64_t> known = tile::KnownInteger(VecOf(value).buffer)) {
      return
          [&unit = unit_, holds = *known != 0](const Vec& yes, const Vec& no, const Shape& shape) {
            return unit.Broadcast(holds ? yes : no, shape);
          };
    }
    return unit_.IsSet({unit_(VecOf(value).buffer).As("extui", unit_.builder().getI32Type())});
  }

  Mask Decide(Operation& op) {
    const Value x = op.getOperand(0), y = op.getOperands().back();
    if (auto compare = dyn_cast<mlir::arith::CmpFOp>(op))
      return unit_.Compare(stringifyCmpFPredicate(compare.getPredicate()).take_back(2), VecOf(x),
                           VecOf(y));
    if (auto compare = dyn_cast<mlir::arith::CmpIOp>(op))
      return unit_.Compare(stringifyCmpIPredicate(compare.getPredicate()).take_back(2), VecOf(x),
                           VecOf(y));
    const StringRef name = InstructionOf(op);
    const Mask a = MaskOf(x), b = MaskOf(y);
    if (name == "and" || name == "or") return name == "and" ? And(a, b) : Or(a, b);
    if (name == "xor" && tile::KnownInteger(y) == -1) return Not(a);
    const Mask first = name == "xor" ? Not(b) : MaskOf(op.getOperand(1));
    return [=](const Vec& yes, const Vec& no, const Shape& shape) {
      const Vec chosen = first(yes, no, shape);
      return a(chosen, b(yes, no, shape), shape);
    };
  }

  Vec Compute(Operation& op) {
    const StringRef name = op.getName().stripDialect();
    const Value x = op.getOperand(0), y = op.getOperands().back();
    if (name == "select") return MaskOf(x)(VecOf(op.getOperand(1)), VecOf(y), shape_);
    if (name == "extui") return MaskOf(x)(unit_.Integer(1), unit_.Integer(0), shape_);
    if (const StringRef instruction = InstructionOf(op); !instruction.empty())
      return unit_.Binary(instruction, VecOf(x), VecOf(y), shape_);
    if (name == "sitofp" || name == "fptosi")
      return unit_.Convert(VecOf(x), tile::ElementOf(op.getResult(0)));
    if (name == "bitcast") return unit_.Bitcast(VecOf(x), tile::ElementOf(op.getResult(0)));
    if (name == "floor" || name == "ceil" || name == "roundeven")
      return unit_.Unary("tcvt", VecOf(x), shape_,
                         {{"rmode", name == "roundeven" ? "RINT" : name.upper()}});
    if (!llvm::is_contained(Words("exp log sqrt absf"), name))
      RefuseAt(op.getLoc(), fmt::format("no instruction does {}", op.getName().getStringRef()));
    return unit_.Unary("t" + name.rtrim('f').str(), VecOf(x), shape_);
  }

  VectorUnit& unit_;
  Shape shape_;
  DenseMap<Value, Lanes> tiles_;
  mlir::IRMapping scalars_;
};

}  // namespace

Lanes RunBody(VectorUnit& unit, Block& body, ArrayRef<Lanes> inputs, const Shape& shape) {
  return BodyRunner(unit, shape).Run(body, inputs);
}

StringRef ReductionOf(Block& body) {
  const StringRef name = llvm::hasNItems(body, 2) ? InstructionOf(body.front()) : "";
  if (!llvm::is_contained(Words("add mul max min"), name))
    RefuseAt(body.getParentOp()->getLoc(), "it reduces only by sums, products, maxima and minima");
  return name == "add" ? "sum" : name == "mul" ? "prod" : name;
}

}  // namespace tileweave::to_pto
