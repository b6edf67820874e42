// How a host asks for a launch. Built kernels have these layouts in them, so they never change.
#pragma once

#include <cstdint>

#include "base/borrowed_threads.h"
#include "base/kernel_abi.h"

namespace tileweave::internal {

class LaunchSite;

// Every field takes 8 bytes, and `count` arguments follow. Those of a collective kernel end with
// the offsets of its symmetric tensors, those of its signals, and a place for the context.
struct KernelCall {
  const KernelImage* image;
  const char* name;
  // Null unless the kernel is collective.
  LaunchSite* site;
  // The framework's threads, if `threads` is not 0.
  ParallelFor parallel;
  // 0 leaves either to the library.
  int64_t threads, blocks;
  int64_t identity, symmetric_bytes, signals;
  int64_t first_symmetric, symmetric_count, count;
};

}  // namespace tileweave::internal

// NOLINTBEGIN(readability-identifier-naming)
// What the function NAME_with of a built kernel calls. Both functions return 0 on success.
struct tileweave_launcher {
  tileweave::internal::LaunchSite* site;
  int64_t rank, ranks;
  int (*launch)(const tileweave_launcher*, const tileweave::internal::KernelCall*);
  int (*refuse)(tileweave::internal::LaunchSite*, const char* name, const char* reason);
};

// Of the Python package's library.
extern "C" TILEWEAVE_API int tileweave_launch(const tileweave::internal::KernelCall* call);
// NOLINTEND(readability-identifier-naming)
