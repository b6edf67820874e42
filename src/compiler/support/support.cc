#include "compiler/support/support.h"

namespace tileweave::support {

void RefuseFormatted(Operation* op, fmt::string_view format, fmt::format_args args) {
  throw Refusal{op->getLoc(),
                op->getName().getStringRef().str() + ": " + fmt::vformat(format, args)};
}

LogicalResult Reporting(llvm::function_ref<void()> step) {
  try {
    step();
    return success();
  } catch (const Refusal& refusal) {
    mlir::InFlightDiagnostic error = mlir::emitError(refusal.location) << refusal.message;
    for (const auto& [location, note] : refusal.notes) error.attachNote(location) << note;
    return failure();
  }
}

std::vector<Operation*> Descendants(Operation* root) {
  std::vector<Operation*> ops;
  root->walk<mlir::WalkOrder::PreOrder>([&](Operation* op) {
    if (op != root) ops.push_back(op);
  });
  return ops;
}

StringRef SourceName(Value value) {
  const auto named = dyn_cast<mlir::NameLoc>(value.getLoc());
  if (!named) return "";
  // An op has one location, so the names of its results are joined by commas.
  StringRef names = named.getName();
  if (auto result = dyn_cast<mlir::OpResult>(value)) {
    for (unsigned i = 0; i < result.getResultNumber() && !names.empty(); ++i) {
      names = names.split(',').second;
    }
  }
  return names.split(',').first;
}

std::string Mention(Value value) {
  const StringRef name = SourceName(value);
  return name.empty() ? "a value" : "%" + name.str();
}

mlir::FileLineColLoc Position(Location location) {
  return location->findInstanceOf<mlir::FileLineColLoc>();
}

unsigned LineOf(Operation* op) {
  const mlir::FileLineColLoc position = Position(op->getLoc());
  return position ? position.getLine() : 0;
}

std::string ToText(Type type) {
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return text;
}

}  // namespace tileweave::support
