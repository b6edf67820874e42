#pragma once

#include <cstdint>

#include "compute/gemm.h"

namespace tileweave::internal {

// The largest tile. These bound each thread's scratch memory.
int64_t MaxTileRows();
int64_t MaxTileCols(int64_t rows);  // A multiple of kMaxPanelCols.

// Computes one tile of a block on the calling thread.
void ComputeTile(const Block& tile, const Source& source, Sink& sink);

}  // namespace tileweave::internal
