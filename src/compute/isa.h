#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "compute/kernels/codec.h"
#include "compute/kernels/kernels.h"
#include "compute/kernels/microkernel.h"
#include "compute/kernels/slivers.h"

namespace tileweave::internal {

// The kernels for one instruction set.
struct Isa {
  std::string_view name;
  const GemmKernels* gemm;
  const WeightKernels* weight;
  const VectorKernels* vector;
  const CodecKernels* codec;
  const SliverKernels* sliver;
  std::span<const Microkernel> exact;
  std::span<const Microkernel> integer;
};

// Those that this CPU can run, fastest first.
std::span<const Isa> SupportedIsas();

// The fastest, or the one that TILEWEAVE_ISA names. Fixed at the first call.
const Isa& ActiveIsa();

// One core's L2 cache, or a cautious guess.
int64_t L2CacheBytes();

}  // namespace tileweave::internal
