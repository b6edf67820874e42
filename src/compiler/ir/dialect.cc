#include "compiler/ir/dialect.h"

#include "compiler/ir/ops.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

#include "pto/dialect.cc.inc"
#include "pto/interfaces.cc.inc"

namespace tileweave::pto {

// Generated with the ops: registers each file of ops/.
void RegisterOps(PtoDialect& dialect);

namespace {

// Of the dialect, in bytecode. Raise it when an op's operands or attributes change.
constexpr uint64_t kBytecodeVersion = 1;

struct Versioning : mlir::BytecodeDialectInterface {
  explicit Versioning(mlir::Dialect* owner) : BytecodeDialectInterface(owner) {}

  void writeVersion(mlir::DialectBytecodeWriter& writer) const override {
    writer.writeVarInt(kBytecodeVersion);
  }

  std::unique_ptr<mlir::DialectVersion> readVersion(
      mlir::DialectBytecodeReader& reader) const override {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version))) return nullptr;
    if (version == kBytecodeVersion) return std::make_unique<mlir::DialectVersion>();
    reader.emitError() << "this bytecode has version " << version
                       << " of the pto dialect, and this release reads version "
                       << kBytecodeVersion;
    return nullptr;
  }
};

struct ElementName {
  StringRef signless, exact;
};

constexpr ElementName kElements[] = {{"", ""},       {"i8", "s8"},   {"i8", "u8"},   {"i16", "s16"},
                                     {"i16", "u16"}, {"i32", "s32"}, {"i32", "u32"}, {"i64", "s64"},
                                     {"i64", "u64"}, {"f16", ""},    {"bf16", ""},   {"f32", ""},
                                     {"f64", ""},    {"e4m3", ""},   {"e5m2", ""},   {"hif8", ""},
                                     {"e8m0", ""},   {"e1m2x2", ""}, {"e2m1x2", ""}};

}  // namespace

void PtoDialect::initialize() {
  registerTypes();
  registerAttributes();
  RegisterOps(*this);
  addInterfaces<Versioning>();
}

void RegisterDialects(mlir::DialectRegistry& registry) {
  registry.insert<PtoDialect, arith::ArithDialect, func::FuncDialect, scf::SCFDialect,
                  mlir::cf::ControlFlowDialect, mlir::memref::MemRefDialect, mlir::ub::UBDialect>();
}

Type ElementType(Type type) {
  return llvm::TypeSwitch<Type, Type>(type)
      .Case<TileType, PointerType, TensorViewType, WindowType, LocalArrayType, RegisterType>(
          [](auto holder) { return holder.getElementType(); })
      .Case([](MultiTileType multi) { return multi.getSlot().getElementType(); })
      .Default(type);
}

Element ElementOf(Type type) {
  type = ElementType(type);
  if (auto integer = dyn_cast<mlir::IntegerType>(type)) {
    const unsigned width = integer.getWidth();
    if (width < 8 || width > 64 || !llvm::isPowerOf2_32(width)) return Element::kOther;
    return static_cast<Element>(static_cast<int>(Element::kI8) + 2 * (llvm::Log2_32(width) - 3) +
                                integer.isUnsigned());
  }
  if (type.isF32()) return Element::kF32;
  if (type.isF16()) return Element::kF16;
  if (type.isBF16()) return Element::kBf16;
  if (type.isF64()) return Element::kF64;
  if (type.isFloat8E4M3FN() || type.isFloat8E4M3()) return Element::kE4M3;
  if (type.isFloat8E5M2()) return Element::kE5M2;
  if (isa<Bf16PairType>(type)) return Element::kU32;
  if (isa<HiFloat8Type>(type)) return Element::kHiF8;
  if (isa<E8M0Type>(type)) return Element::kE8M0;
  if (isa<E1M2PairType>(type)) return Element::kE1M2Pair;
  return isa<E2M1PairType>(type) ? Element::kE2M1Pair : Element::kOther;
}

bool ElementIn(Element element, StringRef set) {
  const ElementName& name = kElements[static_cast<int>(element)];
  return llvm::any_of(Words(set), [&](StringRef word) {
    return word == "*" || word == name.signless || word == name.exact;
  });
}

bool IsScalar(Type type) {
  return type.isIndex() || type.isInteger(1) ||
         (ElementType(type) == type && ElementOf(type) != Element::kOther);
}

ArrayRef<int64_t> ViewShape(Type view) {
  if (auto window = dyn_cast<WindowType>(view)) return window.getShape();
  return cast<TensorViewType>(view).getShape();
}

Space SpaceOf(Type type) {
  if (auto tile = dyn_cast<TileType>(type)) return tile->space;
  if (auto multi = dyn_cast<MultiTileType>(type)) return multi.getSlot()->space;
  if (auto pointer = dyn_cast<PointerType>(type)) return pointer.getSpace();
  return IsView(type) ? Space::kGlobal : Space::kUnspecified;
}

TileLayout LayoutOf(TileType tile, Arch arch) {
  return {tile.getFormat(), Bytes(ElementOf(tile)), arch};
}

}  // namespace tileweave::pto
