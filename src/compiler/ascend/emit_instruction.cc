// Expands the calls that op records give (see OpSpec::calls).
#include "compiler/ascend/emitter.h"
#include "compiler/ir/verify.h"

namespace tileweave::pto {
namespace {

bool IsWordCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

}  // namespace

std::vector<std::string_view> FunctionEmitter::Forms(const Instruction& op) {
  if (op.Is(Family::kMove) && op["fp"] && op.Tile("fp")->space == Space::kVec)
    return {"TMOV<@grpAxis!>($dst, $src, $fp)", "TMOV($dst, $src, $fp)"};
  if (op.Is(Family::kFillPad) && op.Tile("dst")->space == Space::kVec) {
    const TileType src = op.Tile("src"), dst = op.Tile("dst");
    if (src->rows != dst->rows || src->cols != dst->cols)
      return {"TFILLPAD<TFillPadMode::Expand>($dst, $src)"};
    if (AddressOf(op["src"]) == AddressOf(op["dst"]))
      return {"TFILLPAD<TFillPadMode::InPlace>($dst, $src)"};
  }
  // The sum of the first two inputs would overwrite the third.
  if (op.Is(Family::kElementwise) && op["src2"] == op["dst"] && op["src2"]) {
    const bool adds = op.spec().function == "addadd", scalar = !op.Tile("src1");
    Expect(op["src1"] != op["dst"], op.op(),
           "dst can be the last input, or the second, but not both");
    if (adds)
      return {scalar ? "TADD($dst, $src0, $src2); VECTOR_BARRIER; TADDS($dst, $dst, $src1)"
                     : "TADD($dst, $src0, $src2); VECTOR_BARRIER; TADD($dst, $dst, $src1)"};
    return {scalar ? "TADD($dst, $src0, $src2); VECTOR_BARRIER; TSUBS($dst, $dst, $src1)"
                   : "TADD($dst, $src0, $src2); VECTOR_BARRIER; TSUB($dst, $dst, $src1)"};
  }
  return {op.spec().calls.begin(), op.spec().calls.end()};
}

std::optional<std::string> FunctionEmitter::OptionCpp(const Instruction& op, StringRef name,
                                                      bool only_if_set) {
  if (only_if_set && !op.IsSet(name)) return std::nullopt;
  const StringRef kind = op.FindOption(name)->kind;
  if (kind == "integer") return std::to_string(op.Integer(name));
  if (kind == "bool") return op.Integer(name) != 0 ? "true" : "false";
  if (kind == "string") return op.Text(name) == "col" ? "COL" : "ROW";
  StringRef text = op.Text(name);
  if (name == "coalesce" && text.empty()) {
    const TileType idx = op.Tile("idx"), src = op.Tile("src");
    text = idx->rows == src->rows && idx->cols > 1 && idx->valid_cols == src->valid_cols ? "elem"
                                                                                         : "row";
  }
  const ChoiceAttr choice = ChoiceAttr::find(op.op()->getContext(), kind, text);
  return choice ? std::optional(choice.isa()) : std::nullopt;
}

// Declares what the library takes in another form than the IR has it, and returns it by slot or by
// the word that stands for it.
llvm::StringMap<std::string> FunctionEmitter::PrepareOperands(const Instruction& op) {
  llvm::StringMap<std::string> stand_ins;
  if (const ValueRange group = op.Operands("group"); !group.empty()) {
    const std::string members = names_.Take("members"),
                      type = TensorCpp(group[0], views_.lookup(group[0]));
    SmallVector<std::string> names;
    for (const Value member : group) {
      Expect(TensorCpp(member, views_.lookup(member)) == type, op.op(),
             "the members of the group must have the same strides");
      names.push_back(Of(member));
    }
    Line("decltype({}) {}[] = {{{}}};", names[0], members, fmt::join(names, ", "));
    stand_ins["group"] = names_.Take("group");
    Line("auto {} = comm::ParallelGroup<decltype({})>::Create({}, {}, {});", stand_ins["group"],
         names[0], members, names.size(), op.Integer("root"));
  } else if (const Value workspace = op["gm_workspace"];
             workspace && !IsView(workspace.getType())) {
    stand_ins["gm_workspace"] = names_.Take("workspace");
    Line("GlobalTensor<{}, Shape<1, 1, 1, 1, 16>, Stride<16, 16, 16, 16, 1>, Layout::ND> {}({});",
         ScalarCpp(ElementType(workspace.getType())), stand_ins["gm_workspace"], Of(workspace));
  } else if (op.Is(Family::kRandom)) {
    file_.helpers.insert("Random");
  } else if (op.Is(Family::kQuantizeMx)) {
    stand_ins["MX_ALGORITHM"] =
        fmt::format("MxQuantAlg::{}MxFp{}", op.IsSet("quantScaleAlg") ? "Nv" : "Ocp",
                    op.Text("quant_type") == "MXFP8" ? "8E4M3" : "4E2M1");
    stand_ins["CONTROL"] = names_.Take("control");
    if (!op["exp_zz"]) Line("const uint64_t {} = get_ctrl();", stand_ins["CONTROL"]);
  } else if (const Value scale = op["preQuantScalar"];
             scale && ElementIn(ElementOf(op["dst"].getType()), "i8")) {
    // One mode serves both signs, and this bit of the scale chooses.
    stand_ins["preQuantScalar"] =
        fmt::format("static_cast<uint64_t>({}) {}(uint64_t{{1}} << 46)", Of(scale),
                    ElementOf(op["dst"].getType()) == Element::kI8 ? "| " : "& ~");
  } else if (isa<PrintOp>(op.op())) {
    stand_ins["FORMAT"] = StringLiteral(op.Text("format"));
  } else if (op.Is(Family::kSession) && op["scratch"]) {
    stand_ins["RESULT"] = NameFor(op.op()->getResult(0));
    Line("comm::AsyncSession {};", stand_ins["RESULT"]);
  }
  stand_ins["VECTOR_BARRIER"] = arch_ == Arch::kA5 ? "" : "pipe_barrier(PIPE_V)";
  return stand_ins;
}

std::optional<std::string> FunctionEmitter::Expand(const Instruction& op, StringRef form,
                                                   const llvm::StringMap<std::string>& stand_ins) {
  std::string text;
  while (!form.empty()) {
    const char sigil = StringRef("$%^~@").contains(form[0]) ? form[0] : '\0';
    const StringRef word = form.drop_front(sigil != '\0' ? 1 : 0).take_while(IsWordCharacter);
    if (word.empty()) {
      text += form[0];
      form = form.drop_front();
      continue;
    }
    form = form.drop_front(word.size() + (sigil != '\0' ? 1 : 0));
    const auto stand_in = stand_ins.find(word);
    if (sigil == '\0') {
      text += stand_in != stand_ins.end() ? stand_in->second : word.str();
      continue;
    }
    if (sigil == '@') {
      const std::optional<std::string> option = OptionCpp(op, word, form.consume_front("!"));
      if (!option) return std::nullopt;
      text += *option;
      continue;
    }
    const Value value = op[word];
    if (!value && stand_in == stand_ins.end()) return std::nullopt;
    const std::string name = stand_in != stand_ins.end() ? stand_in->second : Of(value);
    if (sigil == '$') text += name;
    if (sigil == '%') text += fmt::format("decltype({})", name);
    if (sigil == '^') text += ScalarCpp(ElementType(value.getType()));
    if (sigil == '~') text += IsView(value.getType()) ? views_.lookup(value).data : name;
  }
  return text;
}

void FunctionEmitter::EmitInstruction(const Instruction& op) {
  if (op.Is(Family::kFifoOpen)) return EmitFifoOpen(file_.fifos.EndOf(op.op()));
  // An allocation has been checked, but not yet a function's argument.
  for (const Value operand : op.op()->getOperands()) {
    if (isa<BlockArgument>(operand) && isa<TileType>(operand.getType()) &&
        Incoming(operand).empty())
      VerifyStorage(op.op(), cast<TileType>(operand.getType()));
  }
  if (op.spec().calls.empty()) return EmitFifoUse(op);
  if (op.Is(Family::kLoad) || op.Is(Family::kStore)) ExpectUnitStride(op);
  llvm::StringMap<std::string> stand_ins = PrepareOperands(op);
  std::vector<std::string_view> forms = Forms(op);
  std::string guard;
  for (const Claim& claim :
       ClaimsOf(op, arch_,
                {FactKind::kPassedAs, FactKind::kCalledAs, FactKind::kGuarded, FactKind::kTied})) {
    // The two have one address, and must have one C++ type.
    if (claim.Is(FactKind::kTied) && claim.bound.least == 1)
      stand_ins[claim.fact->slots] = Of(op[claim.fact->detail]);
    if (claim.Is(FactKind::kPassedAs)) PassAs(op, *claim.fact, stand_ins);
    if (claim.Is(FactKind::kCalledAs)) forms = {claim.fact->detail};
    if (claim.Is(FactKind::kGuarded))
      guard = fmt::format("if ({} > 0 && {} > 0) ", ValidOf(op[claim.fact->slots], true),
                          ValidOf(op[claim.fact->slots], false));
  }
  if (op.Is(Family::kExtract) && !stand_ins.contains("src")) {
    stand_ins["row"] = CountCpp(op.Tile("src"), true, Of(op["row"]));
    stand_ins["col"] = CountCpp(op.Tile("src"), false, Of(op["col"]));
  }
  const auto expand = [&]() -> std::optional<std::string> {
    for (const std::string_view form : forms) {
      if (std::optional<std::string> call = Expand(op, form, stand_ins)) return call;
    }
    return std::nullopt;
  };
  std::optional<std::string> call = expand();
  const auto scratch = std::ranges::find(op.spec().facts, FactKind::kScratch, &Fact::kind);
  if (!call && scratch != op.spec().facts.end()) {
    const TileType type = ScratchType(op, Evaluate(*scratch, Shapes(op)));
    stand_ins["tmp"] = names_.Take("unused");
    Line("{} {};", TileCpp(type.getFormat(), type.getElementType(), arch_), stand_ins["tmp"]);
    Line("TASSIGN({}, 0);", stand_ins["tmp"]);
    call = expand();
  }
  if (!call) Refuse(op.op(), "pto-isa has no call for this combination of operands");
  // Only a format string could hold a semicolon of its own.
  if (stand_ins.contains("FORMAT")) return Line("{};", *call);
  for (const auto [i, statement] : llvm::enumerate(Words(*call, ';'))) {
    if (i == 0 && op.Is(Family::kSession) && op["context"] && !op["src"]) {
      // The context builds its session when it is first used, so a copy would stay empty.
      expressions_[op.op()->getResult(0)] = statement;
    } else if (i == 0 && op.op()->getNumResults() > 0 && !stand_ins.contains("RESULT")) {
      Define(op.op()->getResult(0), statement);
    } else if (!statement.trim().empty()) {
      Line("{}{};", guard, statement.trim());
    }
  }
}

}  // namespace tileweave::pto
