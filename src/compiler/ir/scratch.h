// The scratch tiles that some instructions work in.
#pragma once

#include "compiler/ir/instruction.h"

namespace tileweave::pto {

struct Scratch {
  // A type that will do.
  TileType type;
  // On this target the op is wrong without one. Otherwise it has a form that takes none, or ignores
  // it.
  bool needed;
};

// For a verified op whose spec has a scratch rule.
Scratch ScratchOf(const Instruction& op, Arch arch);

// Whether the library really writes to a scratch tile that it is given. On A5 most ops do not.
bool TouchesScratch(const Instruction& op, Arch arch);

// Refuses a scratch tile that is too small.
void CheckScratch(const Instruction& op, Arch arch);

}  // namespace tileweave::pto
