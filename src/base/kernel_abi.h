// What a compiled kernel and the code that launches it agree on. Every field takes 8 bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tileweave::internal {

// Raise it with every change to this file, or to Element. Kernels that were built for an earlier
// one still run, so structs only grow at their ends.
inline constexpr int64_t kKernelAbiVersion = 3;

// An address on another rank is that of the local copy, plus the difference of the two ranks
// shifted by this. Only the services can follow it.
inline constexpr int kHopShift = 50;

// A tile, or a window of a tensor. Strides count elements.
struct TileRef {
  std::byte* data;
  int64_t element;  // An Element.
  int64_t rows, cols, row_stride, col_stride;
};

// Takes so many finished sums of a product, the first of which is at (row, col).
using Epilogue = void (*)(void* context, int64_t row, int64_t col, int64_t rows, int64_t cols,
                          const float* sums, int64_t pitch);

enum class Update : int64_t { kReplace, kAdd, kMaximum };

// What a block is given. The services throw through the kernel's code.
struct BlockFrame {
  // From operands[0] to operands[1], which may differ in their element.
  void (*copy)(BlockFrame*, const TileRef* operands);
  // The operands are the sums, two factors, and their MX scales, whose data may be null. A second
  // factor of no known element is a packed weight, with its first column and its width as strides.
  void (*multiply)(BlockFrame*, const TileRef* operands, int64_t accumulate);
  void (*notify)(BlockFrame*, std::byte* signal, int64_t amount);
  void (*wait)(BlockFrame*, std::byte* signal, int64_t least);
  void (*fail)(BlockFrame*, const char* message);
  std::byte* tiles;
  int64_t block, blocks;
  // As `multiply`, but the sums go to the epilogue.
  void (*stream)(BlockFrame*, const TileRef* operands, Epilogue epilogue, void* context);
  // From keys to their indices, in stable order. Only the first `count` of each row are needed.
  void (*sort)(BlockFrame*, const TileRef* operands, int64_t count);
  // From a tile to a window, by a row of checked indices unless its data are null.
  void (*update)(BlockFrame*, const TileRef* operands, Update kind);
  // Adds a text and a value, which is a number if it has no strides. Without one, the line ends.
  void (*print)(BlockFrame*, const char* text, const TileRef* value);
  // The block's time counts for this phase from here on.
  void (*phase)(BlockFrame*, const char* name);
};

// A kernel's object file exports this as `tileweave_kernel`.
struct KernelImage {
  int64_t abi_version;
  // Of BlockFrame::tiles, which is aligned to a cache line.
  int64_t tile_bytes;
  // A float argument is passed as a double.
  void (*run_block)(BlockFrame*, const int64_t* arguments);
};

}  // namespace tileweave::internal
