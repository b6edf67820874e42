// Writes pto ops, and knows how tiles lie in each space.
#pragma once

#include "compiler/ir/program.h"
#include "compiler/tile/code.h"
#include "compiler/to_pto/to_pto.h"

namespace tileweave::to_pto {

using internal::Element;
using pto::Space;
using pto::TileType;
using tile::FuncOp;
using tile::Num;
using tile::Shape;
namespace scf = mlir::scf;

[[noreturn]] void RefuseAt(Location location, const std::string& reason);

// In elements. With one unit for all types, a conversion keeps a tile's extents.
constexpr int64_t Padded(int64_t extent) { return (extent + 31) / 32 * 32; }

inline TileType TypeOf(Value buffer) { return cast<TileType>(buffer.getType()); }
TileType Changed(TileType type, llvm::function_ref<void(pto::TileFormat&)> change);

class Instructions : public tile::Code {
 public:
  using Choices = ArrayRef<std::pair<StringRef, StringRef>>;
  using Optionals = ArrayRef<std::pair<std::string_view, Value>>;

  Instructions(FuncOp function, Target target, Additions& additions)
      : Code(&function.front().front()),
        function_(function),
        target_(target),
        additions_(additions) {}

  FuncOp function() const { return function_; }
  bool roomy() const { return target_.roomy; }
  bool is_a5() const { return target_.arch == pto::Arch::kA5; }

  // The operands that it requires go in the order of its record. An empty choice is left out.
  Operation* Emit(StringRef name, ValueRange required, Choices choices = {},
                  Optionals optionals = {}, mlir::TypeRange results = {},
                  Attributes attributes = {});
  Attribute Choice(StringRef kind, StringRef text);
  // One of the core's numbers, such as "get_block_idx".
  Num Identity(StringRef name);
  void Check(Value holds, StringRef message);

  Type TypeFor(Element element);
  Type PointerTo(Element element);
  TileType TypeFor(Space space, Element element, const Shape& shape);
  Value Allocate(TileType type, const Shape& shape);
  Value Allocate(Space space, Element element, const Shape& shape) {
    return Allocate(TypeFor(space, element, shape), shape);
  }
  // Only if its valid extents are not constant.
  Value WithShape(Value buffer, Value rows, Value cols);
  Value Moved(Value source, TileType type, const Shape& shape);

  // This block's part of a further argument, as bytes.
  Value Workspace(StringRef kind, int64_t bytes);

 private:
  FuncOp function_;
  Target target_;
  Additions& additions_;
};

// The position and the name, for a value that messages and C++ should call so.
Location Named(StringRef name, Location location);

}  // namespace tileweave::to_pto
