#include "compiler/driver/tree.h"

namespace tileweave::pto {
namespace {

namespace json = llvm::json;

// What Python has no type for stays text, in a list.
json::Value Describe(Attribute attr) {
  if (const auto truth = dyn_cast<mlir::BoolAttr>(attr)) return truth.getValue();
  if (const auto number = dyn_cast<mlir::IntegerAttr>(attr);
      number && number.getType().isSignlessInteger(64))
    return number.getInt();
  if (const auto text = dyn_cast<mlir::StringAttr>(attr); text && json::isUTF8(text))
    return text.str();
  std::string spelt;
  llvm::raw_string_ostream(spelt) << attr;
  return json::Array{spelt};
}

class TreeWriter {
 public:
  json::Value Write(Operation* op) {
    json::Array operands, regions;
    json::Object attributes;
    for (const Value operand : op->getOperands()) operands.push_back(numbers_.lookup(operand));
    for (const mlir::NamedAttribute each : op->getAttrDictionary())
      attributes[json::fixUTF8(each.getName())] = Describe(each.getValue());
    for (Region& region : op->getRegions()) {
      if (region.empty()) continue;
      Expect(region.hasOneBlock(), op, "it has several blocks in a region");
      json::Array arguments = Define(region.getArguments()), ops;
      for (Operation& inner : region.front()) ops.push_back(Write(&inner));
      regions.push_back(json::Array{std::move(arguments), std::move(ops)});
    }
    json::Value location = nullptr;
    if (const mlir::FileLineColLoc at = Position(op->getLoc()))
      location = json::Array{json::fixUTF8(at.getFilename()), at.getLine(), at.getColumn()};
    return json::Object{{"name", op->getName().getStringRef()}, {"operands", std::move(operands)},
                        {"attributes", std::move(attributes)},  {"regions", std::move(regions)},
                        {"results", Define(op->getResults())},  {"location", std::move(location)}};
  }

 private:
  json::Array Define(ValueRange values) {
    json::Array defined;
    for (const Value value : values) {
      numbers_.try_emplace(value, numbers_.size());
      defined.push_back(json::Array{ToText(value.getType()), json::fixUTF8(SourceName(value))});
    }
    return defined;
  }

  DenseMap<Value, int64_t> numbers_;
};

}  // namespace

llvm::json::Value TreeOf(ModuleOp top) { return TreeWriter().Write(top); }

}  // namespace tileweave::pto
