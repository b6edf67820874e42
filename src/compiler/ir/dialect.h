// The pto dialect's types and attributes, and questions about them.
#pragma once

#include <optional>

#include "base/element.h"
#include "compiler/ir/spec.h"
#include "compiler/ir/support.h"
#include "compiler/ir/tile_format.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/ExtensibleDialect.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "pto/dialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "pto/attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "pto/interfaces.h.inc"
#include "pto/types.h.inc"

namespace tileweave::pto {

// The pto dialect, and those that its programs may use.
void RegisterDialects(mlir::DialectRegistry& registry);

using internal::Element;

// Of a tile, a pointer, a view, an array or a register; any other type is its own.
Type ElementType(Type type);
// Signless integers count as signed.
Element ElementOf(Type type);
// Whether it is in a set such as "i8 u16 f32" (see ops/base.td).
bool ElementIn(Element element, StringRef set);

bool IsScalar(Type type);
inline bool IsView(Type type) { return isa<TensorViewType, WindowType>(type); }
ArrayRef<int64_t> ViewShape(Type view);
// Of a tile, a pointer or a view; otherwise unspecified.
Space SpaceOf(Type type);
TileLayout LayoutOf(TileType tile, Arch arch);

bool IsChoice(Attribute attr, StringRef kind);
bool IsEndpoint(Attribute attr);
// The pipe that a pipe or a class of ops names. Null for the reserved pipes that no op runs on.
std::optional<Pipe> PipeOf(ChoiceAttr endpoint);
ChoiceAttr PipeAttr(MLIRContext* context, Pipe pipe);
bool IsSmallInteger(Attribute attr);
int64_t IntegerOf(mlir::IntegerAttr attr);

}  // namespace tileweave::pto
