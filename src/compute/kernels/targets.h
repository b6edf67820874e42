#pragma once

// Chooses Highway's targets. Include it before any Highway header.
//
// Only fixed-width targets are built: the microkernels keep vectors in arrays, which SVE forbids.
// HWY_AVX3_DL must stay off with Highway 1.0.3, whose TruncateTo to bytes is wrong there.
#ifdef __SANITIZE_THREAD__
// Threads share work alike on every target, so one is enough.
#define HWY_DISABLED_TARGETS (~(HWY_SCALAR | HWY_EMU128 | HWY_AVX2 | HWY_NEON))
#else
#define HWY_DISABLED_TARGETS \
  (~(HWY_SCALAR | HWY_EMU128 | HWY_SSE4 | HWY_AVX2 | HWY_AVX3 | HWY_NEON))
#endif
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLE_PCLMUL_AES
// Highway's own assertions would need its library; its headers are all that is used.
#define HWY_IS_DEBUG_BUILD 0

// The function `name` as compiled for `target`, or null.
#define TILEWEAVE_FOR_TARGET(target, name)                                     \
  std::array<decltype(&HWY_STATIC_DISPATCH(name)), 5>{                         \
      HWY_CHOOSE_FALLBACK(name), HWY_CHOOSE_SSE4(name), HWY_CHOOSE_AVX2(name), \
      HWY_CHOOSE_AVX3(name), HWY_CHOOSE_NEON(name)}[static_cast<size_t>(target)]
