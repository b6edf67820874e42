#pragma once

#include <cstdint>

namespace tileweave::internal {

// While it lives, this thread rounds to nearest and keeps denormals, whatever it did before.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : before_(Read()) {
    if ((before_ & kModeBits) != 0) Write(before_ & ~kModeBits);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if ((before_ & kModeBits) != 0) Write(before_);
  }

 private:
#if defined(__x86_64__)
  using Register = uint32_t;
  static constexpr Register kModeBits = 0xE040;  // MXCSR's FTZ, rounding and DAZ.
  static Register Read() { return __builtin_ia32_stmxcsr(); }
  static void Write(Register value) { asm volatile("ldmxcsr %0" : : "m"(value) : "memory"); }
#elif defined(__aarch64__)
  using Register = uint64_t;
  static constexpr Register kModeBits = 0x1C00000;  // FPCR's FZ and rounding.
  static Register Read() {
    Register value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void Write(Register value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
#error "Tileweave runs on x86-64 and AArch64"
#endif

  Register before_;
};

}  // namespace tileweave::internal
