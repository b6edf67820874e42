#include "compiler/ir/constants.h"
#include "compiler/vpto/verify.h"

namespace tileweave::pto {
namespace {

// Of the fields of the instruction, where a constant can be checked.
struct Range {
  Work work;
  StringRef names;
  int64_t least, most;
};
constexpr Range kRanges[] = {
    {Work::kCubeLoad, "m_start k_start x_start y_start start_row start_col", 0, 65535},
    {Work::kCubeLoad, "m_step k_step", 1, 255},
    {Work::kCubeLoad, "x_step y_step src_stride dst_stride", 0, 65535},
    {Work::kCubeLoad, "transpose", 0, 1},
    {Work::kFill, "repeat_times block_num_32b dst_gap_32b", 0, 32767},
    {Work::kFill, "byte_offset", 0, INT32_MAX},
    {Work::kProduct, "m n k", 1, 4095},
    {Work::kWriteBack, "sid", 0, 3},
    {Work::kWriteBack, "cache", 0, 15}};

Element Held(const RegisterOp& op, StringRef name) { return ElementOf(op[name].getType()); }

void CheckAligned(const RegisterOp& op, StringRef name, int64_t bytes) {
  auto pointer = op[name].getDefiningOp<CastPtrOp>();
  const int64_t address = pointer ? ConstantOf(pointer.getSource()).value_or(0) : 0;
  Expect(address % bytes == 0, op.op(), "misaligned: {} is at {}, but must be at a multiple of {}",
         name, address, bytes);
}

void CheckCubeLoad(const RegisterOp& op) {
  if (op.function() == "scales") {
    CheckAligned(op, "src", 32);
    return CheckAligned(op, "dst", 16);
  }
  for (const StringRef name : {"src_stride", "dst_stride"})
    Expect(!op[name] || ConstantOf(op[name]) != 0, op.op(), "{} cannot be 0", name);
  const bool has_pairs = IsPair(Held(op, "src")) || IsPair(Held(op, "dst"));
  Expect(op.function().empty() || has_pairs == (op.function() == "pairs"), op.op(),
         "pairs of FP4, and only those, are for the ops that end in _s4");
  Expect(!has_pairs || Held(op, "src") == Held(op, "dst"), op.op(),
         "src and dst differ in their type");
}

void CheckProduct(const RegisterOp& op) {
  const Element a = Held(op, "a"), b = Held(op, "b");
  Expect((a == Element::kHiF8) == (b == Element::kHiF8), op.op(),
         "both factors must be hif8, or neither");
  Expect(!op.FindClause("sat") || !op.FindClause("nosat"), op.op(), "it has both sat and nosat");
  Expect(!IsInteger(a) || !(op.FindClause("sat") || op.FindClause("nosat")), op.op(),
         "sat and nosat are for floats");
  Expect(!op.FindClause("tf32_mode") || (a == Element::kF32 && b == a), op.op(),
         "tf32_mode is for f32");
  Expect(!op["bias"] || Held(op, "bias") == Held(op, "c"), op.op(), "bias must have the type of c");
}

// A mode that ends in _vec, or vector_relu, has one for each column in the scaling space.
void CheckPayload(const RegisterOp& op, const Clause& clause, size_t count) {
  const StringRef mode = clause.Word("mode");
  const bool is_relu = clause.name == "pre_relu";
  Expect(is_relu ? llvm::is_contained(Words("no_relu normal_relu scalar_relu vector_relu"), mode)
                 : !mode.empty(),
         op.op(), "{} cannot have the mode '{}'", clause.name, mode);
  Expect(count == (mode.starts_with("no") ? 0 : 1), op.op(), "{} cannot have {} payloads", mode,
         count);
  if (count == 0) return;
  const Type type = clause.operands[0].getType();
  const bool by_column = mode.contains("vec");
  Expect((by_column ? SpaceOf(type) == Space::kScaling : IsScalar(type)) &&
             ElementIn(ElementOf(type), "f16 bf16 f32"),
         op.op(), "the payload of {} is {}, but must be {} f16, bf16 or f32", mode, type,
         by_column ? "a pointer in scaling to" : "one");
}

void CheckWriteBack(const RegisterOp& op) {
  const Element to = Held(op, "dst");
  const Clause *quant = op.FindClause("pre_quant"), *relu = op.FindClause("pre_relu"),
               *mode = op.FindClause("dst_mode"), *swapped = op.FindClause("nz2dn");
  if (quant != nullptr) CheckPayload(op, *quant, 1);
  if (relu != nullptr) {
    const bool clips = relu->Word("clip") == "%";
    CheckPayload(op, *relu, relu->operands.size() - clips);
    const Type clip = clips ? relu->operands.back().getType() : Type();
    Expect(
        !clips || (to == Element::kF16  ? clip.isF16()
                   : to == Element::kU8 ? clip.isInteger(16)
                                        : ElementIn(to, "s8 s16") && clip.isInteger()),
        op.op(),
        "clip is f16 for f16, 16 bits for ui8, an integer for i8 and i16, and for no other type");
  }
  const Space space = SpaceOf(op["dst"].getType());
  Expect(
      (mode != nullptr) == (space == Space::kVec) &&
          (!mode || mode->operands.empty() != mode->Word().empty()),
      op.op(),
      "a copy to vec, and no other, has dst_mode(%core), dst_mode(split_m) or dst_mode(split_n)");
  if (mode != nullptr && mode->operands.empty()) {
    const auto [name, multiple] =
        mode->Word() == "split_m" ? std::pair("m", 2) : std::pair("n", 32);
    Expect(ConstantOf(op[name]).value_or(0) % multiple == 0, op.op(),
           "for {}, {} must be a multiple of {}", mode->Word(), name, multiple);
  }
  if (const Clause* atomic = op.FindClause("atomic")) {
    Expect(space == Space::kGlobal &&
               llvm::is_contained(Words("add max min"), atomic->Word("op")) &&
               !atomic->Word("type").empty(),
           op.op(), "atomic is for global memory, and has a type and an op: add, max or min");
  }
  Expect(
      !swapped || !op.FindClause("unit_flag") || ConstantOf(swapped->operands[0]).value_or(1) == 1,
      op.op(), "with unit_flag, the stride of nz2dn must be 1");
  Expect(!op.FindClause("nz2nz") || (to == Element::kF32 && !op.FindClause("loop3")), op.op(),
         "nz2nz is for f32, without loop3");
}

}  // namespace

void CheckTransferRules(const RegisterOp& op) {
  for (const auto& [work, names, least, most] : kRanges) {
    for (const StringRef name : Words(work == op.work() ? names : "")) {
      const int64_t value = op[name] ? ConstantOf(op[name]).value_or(least) : least;
      Expect(value >= least && value <= most, op.op(), "{} is {}, but must be {} to {}", name,
             value, least, most);
    }
  }
  if (op.work() == Work::kCubeLoad) CheckCubeLoad(op);
  if (op.work() == Work::kProduct) CheckProduct(op);
  if (op.work() == Work::kWriteBack) CheckWriteBack(op);
  if (op.work() == Work::kToFractals)
    Expect(!op.FindClause("nd2nz") != !op.FindClause("dn2nz"), op.op(),
           "it needs either nd2nz or dn2nz");
  if (op.work() == Work::kFill) {
    const int64_t bits = IntegerOf(op.op()->getAttrOfType<mlir::IntegerAttr>("fill_word_bits"));
    Expect(bits == 16 || bits == 32, op.op(), "fill_word_bits is {}, but must be 16 or 32", bits);
    Expect(ConstantOf(op["byte_offset"]).value_or(0) % 32 == 0, op.op(),
           "byte_offset must be a multiple of 32");
  }
  if (op.work() == Work::kScalar && op["offset"]) {
    const Type own = (op["x"] ? op["x"] : op.op()->getResult(0)).getType();
    Expect(own.isInteger() && own == ElementType(op["base"].getType()), op.op(),
           "it moves an integer of the type that base holds");
  }
}

}  // namespace tileweave::pto
