// What pto-isa's device headers do beyond an op's plain meaning: the facts of its record.
#pragma once

#include "compiler/ir/shapes.h"

namespace tileweave::pto {

using Claims = SmallVector<Claim, 2>;

inline bool IsOn(const Fact& fact, Arch arch) {
  return arch == Arch::kA5 ? fact.on_a5 : fact.on_a3;
}

// The facts of these kinds, or of all, that may hold for an op on this target.
Claims ClaimsOf(const Instruction& op, Arch arch, std::initializer_list<FactKind> kinds = {});
Claims ClaimsOf(const Shapes& op, Arch arch);
Claim Evaluate(const Fact& fact, const Shapes& op);

// The operands in the slots that a fact is about.
SmallVector<Value, 2> Subjects(const Instruction& op, const Fact& fact);
// The element type that a fact gives a tile that has `own`.
Type ElementFor(const Instruction& op, const Fact& fact, Type own = {});

// A tile that will do for a claim of kind kScratch.
TileType ScratchType(const Instruction& op, const Claim& claim);
// Whether the library writes to a scratch tile that it is given. On A5 most ops do not.
bool TouchesScratch(const Instruction& op, Arch arch);

// Whether its destination may be exactly any of its inputs.
bool WorksInPlace(const Instruction& op, Arch arch);

// Why the library gives a wrong result or does not compile, as far as the shapes show; or empty.
// Whether tiles share memory is left to the caller.
std::string FaultOf(const Shapes& op, const Claim& claim, Arch arch);

}  // namespace tileweave::pto
