// The ops that passes name. The others are reached only as an Instruction.
#pragma once

#include "compiler/ir/dialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#define GET_OP_CLASSES
#include "pto/buffer.h.inc"
#define GET_OP_CLASSES
#include "pto/fifo.h.inc"
#define GET_OP_CLASSES
#include "pto/scalar.h.inc"
#define GET_OP_CLASSES
#include "pto/sync.h.inc"

namespace tileweave::pto {

namespace arith = mlir::arith;
namespace func = mlir::func;
namespace scf = mlir::scf;

}  // namespace tileweave::pto
