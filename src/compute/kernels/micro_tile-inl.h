// The microkernel's loop, for any way of multiplying a pair of k. Compiled once per target, and
// once more where an instruction beyond the target is enabled; so it has no include guard, and is
// included inside a namespace.

// Computes a kRows × kPanelCols tile in registers. Step::Apply adds the products of k and k+1.
template <typename Step, int kRows>
void MultiplyMicroTile(const MicroTile& tile) {
  const Floats d;
  const auto* a = static_cast<const typename Step::A*>(tile.a);
  const auto* b = static_cast<const typename Step::B*>(tile.b);
  const std::byte* prefetch = tile.prefetch;
  const int64_t prefetch_bytes = tile.prefetch_lines * static_cast<int64_t>(kCacheLine);
  const void* const* also = tile.prefetch_also.data();
  const void* const* also_end = also + tile.prefetch_also.size() / 2 * 2;
  float* c = tile.c;

  FloatVec sums[kRows][kPanelVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kPanelVectors; ++i) {
    sums[i / kPanelVectors][i % kPanelVectors] = hn::Zero(d);
  }

  static_assert(kPrefetchDepth == 4);
  // C is fetched a line at a time, late enough to stay in L1 and early enough to come from DRAM.
  constexpr uint64_t kSumLines = (kRows * kPanelCols + 15) / 16;
  constexpr uint64_t kSumLead = 24;
  for (uint64_t groups = tile.depth / 4; groups > 0; --groups) {
#pragma GCC unroll 1
    for (const std::byte* end = prefetch + prefetch_bytes; prefetch != end;
         prefetch += kCacheLine) {
      PrefetchToL2(prefetch);
    }
    if (groups - kSumLead < kSumLines) [[unlikely]] {
      __builtin_prefetch(c + (groups - kSumLead) * 16);
    }
    if (also != also_end) [[unlikely]] {
      PrefetchToL2(*also++);
      PrefetchToL2(*also++);
    }
    Step::Apply(a, b, sums);
    Step::Apply(a + 2, b + 2 * kPanelCols, sums);
    a += 4;
    b += 4 * kPanelCols;
  }
  if (tile.depth % 4 != 0) Step::Apply(a, b, sums);

  const bool accumulate = tile.accumulate;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kPanelVectors; ++i) {
    const FloatVec sum = sums[i / kPanelVectors][i % kPanelVectors];
    hn::Store(accumulate ? hn::Add(hn::Load(d, c + i * kLanes), sum) : sum, d, c + i * kLanes);
  }
}

template <typename Step, int... kIndex>
constexpr MicroKernels MakeMicroKernels(std::integer_sequence<int, kIndex...> /*rows*/) {
  return {&MultiplyMicroTile<Step, kIndex + 1>...};
}
