#pragma once

#include <cstring>
#include <vector>

#include "compiler/ir/register_types.h"
#include "compute/tile_math.h"

namespace tileweave::pto {

// A vector or a mask. A mask has a byte of 0 or 1 for each of its bits, and in VMI for each lane.
struct Register {
  // All zeros.
  Register(Element lane, int64_t count)
      : element(lane), bytes(count * Bytes(lane)), tags(bytes.size()) {}
  explicit Register(Type type)
      : Register(cast<RegisterType>(type).LaneElement(), cast<RegisterType>(type).getLanes()) {}

  int64_t width() const { return Bytes(element); }
  int64_t size() const { return std::ssize(bytes) / width(); }
  Register As(Element other) const {
    Register same = *this;
    same.element = other;
    return same;
  }

  uint64_t Bits(int64_t lane) const {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[lane * width()], width());
    return bits;
  }
  int64_t Integer(int64_t lane) const {
    return IsUnsigned(element) ? Bits(lane) : llvm::SignExtend64(Bits(lane), 8 * width());
  }
  uint8_t Tag(int64_t lane) const {
    return *std::max_element(tags.begin() + lane * width(), tags.begin() + (lane + 1) * width());
  }
  void Set(int64_t lane, uint64_t bits, uint8_t tag = 0) {
    std::memcpy(&bytes[lane * width()], &bits, width());
    std::memset(&tags[lane * width()], tag, width());
  }
  void Take(int64_t lane, const Register& from, int64_t other) {
    Set(lane, from.Bits(other), from.Tag(other));
  }
  // Whatever its tag.
  double operator[](int64_t lane) const { return DecodeElement(Bits(lane), element); }

  // As a mask, for one of so many lanes.
  int64_t ByteFor(int64_t lane, int64_t lanes) const { return lane * std::ssize(bytes) / lanes; }
  bool IsActive(int64_t lane, int64_t lanes) const { return bytes[ByteFor(lane, lanes)] != 0; }

  Element element;
  std::vector<uint8_t> bytes, tags;
};

}  // namespace tileweave::pto
