// This folder reads what other producers and their older releases write, as today's dialect.
#pragma once

#include "compiler/ir/support.h"

namespace tileweave::pto {

// Turns the memrefs of older files into tiles, pointers and views. Takes unverified IR.
void UpgradeMemrefs(ModuleOp top);

}  // namespace tileweave::pto
