#pragma once

#include "compiler/ir/dialect.h"
#include "mlir/IR/OpImplementation.h"

namespace tileweave::pto {

// A vector register has 8 blocks, and a predicate has a bit for each of its bytes.
constexpr int64_t kRegisterBytes = 256, kBlockBytes = 32;

constexpr Element UnsignedOf(int64_t bytes) {
  return bytes == 1   ? Element::kU8
         : bytes == 2 ? Element::kU16
         : bytes == 4 ? Element::kU32
                      : Element::kU64;
}

// Those of VPTO.
RegisterType VectorOf(Type element);
RegisterType MaskOf(MLIRContext* context, int64_t width);

// What follows `#pto.vmi.layout`, and `!pto.vreg`, `!pto.mask` or the same in `vmi`.
Attribute ParseLayout(mlir::AsmParser& parser);
Type ParseRegisterType(mlir::AsmParser& parser, StringRef mnemonic);
void PrintRegisterType(RegisterType type, mlir::AsmPrinter& printer);

}  // namespace tileweave::pto
