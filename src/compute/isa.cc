#include "compute/isa.h"

#include <unistd.h>

#include <string>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "base/arithmetic.h"
#include "base/check.h"
#include "base/text.h"

namespace tileweave::internal {
namespace {

std::vector<Isa> DetectIsas() {
  std::vector<Isa> isas;
  const auto add = [&](bool supported, std::string_view name, Target target,
                       decltype(&IntegerKernelsFor) integer = &IntegerKernelsFor,
                       bool dot = false) {
    // Even a table's accessor is compiled for its target, so ask only if the CPU can run it.
    if (!supported || GemmKernelsFor(target, dot) == nullptr) return;
    isas.push_back({name, GemmKernelsFor(target, dot), WeightKernelsFor(target),
                    VectorKernelsFor(target), CodecKernelsFor(target), SliverKernelsFor(target),
                    ExactKernelsFor(target), integer(target)});
  };
#if defined(__x86_64__)
  // The builtins also check that the operating system saves the wide registers.
  __builtin_cpu_init();
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool sse4 = __builtin_cpu_supports("ssse3") && __builtin_cpu_supports("sse4.2");
  const bool avx2 = sse4 && f16c && __builtin_cpu_supports("avx2") &&
                    __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  const bool avx_vnni =
      avx2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
  add(vnni && __builtin_cpu_supports("avx512bf16"), "avx512bf16", Target::kAvx512, &VnniKernelsFor,
      true);
  add(vnni, "avx512vnni", Target::kAvx512, &VnniKernelsFor);
  add(avx512, "avx512", Target::kAvx512);
  add(avx_vnni, "avxvnni", Target::kAvx2, &VnniKernelsFor);
  add(avx2, "avx2", Target::kAvx2);
  add(sse4, "sse4", Target::kSse4);
#elif defined(__aarch64__)
  // Highway builds this target with the crypto extension enabled, but no kernel uses it.
  const bool neon = (getauxval(AT_HWCAP) & HWCAP_ASIMD) != 0;
  const bool sdot = neon && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  add(sdot && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0, "i8mm", Target::kNeon, &I8mmKernelsFor);
  add(sdot, "dotprod", Target::kNeon, &DotprodKernelsFor);
  add(neon, "neon", Target::kNeon);
#endif
  add(true, "scalar", Target::kScalar);
  return isas;
}

const Isa& ChooseIsa() {
  const std::optional<std::string> wanted = GetEnv("TILEWEAVE_ISA");
  std::string names;
  for (const Isa& isa : SupportedIsas()) {
    if (!wanted || isa.name == ToLower(*wanted)) return isa;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", isa.name);
  }
  Throw(ErrorKind::kInvalidArgument, "TILEWEAVE_ISA is '{}'; this CPU can run: {}",
        Printable(wanted.value_or("")), names);
}

}  // namespace

std::span<const Isa> SupportedIsas() {
  static const std::vector<Isa> isas = DetectIsas();
  return isas;
}

const Isa& ActiveIsa() {
  static const Isa& isa = ChooseIsa();
  return isa;
}

int64_t L2CacheBytes() {
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : static_cast<int64_t>(512 * kKiB);
}

}  // namespace tileweave::internal
