// How ops are declared. An instruction is an op that touches memory: its record is turned into an
// OpSpec (spec.h), from which the parser, verifier, passes and back ends learn all that they need.
#ifndef PTO_BASE
#define PTO_BASE

include "mlir/Interfaces/SideEffectInterfaces.td"
include "dialect.td"
include "facts.td"
include "interface.td"

// Sets of element types. "i16" takes either signedness, "u16" and "s16" only one, and "*" anything.
defvar Floats = "f16 f32";
defvar A3Numbers = "i16 i32 f16 f32";
defvar A3Signed = "s16 s32 f16 f32";
defvar A5Numbers = "i8 i16 i32 f16 bf16 f32";
defvar Integers = "i8 i16 i32";
defvar Fp8 = "e4m3 e5m2 hif8";
defvar Narrow = Fp8 # " e8m0 e1m2x2 e2m1x2";

// An operand. The fields are those of SlotSpec.
class Slot<string name_, Type type_, string role_, string types_ = "*", string arity_ = "One",
           string spaces_ = "", string layout = "Any", bit sameValid = 0, string keyword = ""> {
  string name = name_;
  Type type = type_;
  string role = role_;
  string types = types_;
  string arity = arity_;
  string spaces = spaces_;
  TypeConstraint constraint = !cond(!eq(arity_, "Optional"): Optional<type_>,
                                    !eq(arity_, "Many"): Variadic<type_>, true: type_);
  string accepts = !cond(!eq(type_, Tile): "Tile", !eq(type_, View): "View",
                         !or(!eq(type_, Number), !eq(type_, Index), !eq(type_, I64)): "Scalar",
                         true: "Any");
  string spec = "{" # !interleave([Quote<name>.s, "Accepts::k" # accepts, "Role::k" # role,
      "Arity::k" # arity, Quote<types>.s, Quote<spaces>.s, "LayoutRule::k" # layout,
      Bool<sameValid>.s, Quote<keyword>.s], ", ") # "}";
}

// Tiles. By default one is in vec and has the op's element type.
class In<string name, string types = "", string arity = "One", string spaces = "vec",
         string layout = "Any", bit sameValid = 0, string keyword = "">
    : Slot<name, Tile, "Read", types, arity, spaces, layout, sameValid, keyword>;
class Out<string name = "dst", string types = "", string arity = "One", string spaces = "vec",
          string layout = "Any">
    : Slot<name, Tile, "Write", types, arity, spaces, layout>;
// A destination that keeps some of what it held.
class Update<string name = "dst", string types = "", string spaces = "vec", string layout = "Any">
    : Slot<name, Tile, "Update", types, "One", spaces, layout>;
// An input whose elements match the destination's one for one.
class Like<string name> : In<name, layout = "RowMajor", sameValid = 1>;
def Dst : Out<layout = "RowMajor">;
def Tmp : Slot<"tmp", Tile, "Scratch", "*", "Optional", "vec">;

class ViewIn<string name, string types = "", string arity = "One">
    : Slot<name, View, "Read", types, arity>;
class ViewOut<string name, string types = "", string arity = "One">
    : Slot<name, View, "Update", types, arity>;
class Scalar<string name = "scalar", Type type = Number, string arity = "One", string keyword = "">
    : Slot<name, type, "Value", "*", arity, keyword = keyword>;

class ChoiceOf<string kind> : Attr<
    CPred<"::tileweave::pto::IsChoice($_self, \"" # kind # "\")">, "a #pto<" # kind # " ...>"> {
  let storageType = "::tileweave::pto::ChoiceAttr";
  let returnType = storageType;
  let convertFromStorage = "$_self";
}
// Producers differ in the widths that they give to integer attributes.
def AnyInt : Attr<CPred<"::tileweave::pto::IsSmallInteger($_self)">, "an integer of up to 64 bits"> {
  let storageType = "::mlir::IntegerAttr";
  let returnType = "int64_t";
  let convertFromStorage = "::tileweave::pto::IntegerOf($_self)";
}

// An attribute. The fields are those of OptionSpec.
class Option<string name_, Attr attr, string kind_, string fallback_, bit required_, bit inside> {
  string name = name_;
  string kind = kind_;
  string fallback = fallback_;
  bit required = required_;
  Attr constraint = !if(required_, attr, OptionalAttr<attr>);
  string spec = "{" # !interleave([Quote<name>.s, Quote<kind>.s, Quote<fallback>.s,
      Bool<inside>.s], ", ") # "}";
}
class Pick<string name, string kind, string fallback = "", bit required = 0, bit inside = 0>
    : Option<name, ChoiceOf<kind>, kind, fallback, required, inside>;
class Int<string name, string fallback = "0", bit required = 0, bit inside = 0>
    : Option<name, AnyInt, "integer", fallback, required, inside>;
