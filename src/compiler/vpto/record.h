// The ops of the register level, VPTO and VMI. One record each drives parsing, printing, checking,
// simulating and scheduling.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/ops.h"

namespace tileweave::pto {

// In three runs: within registers; between those and memory; and outside the vector unit.
enum class Work : uint8_t {
  kMap,
  kCarry,
  kWideProduct,
  kCompare,
  kSelect,
  kReduce,
  kScan,
  kHistogram,
  kBroadcast,
  kIota,
  kConstant,
  kConvert,
  kRound,
  kBitcast,
  kPermute,
  kInterleave,
  kSqueeze,
  kPack,
  kUnpack,
  kPattern,
  kLeadingLanes,
  kMaskLogic,
  kLayout,
  kLoad,
  kStore,
  kIndexed,
  kMaskTransfer,
  kStream,
  kBarrier,
  kSort,
  kSetting,
  kScalar,
  kCopy,
  kFill,
  kToFractals,
  kCubeLoad,
  kProduct,
  kWriteBack,
  // It is read and checked, but its meaning is not published.
  kOpaque,
};

// An operand, a result, or a quoted word among the operands.
struct FormField {
  StringRef name;
  // V: the op's vector, all of one type. W: any vector. I: integers, as many and as wide as in V.
  // M: a mask for V. N: any mask. S: a scalar of V's element. Y: that or a vector. X: V or a mask.
  // A: an alignment state. *: any number of vectors or masks. P: a pointer. Or a space, as in
  // "vec"; a type, as in "i16"; or "number". For a word, its choices.
  StringRef kind;
  bool is_word = false, is_optional = false, in_brackets = false;
  // Whether the text lists its type.
  bool is_typed = true;
};

struct Form {
  SmallVector<FormField> operands, results;
};

struct Record {
  StringRef name;
  Work work;
  // Forms, between slashes: "base:vec [offset] mode='A|B' ~stride:i16? -> W". A `~` or bare
  // brackets leave the type out of the text.
  StringRef forms;
  // What it computes, as its kind of work reads that.
  StringRef function = "";
  // The elements of V, as ElementIn takes them. Empty is any.
  StringRef types = "";
  // Cycles from issue to result, for 32 bits and for fewer.
  std::array<int, 2> latency = {};
  // "dist=A|B group=# reassoc", where `#` is an integer, and a `!` in front requires it.
  StringRef attrs = "";
  // "!nburst:3 pad:13 unit_flag=a|b": the numbers of operands that it may have, or its words.
  StringRef clauses = "";
};

std::span<const Record> Records();
// By the name without "pto."; null if there is none.
const Record* FindRecord(StringRef name);
ArrayRef<Form> FormsOf(const Record& record);

// On an op: its clauses, with a % for each of their operands, which follow the others.
constexpr StringRef kClausesAttr = "tileweave.clauses";

struct Clause {
  StringRef name, text;
  ValueRange operands;
  // What follows `key = `, or without a key what the brackets hold.
  StringRef Word(StringRef key = {}) const;
};

// An op that has a record, seen through that.
class RegisterOp {
 public:
  explicit RegisterOp(Operation* op);
  explicit operator bool() const { return record_ != nullptr; }

  Operation* op() const { return op_; }
  const Record& record() const { return *record_; }
  Work work() const { return record_->work; }
  StringRef function() const { return record_->function; }
  // Of VMI, whose vectors have any length.
  bool is_logical() const { return record_->name.starts_with("vmi."); }
  // Null if its operands fit none, which the verifier refuses.
  const Form* form() const { return form_; }
  // The field of each operand that is in no clause.
  ArrayRef<const FormField*> fields() const { return fields_; }
  ArrayRef<Clause> clauses() const { return clauses_; }

  // These are null or empty if it has no such thing.
  Value operator[](StringRef name) const;
  const Clause* FindClause(StringRef name) const;
  StringRef Text(StringRef attr) const;
  // The number of groups that its lanes fall into; 0 if it names none.
  int64_t Groups() const;
  // That of V; else of the first register among its operands and results.
  RegisterType Vector() const;
  // Where it runs. Unless that is V, it is on either side of a vector scope.
  Pipe pipe() const;
  Core NeededCore() const;

 private:
  bool Binds(const Form& form, ValueRange operands);

  Operation* op_;
  const Record* record_ = nullptr;
  const Form* form_ = nullptr;
  SmallVector<const FormField*> fields_;
  SmallVector<Clause, 0> clauses_;
};

// Adds the ops to the pto dialect, once that is loaded.
void RegisterRegisterLevel(mlir::DialectRegistry& registry);
// The first op or function that has to do with registers or their transfers; or null.
Operation* FirstRegisterUse(ModuleOp top);

}  // namespace tileweave::pto
