// Which bytes of a memory are defined.
#pragma once

#include "compiler/sim/shadow.h"

namespace tileweave::pto {

// A byte's tag is that of an undefined value (see tile_math.h), or one of these.
constexpr uint8_t kDefined = 0, kNeverWritten = 1;

// A page has one tag for as long as its bytes agree, so most accesses look at no single byte.
class Tags {
 public:
  // The new bytes get `tag`, which is the same in every call.
  void Grow(int64_t end, uint8_t tag);
  void Fill(ByteRun run, uint8_t tag);
  bool AllDefined(ByteRun run) const;
  // An array of tags by address, of which those in `runs` may be read and changed.
  uint8_t* Spread(ArrayRef<ByteRun> runs);

 private:
  static constexpr int64_t kPageBytes = 256;
  // In the place of a page's tag: its bytes have their own.
  static constexpr int16_t kMixed = -1;

  std::vector<int16_t> pages_;
  std::vector<uint8_t> bytes_;
};

}  // namespace tileweave::pto
