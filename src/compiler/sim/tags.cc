#include "compiler/sim/tags.h"

#include <cstring>

namespace tileweave::pto {

void Tags::Grow(int64_t end, uint8_t tag) {
  pages_.resize(std::max<size_t>(pages_.size(), llvm::divideCeil(end, kPageBytes)), tag);
}

void Tags::Fill(ByteRun run, uint8_t tag) {
  for (int64_t page = run.begin / kPageBytes; page * kPageBytes < run.end; ++page) {
    if (pages_[page] == tag) continue;
    const ByteRun part = {std::max(run.begin, page * kPageBytes),
                          std::min(run.end, (page + 1) * kPageBytes)};
    if (part.end - part.begin == kPageBytes) {
      pages_[page] = tag;
    } else {
      std::memset(Spread(part) + part.begin, tag, part.end - part.begin);
    }
  }
}

bool Tags::AllDefined(ByteRun run) const {
  int any = kDefined;
  for (int64_t page = run.begin / kPageBytes; page * kPageBytes < run.end; ++page)
    any |= pages_[page];
  if (any != kMixed) return any == kDefined;
  for (int64_t at = run.begin; at < run.end;) {
    const int64_t page = at / kPageBytes, end = std::min(run.end, (page + 1) * kPageBytes);
    uint8_t tags = pages_[page] == kMixed ? kDefined : pages_[page];
    for (int64_t i = at; pages_[page] == kMixed && i < end; ++i) tags |= bytes_[i];
    if (tags != kDefined) return false;
    at = end;
  }
  return true;
}

uint8_t* Tags::Spread(ArrayRef<ByteRun> runs) {
  bytes_.resize(pages_.size() * kPageBytes);
  for (const ByteRun run : runs) {
    for (int64_t page = run.begin / kPageBytes; page * kPageBytes < run.end; ++page) {
      if (pages_[page] == kMixed) continue;
      std::memset(&bytes_[page * kPageBytes], std::exchange(pages_[page], kMixed), kPageBytes);
    }
  }
  return bytes_.data();
}

}  // namespace tileweave::pto
