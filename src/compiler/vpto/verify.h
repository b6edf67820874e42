#pragma once

#include "compiler/vpto/record.h"

namespace tileweave::pto {

// The ops of the register level, in a module whose other ops have been verified.
LogicalResult VerifyRegisterLevel(ModuleOp top);

// What a record cannot say: of an op on the vector unit, and of any other.
void CheckVectorRules(const RegisterOp& op);
void CheckTransferRules(const RegisterOp& op);

// The lanes that a pattern such as PAT_VL8 makes active: each `step`th of the first `count`.
struct Pattern {
  int64_t count, step;
};
std::optional<Pattern> PatternNamed(StringRef name, int64_t lanes);

// The attributes that one `vcvt` between such elements needs, as in "rnd sat part"; null if A5 has
// no such conversion.
std::optional<StringRef> ConversionOf(Element from, Element to);

}  // namespace tileweave::pto
