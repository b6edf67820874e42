#include "compiler/ascend/emit.h"

#include "compiler/ascend/emitter.h"
#include "compiler/ir/distinct.h"
#include "compiler/ir/room.h"

namespace tileweave::pto {
namespace {

constexpr std::pair<std::string_view, std::string_view> kHelpers[] = {
    {"BitCast", R"(template <typename To, typename From>
static AICORE inline To BitCast(From from) {
  union {
    From from;
    To to;
  } bits = {from};
  return bits.to;
}
)"},
    {"BoundedFifo",
     R"(// TPipe starts with credits for slots that it does not have. This takes them before the first
// slot is used again, and at the end takes just the credits that are left.
template <typename Pipe, uint32_t Slots, TileSplitAxis Split>
struct BoundedFifo {
  union {
    Pipe pipe;
  };
  AICORE inline BoundedFifo(__gm__ void* global, uint32_t to_vector, uint32_t to_cube)
      : pipe(global, to_vector, to_cube) {}
#ifdef __CPU_SIM
  void BeforeClaim() {}
  ~BoundedFifo() { pipe.~Pipe(); }
#else
  AICORE inline void Take(uint32_t credits) {
    for (uint32_t i = 0; i < credits; ++i) pipe.prod.template allocate<Split>();
  }
  AICORE inline void BeforeClaim() {
    if (pipe.prod.tileIndex == Slots) Take(Pipe::SyncPeriod);
  }
  AICORE inline ~BoundedFifo() {
    const uint32_t count = pipe.prod.tileIndex, batch = Pipe::SyncPeriod;
    Take(count > Slots ? count / batch - (count - Slots + batch - 1) / batch
                       : count / batch + batch);
  }
#endif
};
)"},
    {"Random", R"(template <uint16_t Rounds, typename Destination>
static AICORE inline void Random(Destination& dst, uint32_t key0, uint32_t key1, uint32_t counter0,
                                 uint32_t counter1, uint32_t counter2, uint32_t counter3) {
  TRandomKey key = {key0, key1};
  TRandomCounter counter = {counter0, counter1, counter2, counter3};
  TRANDOM<Rounds>(dst, key, counter);
}
)"}};

bool HasInternalLinkage(func::FuncOp function) {
  const auto visibility = function->getAttrOfType<mlir::StringAttr>("pto.visibility");
  if (function.isExternal() || IsEntry(function)) return false;
  return visibility ? visibility == "internal" : function.isPrivate();
}

// Other code finds a function by its name, so only one that is private to the file can be renamed.
void NameFunctions(FileEmitter& file) {
  llvm::StringSet<> defined;
  for (func::FuncOp function : file.functions.all()) {
    if (HasInternalLinkage(function)) continue;
    const StringRef name = function.getSymName();
    const StringRef bare = name.ltrim('_');
    // `main` and names in capitals are common in tests, and are the user's own choice.
    Expect(IsSafeName(bare) || IsSafeName(bare.lower()) || name == "main", function,
           "the name \"{}\" cannot be that of a C++ function here", CommentText(name));
    Expect(function.isExternal() || defined.insert(name).second, function,
           "another module also defines @{}", name);
    file.names.Reserve(name);
    file.function_names[function] = name;
  }
  for (func::FuncOp function : file.functions.all()) {
    if (HasInternalLinkage(function))
      file.function_names[function] = file.names.Take(function.getSymName());
  }
}

}  // namespace

std::string FileEmitter::StructName(StructType type) {
  if (struct_names.contains(type)) return struct_names[type];
  std::string fields;
  for (const auto [i, field] : llvm::enumerate(type.getFields())) {
    const auto nested = dyn_cast<StructType>(field);
    fields += fmt::format("  {} f{};\n", nested ? StructName(nested) : ScalarCpp(field), i);
  }
  const std::string name = names.Take("PtoStruct");
  structs += fmt::format("\nstruct {} {{\n{}}};\n", name, fields);
  return struct_names[type] = name;
}

void FunctionEmitter::WriteLine(StringRef line) {
  // Beyond this depth, indenting would make the output grow with the square of the input.
  constexpr int kMaxIndent = 32;
  if (!line.starts_with("#")) text_.append(2 * std::min(indent_, kMaxIndent), ' ');
  text_.append(line).push_back('\n');
}

std::string FunctionEmitter::NameFor(Value value) {
  const StringRef name = SourceName(value);
  return expressions_[value] = names_.Take(name.empty() ? "v" : name);
}

std::string FunctionEmitter::TypeCpp(Value value) {
  const Type type = value.getType();
  if (isa<TileType>(type)) return TileCpp(StorageFormat(value), ElementType(type), arch_);
  if (isa<PointerType>(type)) return PointerCpp(ElementType(type), SpaceOf(type));
  if (isa<AsyncSessionType>(type)) return "comm::AsyncSession";
  if (isa<AsyncEventType>(type)) return "comm::AsyncEvent";
  if (isa<PrefetchContextType>(type)) return "PrefetchAsyncContext";
  return IsView(type) ? TensorCpp(value, VariableView(value, "view")) : ScalarCpp(type);
}

void FunctionEmitter::Define(Value value, StringRef expression) {
  const std::string type = TypeCpp(value);
  Line("{}{} {} = {};", IsScalar(value.getType()) ? "const " : "", type, NameFor(value),
       expression);
}

std::string FunctionEmitter::Signature() {
  // TypeCpp needs values, which a result, and the arguments of a declaration, do not have.
  Block stand_in;
  if (function_.isExternal()) {
    for (const Type type : function_.getArgumentTypes())
      stand_in.addArgument(type, mlir::UnknownLoc::get(type.getContext()));
  }
  SmallVector<std::string> parameters;
  for (const Value argument :
       (function_.isExternal() ? stand_in : function_.front()).getArguments()) {
    const std::string type = TypeCpp(argument);
    parameters.push_back(fmt::format("{} {}", type, NameFor(argument)));
  }
  Expect(function_.getNumResults() <= 1, function_, "a function can return one value at most");
  const std::string result =
      function_.getNumResults() == 0
          ? "void"
          : TypeCpp(stand_in.addArgument(function_.getResultTypes()[0], function_.getLoc()));
  const auto visibility = function_->getAttrOfType<mlir::StringAttr>("pto.visibility");
  const char* linkage = IsEntry(function_)              ? "extern \"C\" __global__ "
                        : HasInternalLinkage(function_) ? "static "
                        : function_.isExternal() || (visibility && visibility == "external")
                            ? "extern \"C\" "
                            : "";
  SmallVector<std::string> distinct;
  for (const BlockArgument argument : function_.getArguments()) {
    if (IsDeclaredDistinct(argument)) distinct.push_back(Of(argument));
  }
  const std::string contract = distinct.empty()
                                   ? ""
                                   : fmt::format(
                                         "// Declared distinct: {}.\n// None of them may overlap "
                                         "another argument, unless both are only read.\n",
                                         fmt::join(distinct, ", "));
  return fmt::format("{}{}AICORE {} {}({})", contract, linkage, result,
                     file_.function_names[function_], fmt::join(parameters, ", "));
}

std::string FunctionEmitter::Body() {
  for (const Value argument : function_.getArguments()) {
    if (!IsView(argument.getType())) continue;
    View view = VariableView(argument, "view");
    view.data = Of(argument) + ".data()";
    for (size_t i = 0, dim = 5 - view.shape.size(); dim < 5; ++i, ++dim) {
      if (!llvm::isDigit(view.shape[i][0]))
        view.shape[i] = fmt::format("{}.GetShape({})", Of(argument), dim);
      if (!llvm::isDigit(view.strides[i][0]))
        view.strides[i] = fmt::format("{}.GetStride({})", Of(argument), dim);
    }
    views_[argument] = view;
  }
  has_sections_ =
      llvm::any_of(Descendants(function_), llvm::IsaPred<CubeSectionOp, VectorSectionOp>);
  const Core core = CoreOf(function_);
  EmitGuarded(core, function_.front());
  if (core != Core::kAny && function_.getNumResults() > 0) Line("return {{}};");
  return "{\n" + text_ + "}\n";
}

std::string EmitAscend(ModuleOp top) {
  Expect(!top->hasAttr(kRoomyAttr), top, "a module with {} can only be simulated", kRoomyAttr);
  FileEmitter file(top);
  NameFunctions(file);
  std::string functions;
  for (func::FuncOp function : file.functions.all()) {
    if (function.isExternal() && file.functions.Find(function, function.getSymName()) == function) {
      functions += fmt::format("\n{};\n", FunctionEmitter(file, function).Signature());
    }
  }
  for (const func::FuncOp function : file.functions.CalleesFirst()) {
    FunctionEmitter emitter(file, function);
    functions += "\n" + emitter.Signature();
    functions += " " + emitter.Body();
  }
  std::string text = fmt::format(
      "// Generated by tileweave for {}.\n#include \"pto/pto-inst.hpp\"\n\nusing namespace pto;\n",
      Name(TargetOf(top)));
  for (const auto& [name, definition] : kHelpers) {
    if (file.helpers.contains(name)) text += fmt::format("\n{}", definition);
  }
  return text + file.structs + functions;
}

}  // namespace tileweave::pto