class Flag<string name, bit inside = 0> : Option<name, BoolAttr, "bool", "false", 0, inside>;
class Text<string name, string fallback = "", bit required = 0>
    : Option<name, StrAttr, "string", fallback, required, 0>;
class Precise<string kind> : Pick<"precisionType", kind # "_precision", "default">;

class PtoOp<string mnemonic, string summary_, list<Trait> traits = []> : Op<PtoDialect, mnemonic, traits> {
  let summary = summary_;
}

class Declare<string mnemonic, string summary, Type type> : PtoOp<mnemonic, summary> {
  let results = (outs type:$result);
  let assemblyFormat = "attr-dict `->` custom<Type>(type($result))";
}

class Segmented<list<Slot> slots> {
  bit value = !gt(!size(!filter(s, slots, !ne(s.arity, "One"))), 1);
}

// The fields are those of OpSpec.
class Instruction<string mnemonic, string summary, string family_, list<Slot> slots_,
                  list<Option> options_ = []>
    : PtoOp<mnemonic, summary, !listconcat([InstructionOp],
            !if(Segmented<slots_>.value, [AttrSizedOperandSegments], []<Trait>))> {
  string family = family_;
  list<Slot> slots = slots_;
  list<Option> options = options_;
  string function = "";
  string a3Types = "*";
  string a5Types = a3Types;
  string pipes = "V";
  string a5Pipes = pipes;
  string check = "";
  // Those that it shares with its family, and its own.
  list<Fact> common = [];
  list<Fact> facts = [];
  list<Fact> allFacts = !listconcat(common, facts);
  string named = !interleave(!foreach(i, !range(slots_),
      "[[maybe_unused]] const Shape& " # slots_[i].name # " = slots[" # i # "];"), " ");
  bit inPlace = 0;
  string textOrder = "";
  string isaName = !toupper(!subst(".", "_", mnemonic));
  // The destinations, and then the other operands in order; with the scratch tile, then without.
  list<string> ordered = !foreach(s, !listconcat(
      !filter(o, slots_, !or(!eq(o.role, "Write"), !eq(o.role, "Update"))),
      !filter(i, slots_, !and(!ne(i.role, "Write"), !ne(i.role, "Update")))), "$" # s.name);
  string callArguments = "(" # !interleave(ordered, ", ") # ")";
  list<string> calls = !listconcat(
      !foreach(o, !filter(p, options_, !or(!eq(p.name, "precisionType"), !eq(p.name, "accPhase"))),
               isaName # "<@" # o.name # "!>" # callArguments),
      [isaName # callArguments]);

  let arguments = !con(
      !dag(ins, !foreach(s, slots_, s.constraint), !foreach(s, slots_, s.name)),
      !dag(ins, !foreach(o, options_, o.constraint), !foreach(o, options_, o.name)));
  let extraClassDeclaration = "static const OpSpec& getSpec();";
  string specDefinition = [{
    const OpSpec& $cppClass::getSpec() {
      static constexpr std::array<SlotSpec, }] # !size(slots_) # "> kSlots{{" #
          !interleave(!foreach(s, slots_, s.spec), ", ") # [{}};
      static constexpr std::array<OptionSpec, }] # !size(options_) # "> kOptions{{" #
          !interleave(!foreach(o, options_, o.spec), ", ") # [{}};
      static constexpr std::array<std::string_view, }] # !size(calls) # "> kCalls{{" #
          !interleave(!foreach(c, calls, Quote<c>.s), ", ") # [{}};
      static constexpr std::array<Fact, }] # !size(allFacts) # "> kFacts{{" #
          !interleave(!foreach(f, allFacts, !subst("OPERANDS", named, f.spec)), ", ") # [{}};
      static constexpr OpSpec kSpec = {}] # !interleave([
          "Family::k" # family, Quote<function>.s, "kSlots", "kOptions", "kCalls",
          Quote<a3Types>.s, Quote<a5Types>.s, Quote<pipes>.s, Quote<a5Pipes>.s,
          !if(!empty(check), "nullptr", "&Check" # check),
          "kFacts", Bool<inPlace>.s,
          Quote<textOrder>.s], ", ") # [{};
      return kSpec;
    }
  }];
  let extraClassDefinition = specDefinition;
}

// An instruction written `ins(...) outs(...)`.
class TileOp<string mnemonic, string summary, string family, list<Slot> slots,
             list<Option> options = []> : Instruction<mnemonic, summary, family, slots, options> {
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = specDefinition # [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser& parser, ::mlir::OperationState& state) {
      return ParseInsOuts(parser, state, getSpec());
    }
    void $cppClass::print(::mlir::OpAsmPrinter& printer) { PrintInsOuts(printer, *this); }
  }];
}

#endif
