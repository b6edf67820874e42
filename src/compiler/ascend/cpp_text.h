// Spells names, types and literals in C++. Nothing from the source reaches the output but through
// these.
#pragma once

#include "compiler/ir/dialect.h"
#include "llvm/ADT/StringSet.h"

namespace tileweave::pto {

// Whether it is an identifier, and no keyword, macro or name that emitted code uses.
bool IsSafeName(StringRef name);

// Hands out distinct identifiers.
class NameTable {
 public:
  explicit NameTable(const NameTable* outer = nullptr) : outer_(outer) {}

  // `wanted` if it is safe and free, and otherwise something like it.
  std::string Take(StringRef wanted);
  void Reserve(StringRef name) { taken_.insert(name); }

 private:
  const NameTable* outer_;
  llvm::StringSet<> taken_;
  llvm::StringMap<int> suffixes_;
};

std::string ScalarCpp(Type type);
std::string PointerCpp(Type element, Space space);
std::string TileCpp(const TileFormat& format, Type element, Arch arch);
// The IR counts FP4 in pairs, and pto-isa in values. Whether a tile has pairs along its rows, or
// else along its columns.
bool HasPairs(const TileFormat& format, Type element, bool rows);
// An extent or an offset of a tile, as pto-isa counts it.
std::string CountCpp(TileType tile, bool rows, const std::string& count);
// The library has no constant 0 for a valid extent, so that too is passed at run time.
inline bool IsPassedAtRunTime(int64_t valid) { return valid == kDynamic || valid == 0; }

std::string IntegerLiteral(int64_t value, Type type);
std::string FloatLiteral(mlir::FloatAttr attr);
std::string StringLiteral(StringRef text);
// Fit to follow `//`.
std::string CommentText(StringRef text);

}  // namespace tileweave::pto
