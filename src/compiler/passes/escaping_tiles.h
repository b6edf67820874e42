#pragma once

#include "compiler/ir/program.h"

namespace tileweave::pto {

// An alloc_tile has one address, however often it runs. This refuses a program that still needs the
// tile of one run, from an earlier trip of a loop or an earlier call, when it writes the next.
void RefuseEscapingTiles(const Functions& functions);

}  // namespace tileweave::pto
