// The work on local tiles that compiled kernels leave to the library.
#pragma once

#include "base/kernel_abi.h"

namespace tileweave::internal {

// Of the shape of `to`. A conversion rounds to nearest even.
void CopyTile(const TileRef& from, const TileRef& to);

// See BlockFrame::multiply.
void MultiplyTiles(const TileRef* operands, bool accumulate);

}  // namespace tileweave::internal
