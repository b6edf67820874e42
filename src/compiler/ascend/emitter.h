// The state of emission, shared by the emit_*.cc files.
#pragma once

#include <set>

#include "compiler/ascend/cpp_text.h"
#include "compiler/ir/facts.h"
#include "compiler/ir/fifo.h"

namespace tileweave::pto {

// What the functions of a file share.
struct FileEmitter {
  explicit FileEmitter(ModuleOp top) : functions(top), fifos(top) {}

  std::string StructName(StructType type);

  Functions functions;
  Fifos fifos;
  NameTable names;
  DenseMap<Operation*, std::string> function_names;
  DenseMap<Type, std::string> struct_names;
  // Definitions that go before the functions.
  std::string structs;
  std::set<std::string_view> helpers;
};

class FunctionEmitter {
 public:
  FunctionEmitter(FileEmitter& file, func::FuncOp function)
      : file_(file), function_(function), arch_(TargetOf(function)), names_(&file.names) {}

  // The signature, and the body with its braces. Call them in this order.
  std::string Signature();
  std::string Body();

 private:
  // A view is a set of expressions. It becomes a GlobalTensor only if an instruction takes it.
  struct View {
    std::string data;
    SmallVector<std::string, 5> shape, strides;
    ChoiceAttr layout;
  };

  template <typename... Args>
  void Line(fmt::format_string<Args...> format, Args&&... args) {
    WriteLine(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  void WriteLine(StringRef line);
  // The expression for a value.
  std::string Of(Value value) const { return expressions_.lookup(value); }
  // Gives a value its identifier.
  std::string NameFor(Value value);
  std::string TypeCpp(Value value);
  void Define(Value value, StringRef expression);

  // emit_control.cc
  void EmitBlock(Block& block, ValueRange yielded_to = {});
  void EmitOp(Operation* op);
  void EmitNested(Region& region, ValueRange yielded_to);
  void EmitFor(scf::ForOp loop);
  void EmitWhile(scf::WhileOp loop);
  void EmitBranch(Operation* branch);
  void EmitCall(func::CallOp call);
  void EmitGuarded(Core core, Block& block);
  void EmitOnItsCore(const Instruction& op);
  void DeclareVariable(Value value);
  void Assign(ValueRange targets, ValueRange sources, Operation* at);
  void Alias(Value value, Value variable);

  // emit_arithmetic.cc
  void EmitArithmetic(Operation* op);
  std::string IntegerExpression(Operation* op);
  std::string FloatExpression(Operation* op);
  void EmitWideResult(Operation* op);

  // emit_handles.cc
  bool EmitHandle(Operation* any);
  void DeclareTile(Value tile, std::string valid_rows = "", std::string valid_cols = "");
  void PlaceTile(Value tile, const std::string& address);
  std::string AddressOf(Value tile) const;
  std::string ValidOf(Value tile, bool rows) const;
  void EmitSubview(SubviewOp op);
  void EmitPartition(PartitionOp op);
  View VariableView(Value value, const std::string& name) const;
  View SlotView(Value value, Value slot) const;
  static std::string LayoutCpp(Value value, const View& view);
  // For FP4, which pto-isa does not count in pairs.
  static View CountedInValues(Value value, View view);
  static std::string TensorCpp(Value value, const View& view);
  void ExpectUnitStride(const Instruction& op) const;
  std::string TensorArguments(const View& view) const;
  void DefineView(Value value, View view);
  void EmitStackAccess(Operation* op);

  // emit_instruction.cc
  void EmitInstruction(const Instruction& op);
  std::vector<std::string_view> Forms(const Instruction& op);
  std::optional<std::string> Expand(const Instruction& op, StringRef form,
                                    const llvm::StringMap<std::string>& stand_ins);
  std::optional<std::string> OptionCpp(const Instruction& op, StringRef name, bool only_if_set);
  llvm::StringMap<std::string> PrepareOperands(const Instruction& op);

  // emit_stand_ins.cc
  std::string ExtentCpp(const Instruction& op, Value tile, StringRef rule, bool rows);
  void PassAs(const Instruction& op, const Fact& fact, llvm::StringMap<std::string>& stand_ins);

  // emit_sync.cc
  bool EmitSync(Operation* op);
  void EmitCoreFlag(Operation* op);
  void EmitFifoOpen(const FifoEnd& end);
  void EmitFifoUse(const Instruction& op);
  void EmitConvertingPush(const FifoEnd& end, const Instruction& push);

  FileEmitter& file_;
  func::FuncOp function_;
  Arch arch_;
  NameTable names_;
  std::string text_;
  int indent_ = 1;
  bool has_sections_ = false;
  DenseMap<Value, std::string> expressions_, addresses_;
  DenseMap<Value, View> views_;
  DenseMap<const FifoEnd*, std::string> fifo_names_;
  // What the latest set_quant_* of each FIFO in each block gave.
  DenseMap<std::pair<const FifoEnd*, Block*>, Value> fifo_scales_;
};

}  // namespace tileweave::pto
