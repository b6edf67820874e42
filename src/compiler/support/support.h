// The names from MLIR that all of the compiler uses, and how it refuses a program.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"

namespace tileweave::support {

// NOLINTBEGIN(misc-unused-using-decls)
using llvm::ArrayRef;
using llvm::cast;
using llvm::DenseMap;
using llvm::DenseSet;
using llvm::dyn_cast;
using llvm::dyn_cast_or_null;
using llvm::failed;
using llvm::failure;
using llvm::isa;
using llvm::LogicalResult;
using llvm::ParseResult;
using llvm::SmallVector;
using llvm::StringRef;
using llvm::succeeded;
using llvm::success;
using mlir::Attribute;
using mlir::Block;
using mlir::BlockArgument;
using mlir::Location;
using mlir::MLIRContext;
using mlir::ModuleOp;
using mlir::OpAsmParser;
using mlir::OpAsmPrinter;
using mlir::OpBuilder;
using mlir::Operation;
using mlir::OperationState;
using mlir::Region;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;
// NOLINTEND(misc-unused-using-decls)

// Thrown for a fault in the user's program. It is caught by Reporting(), before any MLIR frame.
struct Refusal {
  Location location;
  std::string message;
  std::vector<std::pair<Location, std::string>> notes = {};
};

[[noreturn]] void RefuseFormatted(Operation* op, fmt::string_view format, fmt::format_args args);

// The message starts with the op's name.
template <typename... Args>
[[noreturn]] void Refuse(Operation* op, fmt::format_string<Args...> format, Args&&... args) {
  RefuseFormatted(op, format, fmt::make_format_args(args...));
}

template <typename... Args>
void Expect(bool ok, Operation* op, fmt::format_string<Args...> format, Args&&... args) {
  if (!ok) RefuseFormatted(op, format, fmt::make_format_args(args...));
}

// Runs `step`, and turns a Refusal into a diagnostic.
LogicalResult Reporting(llvm::function_ref<void()> step);

// All ops within `root`, in the order of the text.
std::vector<Operation*> Descendants(Operation* root);

template <typename Op>
std::vector<Op> All(Operation* root) {
  std::vector<Op> found;
  for (Operation* op : Descendants(root)) {
    if (auto typed = dyn_cast<Op>(op)) found.push_back(typed);
  }
  return found;
}

// The name that a value had in the source, which its location keeps; empty if it had none.
StringRef SourceName(Value value);
// "%name", or "a value".
std::string Mention(Value value);
// The file position within a location; null if there is none.
mlir::FileLineColLoc Position(Location location);
unsigned LineOf(Operation* op);

std::string ToText(Type type);

inline SmallVector<StringRef, 16> Words(StringRef text, char separator = ' ') {
  SmallVector<StringRef, 16> words;
  text.split(words, separator, -1, false);
  return words;
}

}  // namespace tileweave::support

template <typename T>
struct fmt::formatter<T, char, std::enable_if_t<std::is_base_of_v<mlir::Type, T>>>
    : fmt::formatter<fmt::string_view> {
  auto format(mlir::Type type, fmt::format_context& context) const {
    return formatter<string_view>::format(tileweave::support::ToText(type), context);
  }
};
