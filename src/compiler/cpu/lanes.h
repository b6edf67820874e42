// Arithmetic on kLanes elements at once. LLVM splits them over the registers that the CPU has, so
// sums have the same order on all.
#pragma once

#include "compiler/ir/dialect.h"
#include "llvm/IR/IRBuilder.h"

namespace tileweave::pto {

using Ssa = llvm::Value*;
using CodeBuilder = llvm::IRBuilder<>;

constexpr int kLanes = 16;

// Floats that LLVM need not know are integers of their width.
llvm::Type* StorageType(CodeBuilder& b, Element element);
llvm::Type* LanesType(CodeBuilder& b, Element element);

// To the type that is computed in, which is FP32 for floats of 16 bits too, and back.
Ssa Widen(CodeBuilder& b, Ssa stored, Element element);
Ssa Narrow(CodeBuilder& b, Ssa wide, Element element);

// These take and give wide values. Null if the back end lacks the scalar function.
Ssa Apply(CodeBuilder& b, StringRef function, Element element, ArrayRef<Ssa> inputs);
Ssa CompareLanes(CodeBuilder& b, StringRef mode, Element element, Ssa x, Ssa y);
// Of a reduction.
Ssa IdentityOf(CodeBuilder& b, StringRef function, Element element);
// To nearest even, or with `truncate` towards zero if the result is an integer.
Ssa ConvertLanes(CodeBuilder& b, Ssa wide, Element from, Element to, bool truncate, bool saturate);

}  // namespace tileweave::pto
