// Which bytes of its space a tile names, as far as constants tell.
#pragma once

#include "compiler/ir/dialect.h"

namespace tileweave::pto {

struct Footprint {
  Space space;
  // What the bytes are counted from: an allocation, an argument or the like. Null for address 0.
  Value root;
  int64_t begin, end;
  // It begins just there, and has no gaps. Otherwise it lies somewhere within.
  bool exact = true;

  bool Overlaps(const Footprint& other) const {
    return space == other.space && root == other.root && begin < other.end && other.begin < end;
  }
};

// One for each allocation that a handle in a core's own memory may come from.
SmallVector<Footprint, 1> FootprintsOf(Value handle, Arch arch);

bool MayShare(Value a, Value b, Arch arch);
bool SurelyShare(Value a, Value b, Arch arch);

// Whether it keeps the address and the valid shape that it was made with.
bool StaysAsMade(Value tile);

}  // namespace tileweave::pto
