#include "compiler/vpto/record.h"

#include <llvm/ADT/StringMap.h>

namespace tileweave::pto {
namespace {

FormField ReadField(StringRef text) {
  FormField field;
  field.is_optional = text.consume_back("?");
  field.in_brackets = text.consume_front("[") && text.consume_back("]");
  field.is_typed = !text.consume_front("~") && (!field.in_brackets || text.contains(':'));
  field.is_word = text.consume_back("'");
  std::tie(field.name, field.kind) = text.split(field.is_word ? "='" : ":");
  if (field.kind.empty()) field.kind = field.in_brackets ? "index" : field.name;
  return field;
}

bool CouldBe(StringRef kind, Type type) {
  const auto vector = dyn_cast<RegisterType>(type);
  if (kind == "*" || kind == "X") return vector != nullptr;
  if (kind == "Y") return IsScalar(type) || (vector && !vector.IsMask());
  if (vector) return StringRef(vector.IsMask() ? "MN" : "VWI").contains(kind);
  if (isa<AlignType>(type)) return kind == "A";
  if (!IsScalar(type))
    return kind == "P" || ChoiceAttr::find(type.getContext(), "address_space", kind);
  return kind == "S" || kind == "number" || kind == ToText(type);
}

}  // namespace

const Record* FindRecord(StringRef name) {
  static const llvm::StringMap<const Record*> kByName = [] {
    llvm::StringMap<const Record*> all;
    for (const Record& record : Records()) all[record.name] = &record;
    return all;
  }();
  return kByName.lookup(name);
}

ArrayRef<Form> FormsOf(const Record& record) {
  static std::vector<SmallVector<Form, 1>> all(Records().size());
  SmallVector<Form, 1>& forms = all[&record - Records().data()];
  if (!forms.empty()) return forms;
  SmallVector<FormField>* side = &forms.emplace_back().operands;
  for (const StringRef word : Words(record.forms)) {
    if (word == "/") {
      side = &forms.emplace_back().operands;
    } else if (word == "->") {
      side = &forms.back().results;
    } else {
      side->push_back(ReadField(word));
    }
  }
  return forms;
}

StringRef Clause::Word(StringRef key) const {
  for (const StringRef item : Words(text.drop_front(name.size()).trim("()"), ',')) {
    const auto [first, second] = item.trim().split(" = ");
    if (key.empty() ? second.empty() && first != "%" : first == key)
      return key.empty() ? first : second;
  }
  return "";
}

RegisterOp::RegisterOp(Operation* op) : op_(op) {
  if (op == nullptr || !isa_and_nonnull<PtoDialect>(op->getDialect())) return;
  record_ = FindRecord(op->getName().stripDialect());
  if (record_ == nullptr) return;
  ValueRange operands = op->getOperands();
  if (const auto texts = op->getAttrOfType<mlir::ArrayAttr>(kClausesAttr)) {
    for (const Attribute each : llvm::reverse(texts)) {
      const auto text = dyn_cast<mlir::StringAttr>(each);
      if (!text || text.strref().count('%') > operands.size()) return;
      const size_t count = text.strref().count('%');
      clauses_.insert(clauses_.begin(),
                      {text.strref().split('(').first, text, operands.take_back(count)});
      operands = operands.drop_back(count);
    }
  }
  for (const Form& form : FormsOf(*record_)) {
    if (Binds(form, operands)) {
      form_ = &form;
      return;
    }
  }
}

bool RegisterOp::Binds(const Form& form, ValueRange operands) {
  fields_.clear();
  for (const FormField& field : form.operands) {
    if (field.is_word) continue;
    const size_t before = fields_.size();
    while (fields_.size() < operands.size() && (fields_.size() == before || field.kind == "*") &&
           CouldBe(field.kind, operands[fields_.size()].getType()))
      fields_.push_back(&field);
    if (fields_.size() == before && !field.is_optional) return false;
  }
  if (fields_.size() < operands.size()) return false;
  const auto needed =
      llvm::count_if(form.results, [](const FormField& x) { return !x.is_optional; });
  const bool is_open = !form.results.empty() && form.results[0].kind == "*";
  if (op_->getNumResults() < needed || (!is_open && op_->getNumResults() > form.results.size()))
    return false;
  return llvm::all_of(op_->getResults(), [&](mlir::OpResult result) {
    return CouldBe(form.results[is_open ? 0 : result.getResultNumber()].kind, result.getType());
  });
}

Value RegisterOp::operator[](StringRef name) const {
  for (const auto [index, field] : llvm::enumerate(fields_)) {
    if (field->name == name) return op_->getOperand(index);
  }
  return {};
}

const Clause* RegisterOp::FindClause(StringRef name) const {
  const auto* found = llvm::find_if(clauses_, [&](const Clause& x) { return x.name == name; });
  return found == clauses_.end() ? nullptr : found;
}

StringRef RegisterOp::Text(StringRef attr) const {
  const auto text = op_->getAttrOfType<mlir::StringAttr>(attr);
  return text ? text.strref() : "";
}

int64_t RegisterOp::Groups() const {
  const auto count =
      op_->getAttrOfType<mlir::IntegerAttr>(op_->hasAttr("group") ? "group" : "num_groups");
  return count ? IntegerOf(count) : 0;
}

RegisterType RegisterOp::Vector() const {
  for (const auto [index, field] : llvm::enumerate(fields_)) {
    if (field->kind == "V" || field->kind == "X")
      return cast<RegisterType>(op_->getOperand(index).getType());
  }
  if (!form_->results.empty() && form_->results[0].kind == "V")
    return cast<RegisterType>(op_->getResult(0).getType());
  for (const mlir::TypeRange types :
       {mlir::TypeRange(op_->getOperands()), mlir::TypeRange(op_->getResults())}) {
    for (const Type type : types) {
      if (auto vector = dyn_cast<RegisterType>(type)) return vector;
    }
  }
  return {};
}

Pipe RegisterOp::pipe() const {
  if (work() <= Work::kSort || (work() == Work::kOpaque && record_->name.contains('.')))
    return Pipe::kV;
  if (work() <= Work::kScalar) return Pipe::kS;
  if (work() == Work::kProduct) return Pipe::kM;
  if (work() == Work::kFill) return Pipe::kMte2;
  const Space from = SpaceOf((*this)["src"].getType()), to = SpaceOf((*this)["dst"].getType());
  if (from == Space::kGlobal) return Pipe::kMte2;
  if (from == Space::kVec) return to == Space::kVec ? Pipe::kV : Pipe::kMte3;
  return from == Space::kAcc || to == Space::kScaling ? Pipe::kFix : Pipe::kMte1;
}

Core RegisterOp::NeededCore() const {
  if (pipe() == Pipe::kS) return Core::kAny;
  if (pipe() == Pipe::kMte2) return Owner(SpaceOf((*this)["dst"].getType()));
  return pipe() == Pipe::kV || pipe() == Pipe::kMte3 ? Core::kVector : Core::kCube;
}

Operation* FirstRegisterUse(ModuleOp top) {
  const auto is_register = [](Type type) { return isa<RegisterType, AlignType>(type); };
  for (Operation* op : Descendants(top)) {
    auto function = dyn_cast<func::FuncOp>(op);
    if (RegisterOp(op) || isa<VectorScopeOp, StrictScopeOp>(op) ||
        (function && llvm::any_of(function.getArgumentTypes(), is_register)))
      return op;
  }
  return nullptr;
}

}  // namespace tileweave::pto
