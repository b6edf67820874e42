// What the compiler knows of the hardware.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tileweave::pto {

// A2 and A3 are one family.
enum class Arch { kA3, kA5 };

// A block has one cube core and two vector cores. kAny is code that is not tied to a kind.
enum class Core { kAny, kCube, kVector };

// In the order of the choices "address_space" and "pipe".
enum class Space { kUnspecified, kGlobal, kMat, kLeft, kRight, kAcc, kVec, kBias, kScaling };
enum class Pipe : uint8_t { kS, kV, kM, kMte1, kMte2, kMte3, kFix, kAll };

constexpr int kNumSpaces = 9;
constexpr int kNumPipes = 7;
constexpr int kNumEventIds = 8;

// Bit p stands for pipe p.
using PipeSet = uint8_t;
constexpr PipeSet kAllPipes = (1 << kNumPipes) - 1;
constexpr PipeSet SetOf(Pipe pipe) {
  return pipe == Pipe::kAll ? kAllPipes : 1 << static_cast<int>(pipe);
}

constexpr std::string_view Name(Arch arch) { return arch == Arch::kA5 ? "A5" : "A2/A3"; }

constexpr std::string_view Name(Core core) {
  return std::array{"any", "cube", "vector"}[static_cast<int>(core)];
}

constexpr std::string_view Name(Space space) {
  return std::array{
      "zero", "gm", "mat", "left", "right", "acc", "vec", "bias", "scaling"}[static_cast<int>(
      space)];
}

constexpr std::string_view Name(Pipe pipe) {
  return std::array{"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "ALL"}[static_cast<int>(pipe)];
}

constexpr Core Owner(Space space) {
  if (space == Space::kUnspecified || space == Space::kGlobal) return Core::kAny;
  return space == Space::kVec ? Core::kVector : Core::kCube;
}

// In bytes, for each core.
constexpr int64_t Capacity(Space space, Arch arch) {
  constexpr std::array<int64_t, kNumSpaces> kA3 = {0, 0, 512, 64, 64, 128, 192, 1, 2};
  constexpr std::array<int64_t, kNumSpaces> kA5 = {0, 0, 512, 64, 64, 256, 256, 4, 4};
  return (arch == Arch::kA5 ? kA5 : kA3)[static_cast<int>(space)] * 1024;
}

// The device library keeps the last 8 KiB of A5's vec for itself.
constexpr int64_t PlannableBytes(Space space, Arch arch) {
  return Capacity(space, arch) - (arch == Arch::kA5 && space == Space::kVec ? 8192 : 0);
}

constexpr int64_t Alignment(Space space) {
  return space == Space::kLeft || space == Space::kRight || space == Space::kAcc ? 512 : 32;
}

// Whether an op on this pipe sees the effects of the one before it without a barrier.
constexpr bool RunsInOrder(Pipe pipe, Arch arch) {
  return pipe == Pipe::kS || (pipe == Pipe::kV && arch == Arch::kA5);
}

}  // namespace tileweave::pto
