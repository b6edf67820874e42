// The arith dialect.
#include "compiler/ascend/emitter.h"
#include "compiler/ir/constants.h"

namespace tileweave::pto {
namespace {

// {0} and {1} are the operands; {2} and {3} the same, as unsigned 64-bit numbers.
struct Formula {
  StringRef op;
  std::string_view text;
};

constexpr Formula kIntegerFormulas[] = {
    {"addi", "{0} + {1}"},
    {"subi", "{0} - {1}"},
    {"muli", "{0} * {1}"},
    {"divsi", "{0} / {1}"},
    {"remsi", "{0} % {1}"},
    {"divui", "{2} / {3}"},
    {"remui", "{2} % {3}"},
    {"andi", "{0} & {1}"},
    {"ori", "{0} | {1}"},
    {"xori", "{0} ^ {1}"},
    {"shli", "{2} << {1}"},
    {"shrsi", "static_cast<int64_t>({0}) >> {1}"},
    {"shrui", "{2} >> {1}"},
    {"maxsi", "{0} > {1} ? {0} : {1}"},
    {"minsi", "{0} < {1} ? {0} : {1}"},
    {"maxui", "{2} > {3} ? {0} : {1}"},
    {"minui", "{2} < {3} ? {0} : {1}"},
    {"ceildivui", "{2} / {3} + ({2} % {3} != 0)"},
    {"ceildivsi", "{0} / {1} + ({0} % {1} != 0 && ({0} < 0) == ({1} < 0))"},
    {"floordivsi", "{0} / {1} - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0))"},
    {"index_cast", "{0}"},
    {"extsi", "{0}"},
    {"trunci", "{0}"},
    {"unrealized_conversion_cast", "{0}"},
    {"index_castui", "{2}"},
    {"extui", "{2}"},
    {"sitofp", "{0}"},
    {"uitofp", "{2}"}};

constexpr Formula kFloatFormulas[] = {
    {"addf", "{0} + {1}"},
    {"subf", "{0} - {1}"},
    {"mulf", "{0} * {1}"},
    {"divf", "{0} / {1}"},
    {"negf", "-{0}"},
    {"remf", "__builtin_fmod({0}, {1})"},
    {"maxnumf", "{0} > {1} || {1} != {1} ? {0} : {1}"},
    {"minnumf", "{0} < {1} || {1} != {1} ? {0} : {1}"},
    {"maximumf", "{0} == 0 && {1} == 0 ? {0} + {1} : {0} > {1} || {0} != {0} ? {0} : {1}"},
    {"minimumf", "{0} == 0 && {1} == 0 ? -(-{0} - {1}) : {0} < {1} || {0} != {0} ? {0} : {1}"},
    {"extf", "{0}"},
    {"truncf", "{0}"},
    {"fptosi", "{0}"},
    {"fptoui", "static_cast<uint64_t>({0})"}};

// In the order of arith's predicates.
constexpr std::string_view kIntegerComparisons[] = {
    "{0} == {1}", "{0} != {1}", "{0} < {1}",  "{0} <= {1}", "{0} > {1}",
    "{0} >= {1}", "{2} < {3}",  "{2} <= {3}", "{2} > {3}",  "{2} >= {3}"};
constexpr std::string_view kFloatComparisons[] = {"false",
                                                  "{0} == {1}",
                                                  "{0} > {1}",
                                                  "{0} >= {1}",
                                                  "{0} < {1}",
                                                  "{0} <= {1}",
                                                  "{0} < {1} || {0} > {1}",
                                                  "{0} == {0} && {1} == {1}",
                                                  "!({0} < {1} || {0} > {1})",
                                                  "!({0} <= {1})",
                                                  "!({0} < {1})",
                                                  "!({0} >= {1})",
                                                  "!({0} > {1})",
                                                  "{0} != {1}",
                                                  "{0} != {0} || {1} != {1}",
                                                  "true"};

std::string_view FormulaOf(Operation* op, ArrayRef<Formula> formulas) {
  const auto* found = llvm::find_if(
      formulas, [&](const Formula& formula) { return formula.op == op->getName().stripDialect(); });
  Expect(found != formulas.end(), op, "this op cannot be emitted");
  return found->text;
}

unsigned Bits(Type type) { return type.isIndex() ? 64 : type.getIntOrFloatBitWidth(); }

std::string AsUnsigned(const std::string& expression, Type type) {
  const std::string same_width =
      Bits(type) == 1 || Bits(type) == 64
          ? expression
          : fmt::format("static_cast<uint{}_t>({})", Bits(type), expression);
  return fmt::format("static_cast<uint64_t>({})", same_width);
}

}  // namespace

std::string FunctionEmitter::IntegerExpression(Operation* op) {
  const Value first = op->getOperand(0), second = op->getOperands().back();
  const Type type = first.getType();
  std::string a = Of(first), b = Of(second);
  const std::string unsigned_a = AsUnsigned(a, type), unsigned_b = AsUnsigned(b, type);
  if (Bits(type) == 1 && !isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op)) {
    // As a signed number, true is -1.
    a = fmt::format("(-int({}))", a);
    b = fmt::format("(-int({}))", b);
  } else if (!type.isIndex() && isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op)) {
    // These wrap, which in C++ only unsigned arithmetic does. An index is taken not to.
    a = fmt::format("static_cast<uint{}_t>({})", std::max(Bits(type), 32U), a);
  }
  auto compare = dyn_cast<arith::CmpIOp>(op);
  const std::string_view formula =
      compare ? kIntegerComparisons[static_cast<int>(compare.getPredicate())]
              : FormulaOf(op, kIntegerFormulas);
  const std::string expression = fmt::format(fmt::runtime(formula), a, b, unsigned_a, unsigned_b);
  return op->getResult(0).getType().isInteger(1) && !compare
             ? fmt::format("(({}) & 1) != 0", expression)
             : expression;
}

