// The work on local tiles that compiled kernels leave to the library.
#pragma once

#include "base/kernel_abi.h"

namespace tileweave::internal {

// Of the shape of `to`. A conversion rounds to nearest even.
void CopyTile(const TileRef& from, const TileRef& to);

// See BlockFrame.
void MultiplyTiles(const TileRef* operands, bool accumulate);
void StreamProduct(const TileRef* operands, Epilogue epilogue, void* context);
void SortRows(const TileRef& keys, const TileRef& indices, int64_t count);
void UpdateRows(const TileRef& from, const TileRef& to, const TileRef& indices, Update kind);
void PrintValue(const char* text, const TileRef* value);

}  // namespace tileweave::internal
