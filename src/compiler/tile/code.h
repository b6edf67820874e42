// Writes ops of the upstream dialects, by name, so that no pass needs their headers.
#pragma once

#include "compiler/tile/dialect.h"

namespace tileweave::tile {

class Code;

// A scalar or a vector, with C++'s operators. Integers are signed.
class Num : public Value {
 public:
  // A value of the same type, or a constant.
  struct Term {
    Term(Value given) : value(given) {}                  // NOLINT(google-explicit-constructor)
    Term(double given) : constant(given) {}              // NOLINT(google-explicit-constructor)
    Term(std::integral auto given) : constant(given) {}  // NOLINT(google-explicit-constructor)
    Value value;
    double constant = 0;
  };

  Num() = default;
  Num(Code& code, Value value) : Value(value), code_(&code) {}

  Num Like(Term term) const;
  // The op for floats, or the one for integers.
  Num With(StringRef real, StringRef integer, Term other) const;
  Num Call(StringRef op) const;
  // To another element, by an op of arith such as "sitofp".
  Num As(StringRef op, Type element) const;
  Num Bits() const;
  Num Real() const;
  // By a predicate of arith.cmpf or arith.cmpi.
  Num Is(StringRef predicate, Term other) const;
  // Of truth values. One of the two must be no constant.
  Num Choose(Term yes, Term no) const;

  Num operator+(Term y) const { return With("addf", "addi", y); }
  Num operator-(Term y) const { return With("subf", "subi", y); }
  Num operator*(Term y) const { return With("mulf", "muli", y); }
  Num operator/(Term y) const { return With("divf", "divsi", y); }
  Num operator%(Term y) const { return With("", "remsi", y); }
  Num operator&(Term y) const { return With("", "andi", y); }
  Num operator|(Term y) const { return With("", "ori", y); }
  Num operator^(Term y) const { return With("", "xori", y); }
  Num operator<<(Term y) const { return With("", "shli", y); }
  Num operator>>(Term y) const { return With("", "shrsi", y); }
  Num Max(Term y) const { return With("maximumf", "maxsi", y); }
  Num Min(Term y) const { return With("minimumf", "minsi", y); }
  Num Below(Term y) const { return Is(IsReal() ? "olt" : "slt", y); }
  Num Above(Term y) const { return Is(IsReal() ? "ogt" : "sgt", y); }
  bool IsReal() const;
  Code& code() const { return *code_; }

 private:
  Code* code_ = nullptr;
};

class Code {
 public:
  using Attributes = ArrayRef<std::pair<StringRef, Attribute>>;

  // With `folds`, Op gives a constant or an earlier value where it can.
  explicit Code(Operation* op, bool folds = false)
      : builder_(op), location_(op->getLoc()), folds_(folds) {
    MoveBefore(op);
  }

  // New ops stand before `op`, at its position in the source.
  void MoveBefore(Operation* op);
  OpBuilder& builder() { return builder_; }
  Location location() const { return location_; }
  void SetLocation(Location location) { location_ = location; }

  Operation* Make(StringRef name, ValueRange operands, mlir::TypeRange results = {},
                  Attributes attributes = {}, int regions = 0);
  Num Op(StringRef name, ValueRange operands, Type result, Attributes attributes = {}) {
    return Folded(Make(name, operands, result, attributes));
  }
  // Of an op with one result that nothing uses yet.
  Num Folded(Operation* op);
  Num operator()(Value value) { return {*this, value}; }

  // Each stands once, at the start of its function.
  Num Constant(mlir::TypedAttr value);
  Num Constant(Type type, double value);
  Num Index(int64_t value) { return Constant(builder_.getIntegerAttr(index_, value)); }
  void SetIndexType(Type type) { index_ = type; }

  using Values = SmallVector<Value, 2>;
  Values For(Value first, Value end, Value step, ValueRange starts,
             llvm::function_ref<Values(Num, ValueRange)> body);
  void For(Value end, llvm::function_ref<void(Num)> body);
  Values If(Value condition, mlir::TypeRange results, llvm::function_ref<Values()> then,
            llvm::function_ref<Values()> otherwise);
  void If(Value condition, llvm::function_ref<void()> then,
          llvm::function_ref<void()> otherwise = nullptr);

 private:
  OpBuilder builder_;
  Location location_;
  bool folds_;
  Type index_ = builder_.getIndexType();
  DenseMap<std::pair<Block*, Attribute>, Value> constants_;
};

}  // namespace tileweave::tile
