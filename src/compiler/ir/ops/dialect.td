// The dialect, with its types and attributes.
#ifndef PTO_DIALECT
#define PTO_DIALECT

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "choices.td"

def PtoDialect : Dialect {
  let name = "pto";
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::scf::SCFDialect"];
  let cppNamespace = "::tileweave::pto";
  // For the register level, whose ops have no classes.
  let isExtensible = 1;
  let extraClassDeclaration = [{
    ::mlir::Type parseType(::mlir::DialectAsmParser& parser) const override;
    void printType(::mlir::Type type, ::mlir::DialectAsmPrinter& printer) const override;
    ::mlir::Attribute parseAttribute(::mlir::DialectAsmParser& parser, ::mlir::Type) const override;
    void printAttribute(::mlir::Attribute attr, ::mlir::DialectAsmPrinter& printer) const override;
    // Reads older spellings, and explains unknown ops.
    std::optional<ParseOpHook> getParseOperationHook(::llvm::StringRef name) const override;

    void registerTypes();
    void registerAttributes();
    template <typename... Ops>
    void registerOps() { addOperations<Ops...>(); }

    static constexpr ChoiceSpec kChoices[] = {
  }] # !interleave(!foreach(c, choices,
      "{\"" # c.name # "\", \"" # c.isa # "\", \"" # c.cases # "\", " # !if(c.angled, "true}", "false}")),
      ",\n") # "};";
}

def Choice_Attr : AttrDef<PtoDialect, "Choice"> {
  let attrName = "pto.choice";
  let parameters = (ins "unsigned":$kind, "unsigned":$index);
  let extraClassDeclaration = [{
    // Null if there is no such kind or case.
    static ChoiceAttr find(::mlir::MLIRContext* context, ::llvm::StringRef kind, ::llvm::StringRef text);
    const ChoiceSpec& spec() const { return PtoDialect::kChoices[getKind()]; }
    ::llvm::StringRef text() const;
    // As pto-isa spells it.
    std::string isa() const;
  }];
}

def Epilogue_Attr : AttrDef<PtoDialect, "Epilogue"> {
  let summary = "a conversion of accumulators on their way into a FIFO";
  let attrName = "pto.acc_push_epilogue";
  let parameters = (ins "ChoiceAttr":$layout, "ChoiceAttr":$quant, "ChoiceAttr":$relu);
}

def Layout_Attr : AttrDef<PtoDialect, "Layout"> {
  let summary = "how another compiler has placed a vector of VMI in registers, which changes no value";
  let attrName = "pto.vmi.layout";
  let parameters = (ins StringRefParameter<>:$text);
}

class PtoType<string name, string mnemonic_> : TypeDef<PtoDialect, name> {
  let mnemonic = mnemonic_;
  let summary = "a !pto." # mnemonic_;
}
class SpelledType<string name, string mnemonic, dag parameters_> : PtoType<name, mnemonic> {
  let parameters = parameters_;
  let hasCustomAssemblyFormat = 1;
}
class ArrayType<string name, string mnemonic> : SpelledType<name, mnemonic,
    (ins ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType)>;

def Tile : SpelledType<"Tile", "tile_buf", (ins "TileFormat":$format, "::mlir::Type":$elementType)> {
  let extraClassDeclaration = "const TileFormat* operator->() const;";
}
def MultiTile : SpelledType<"MultiTile", "multi_tile_buf", (ins "TileType":$slot, "int64_t":$count)>;
def Pointer : SpelledType<"Pointer", "ptr", (ins "::mlir::Type":$elementType, "Space":$space)>;
def TensorView : ArrayType<"TensorView", "tensor_view">;
def Window : ArrayType<"Window", "partition_tensor_view">;
def LocalArray : ArrayType<"LocalArray", "local_array">;
def Struct : SpelledType<"Struct", "struct", (ins ArrayRefParameter<"::mlir::Type">:$fields)>;
def EventIds : SpelledType<"EventIds", "eventid_array", (ins "int64_t":$size)>;
def FifoHandle : PtoType<"Fifo", "pipe">;
def AsyncSession : PtoType<"AsyncSession", "async_session">;
def AsyncEvent : PtoType<"AsyncEvent", "async_event">;
def PrefetchContext : PtoType<"PrefetchContext", "prefetch_async_context">;
def HiFloat8 : PtoType<"HiFloat8", "hif8">;
def E8M0 : PtoType<"E8M0", "f8E8M0">;
def E1M2Pair : PtoType<"E1M2Pair", "f4E1M2x2">;
def E2M1Pair : PtoType<"E2M1Pair", "f4E2M1x2">;

def Bf16Pair : PtoType<"Bf16Pair", "bf16x2">;
def Align : PtoType<"Align", "align">;
def Register : TypeDef<PtoDialect, "Register"> {
  let summary = "a vector or a mask: of VPTO, or else a logical one of VMI";
  let typeName = "pto.register";
  // The width is the bytes of a lane, or 0 for a mask that suits any.
  let parameters = (ins "bool":$logical, "int64_t":$lanes, "int64_t":$width, "::mlir::Type":$elementType,
      StringRefParameter<>:$layout);
  let extraClassDeclaration = [{
    bool IsMask() const;
    int64_t getBytes() const;
    // Without its layout.
    RegisterType Plain() const;
    // Masks, pairs of BF16, and in VMI signless integers, are unsigned.
    internal::Element LaneElement() const;
  }];
}

def View : AnyTypeOf<[TensorView, Window], "a view of global memory">;
def TileOrView : AnyTypeOf<[Tile, TensorView, Window], "a tile or a view">;
def PointerOrView : AnyTypeOf<[Pointer, TensorView, Window], "a pointer or a view">;
def Number : Type<CPred<"::tileweave::pto::IsScalar($_self)">, "a scalar">;
def TileOrNumber : AnyTypeOf<[Tile, Number], "a tile or a scalar">;

#endif