std::string FunctionEmitter::FloatExpression(Operation* op) {
  // The scalar unit computes in FP32.
  const auto wide = [&](Value value) {
    return Bits(value.getType()) >= 32 ? Of(value)
                                       : fmt::format("static_cast<float>({})", Of(value));
  };
  auto compare = dyn_cast<arith::CmpFOp>(op);
  const std::string_view formula = compare
                                       ? kFloatComparisons[static_cast<int>(compare.getPredicate())]
                                       : FormulaOf(op, kFloatFormulas);
  return fmt::format(fmt::runtime(formula), wide(op->getOperand(0)),
                     wide(op->getOperands().back()));
}

void FunctionEmitter::EmitWideResult(Operation* op) {
  const Type type = op->getOperand(0).getType();
  const bool is_signed = isa<arith::MulSIExtendedOp>(op);
  const auto widened = [&](Value value) {
    return is_signed ? Of(value) : AsUnsigned(Of(value), type);
  };
  const std::string whole = names_.Take("whole");
  Line("const auto {} = static_cast<{}__int128>({}) {} {};", whole, is_signed ? "" : "unsigned ",
       widened(op->getOperand(0)), isa<arith::AddUIExtendedOp>(op) ? '+' : '*',
       widened(op->getOperand(1)));
  Define(op->getResult(0), whole);
  Define(op->getResult(1), fmt::format("{} >> {}", whole, Bits(type)));
}

void FunctionEmitter::EmitArithmetic(Operation* op) {
  const Value result = op->getResult(0);
  const Type type = result.getType();
  auto constant = dyn_cast<arith::ConstantOp>(op);
  if (constant && !IsScalar(type)) return Line("{} {}{{}};", ScalarCpp(type), NameFor(result));
  const auto is_builtin = [](Type each) { return IsScalar(each) && each.isIntOrIndexOrFloat(); };
  Expect(is_builtin(type) && llvm::all_of(op->getOperandTypes(), is_builtin), op,
         "it can be emitted only for scalars");
  if (const std::optional<int64_t> value = ConstantOf(result)) {
    expressions_[result] = IntegerLiteral(*value, type);
  } else if (constant) {
    expressions_[result] = FloatLiteral(cast<mlir::FloatAttr>(constant.getValue()));
  } else if (op->getNumResults() == 2) {
    EmitWideResult(op);
  } else if (isa<arith::SelectOp>(op)) {
    Define(result, fmt::format("{} ? {} : {}", Of(op->getOperand(0)), Of(op->getOperand(1)),
                               Of(op->getOperand(2))));
  } else if (isa<arith::BitcastOp>(op)) {
    file_.helpers.insert("BitCast");
    Define(result, fmt::format("BitCast<{}, {}>({})", ScalarCpp(type),
                               ScalarCpp(op->getOperand(0).getType()), Of(op->getOperand(0))));
  } else {
    const std::string expression =
        op->getOperand(0).getType().isIntOrIndex() ? IntegerExpression(op) : FloatExpression(op);
    const bool narrow_float = !type.isIntOrIndex() && Bits(type) < 32;
    Define(result, narrow_float ? fmt::format("static_cast<{}>(static_cast<float>({}))",
                                              ScalarCpp(type), expression)
                                : expression);
  }
}

}  // namespace tileweave::pto
