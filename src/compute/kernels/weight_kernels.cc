// Kernels that read a weight in the caller's layout: packing, and products of a few rows.
#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "compute/kernels/kernels.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/weight_kernels.cc"
#include <hwy/foreach_target.h>

#include "compute/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

constexpr auto kLine = static_cast<int64_t>(kCacheLine);
constexpr int64_t kAheadBytes = 8192;

// Values of k in a 32-bit word, and in the four words that are transposed together.
template <DType kType>
constexpr int kPerWord = 4 / sizeof(Element<kType>);
template <DType kType>
constexpr int kPerQuad = 4 * kPerWord<kType>;

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void LoadTransposed(const uint8_t* from, int64_t /*pitch*/, WordVec (&words)[4]) {
  for (int64_t i = 0; i < 4; ++i) std::memcpy(&words[i].raw, from + 4 * i, 4);
}

#else

// A vector whose 16-byte blocks are `step` bytes apart in memory.
template <typename D>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const uint8_t* from, int64_t step) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) / 4;
  if constexpr (kBlocks == 1) {
    return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), from));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadBlocks(half, from + step * (kBlocks / 2), step),
                       LoadBlocks(half, from, step));
  }
}

// Reads four words from each of kLanes rows, `pitch` bytes apart. Lane i of words[j] is word j
// of row i.
HWY_INLINE void LoadTransposed(const uint8_t* from, int64_t pitch, WordVec (&words)[4]) {
  const Words d;
  const WordVec r0 = LoadBlocks(d, from, 4 * pitch);
  const WordVec r1 = LoadBlocks(d, from + pitch, 4 * pitch);
  const WordVec r2 = LoadBlocks(d, from + 2 * pitch, 4 * pitch);
  const WordVec r3 = LoadBlocks(d, from + 3 * pitch, 4 * pitch);
  const WordVec low02 = hn::InterleaveLower(d, r0, r2);
  const WordVec low13 = hn::InterleaveLower(d, r1, r3);
  const WordVec high02 = hn::InterleaveUpper(d, r0, r2);
  const WordVec high13 = hn::InterleaveUpper(d, r1, r3);
  words[0] = hn::InterleaveLower(d, low02, low13);
  words[1] = hn::InterleaveUpper(d, low02, low13);
  words[2] = hn::InterleaveLower(d, high02, high13);
  words[3] = hn::InterleaveUpper(d, high02, high13);
}

#endif

template <DType kType>
void PackRows(const StridedWeight& b, void* panels) {
  using T = Element<kType>;
  // Each row is a short run in its own page, which hardware prefetchers do not follow.
  constexpr int64_t kRowsAhead = 8;
  for (int64_t k = 0; k < b.depth; k += 2) {
    const T* even = static_cast<const T*>(b.data) + k * b.stride;
    const T* odd = even + b.stride;
    const int64_t ahead = k + kRowsAhead < b.depth ? kRowsAhead * b.stride : 0;
    for (int64_t col = 0; col < b.cols; col += kLanes) {
      const int64_t lane = col % kPanelCols;
      T* pair = static_cast<T*>(panels) + (col - lane) * b.depth + k * kPanelCols;
      if (col % (kLine / static_cast<int64_t>(sizeof(T))) == 0) {
        PrefetchToL2(even + ahead + col);
        PrefetchToL2(odd + ahead + col);
      }
      if constexpr (kType == DType::kBf16) {
        const WordVec low = hn::PromoteTo(Words(), hn::LoadU(Halves(), even + col));
        const WordVec high = hn::PromoteTo(Words(), hn::LoadU(Halves(), odd + col));
        hn::Store(hn::Or(low, hn::ShiftLeft<16>(high)), Words(),
                  reinterpret_cast<uint32_t*>(pair) + lane);
      } else {
        const hn::Rebind<T, Floats> d;
        hn::Store(hn::LoadU(d, odd + col), d, pair + lane);
        hn::Store(hn::LoadU(d, even + col), d, pair + kPanelCols + lane);
      }
    }
  }
}

// Stores transposed words, which hold `k`, or `k` and the next, in a panel.
template <DType kType>
HWY_INLINE void StoreWords(WordVec words, Element<kType>* panel, int64_t k, int64_t lane) {
  Element<kType>* row = panel + (kType == DType::kFp32 ? k ^ 1 : k) * kPanelCols;
  if constexpr (kType == DType::kFp32) {
    hn::Store(hn::BitCast(Floats(), words), Floats(), row + lane);
  } else if constexpr (kType == DType::kBf16) {
    hn::Store(words, Words(), reinterpret_cast<uint32_t*>(row) + lane);
  } else {
    hn::Store(HalfOfWords(words, 1), Halves(), row + lane);
    hn::Store(HalfOfWords(words, 0), Halves(), row + kPanelCols + lane);
  }
}

// Reads kLanes columns of a weight whose rows are adjacent, four words of each at a time.
//
// The columns are often a power of two apart, and so evict each other from L1. Whole cache lines
// are therefore copied to a small buffer first, which also pads the end with zeros.
template <DType kType>
class ColumnReader {
 public:
  ColumnReader(const StridedWeight& b, int64_t col)
      : pitch_(b.stride * kWidth),
        bytes_(b.depth * kWidth),
        data_(static_cast<const uint8_t*>(b.data) + col * pitch_) {}

  // Values k to k + kPerQuad - 1. Must be called for each multiple of kPerQuad in turn.
  HWY_INLINE void Read(int64_t k, WordVec (&words)[4]) {
    const int64_t at = k * kWidth;
    if (at % kLine == 0) at + kLine <= bytes_ ? Fill(at) : FillLast(at);
    LoadTransposed(staged_ + at % kLine, kLine, words);
  }

 private:
  static constexpr int64_t kWidth = sizeof(Element<kType>);

  HWY_INLINE void Fill(int64_t at) {
    const hn::ScalableTag<uint8_t> d;
    for (int64_t i = 0; i < kLanes; ++i) {
      const uint8_t* from = data_ + i * pitch_ + at;
#pragma GCC unroll 8
      for (int64_t j = 0; j < kLine; j += static_cast<int64_t>(hn::MaxLanes(d))) {
        hn::Store(hn::LoadU(d, from + j), d, staged_ + i * kLine + j);
      }
      // The next columns, in address order: kLanes streams at once would get much less from DRAM.
      PrefetchToL2(ahead_ + ahead_at_);
      ahead_at_ += kLine;
      if (ahead_at_ < bytes_) continue;
      ahead_ += pitch_;
      ahead_at_ = 0;
    }
  }

  void FillLast(int64_t at) {
    std::memset(staged_, 0, sizeof(staged_));
    for (int64_t i = 0; i < kLanes; ++i) {
      std::memcpy(staged_ + i * kLine, data_ + i * pitch_ + at, bytes_ - at);
    }
  }

  int64_t pitch_;
  int64_t bytes_;
  const uint8_t* data_;
  const uint8_t* ahead_ = data_ + kLanes * pitch_;
  int64_t ahead_at_ = 0;
  alignas(kCacheLine) uint8_t staged_[kLanes * kLine];
};

template <DType kType>
void PackCols(const StridedWeight& b, void* panels) {
  for (int64_t col = 0; col < b.cols; col += kLanes) {
    const int64_t lane = col % kPanelCols;
    auto* panel = static_cast<Element<kType>*>(panels) + (col - lane) * b.depth;
    ColumnReader<kType> reader(b, col);
    for (int64_t first = 0; first < b.depth; first += kPerQuad<kType>) {
      WordVec words[4];
      reader.Read(first, words);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const int64_t k = first + i * kPerWord<kType>;
        if (k < b.depth) StoreWords<kType>(words[i], panel, k, lane);
      }
    }
  }
}

// sums [rows][cols] += a[.][0..kCount) · kCount rows of b. kCount is even, or 1.
template <DType kType, int kCount>
HWY_INLINE void AddWeightRows(const float* a, int64_t a_stride, int64_t rows,
                              const Element<kType>* b, int64_t stride, int64_t cols, float* sums) {
  const Floats d;
  // Hardware prefetchers do not follow short rows that are read side by side.
  const int64_t ahead =
      (kAheadBytes / (kCount * cols * static_cast<int64_t>(sizeof(*b))) + 1) * kCount * stride;
  for (int64_t col = 0; col < cols; col += kLanes) {
    FloatVec weights[kCount];
    for (int k = 0; k < kCount && col * sizeof(*b) % kLine == 0; ++k)
      PrefetchToL2(b + ahead + k * stride + col);
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) weights[k] = LoadWidened<kType>(b + k * stride + col);
    for (int64_t row = 0; row < rows; ++row) {
      FloatVec sum = hn::Load(d, sums + row * cols + col);
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) {
        const int k = kCount == 1 ? 0 : i ^ 1;
        sum = hn::MulAdd(hn::Set(d, a[row * a_stride + k]), weights[k], sum);
      }
      hn::Store(sum, d, sums + row * cols + col);
    }
  }
}

template <DType kType>
void InPlaceRows(const float* a, int64_t a_stride, int64_t rows, const StridedWeight& b, float* c,
                 float* scratch) {
  constexpr int kGroup = 8;
  const auto* weights = static_cast<const Element<kType>*>(b.data);
  for (int64_t begin = 0; begin < b.depth; begin += kDepthBlock) {
    const int64_t end = std::min(begin + kDepthBlock, b.depth);
    float* sums = begin == 0 ? c : scratch;
    std::fill_n(sums, rows * b.cols, 0.0F);
    int64_t k = begin;
    for (; k + kGroup <= end; k += kGroup) {
      AddWeightRows<kType, kGroup>(a + k, a_stride, rows, weights + k * b.stride, b.stride, b.cols,
                                   sums);
    }
    for (; k + 2 <= end; k += 2) {
      AddWeightRows<kType, 2>(a + k, a_stride, rows, weights + k * b.stride, b.stride, b.cols,
                              sums);
    }
    if (k < end) {
      AddWeightRows<kType, 1>(a + k, a_stride, rows, weights + k * b.stride, b.stride, b.cols,
                              sums);
    }
    if (begin == 0) continue;
    for (int64_t i = 0; i < rows * b.cols; i += kLanes) {
      hn::Store(hn::Add(hn::Load(Floats(), c + i), hn::Load(Floats(), sums + i)), Floats(), c + i);
    }
  }
}

template <DType kType, int kRows>
HWY_INLINE void AddQuad(const WordVec (&words)[4], const float* const (&a)[kRows], int64_t first,
                        FloatVec (&sums)[kRows]) {
#pragma GCC unroll 8
  for (int i = 0; i < kPerQuad<kType>; ++i) {
    const int k = i ^ 1;
    FloatVec weights;
    if constexpr (kType == DType::kFp32) {
      weights = hn::BitCast(Floats(), words[k]);
    } else {
      weights = WidenHalfOfWords<kType>(words[k / 2], k % 2);
    }
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      sums[row] = hn::MulAdd(hn::Set(Floats(), a[row][first + k]), weights, sums[row]);
    }
  }
}

// Computes kRows rows, of which the first `rows` are real.
template <DType kType, int kRows>
void InPlaceColsOf(const float* a, int64_t a_stride, int64_t rows, const StridedWeight& b,
                   float* c) {
  const Floats d;
  const float* a_rows[kRows];
  for (int row = 0; row < kRows; ++row) a_rows[row] = a + (row < rows ? row * a_stride : 0);
  for (int64_t col = 0; col < b.cols; col += kLanes) {
    ColumnReader<kType> reader(b, col);
    for (int64_t begin = 0; begin < b.depth; begin += kDepthBlock) {
      const int64_t end = std::min(begin + kDepthBlock, b.depth);
      FloatVec sums[kRows];
#pragma GCC unroll 4
      for (FloatVec& sum : sums) sum = hn::Zero(d);
      for (int64_t k = begin; k < end; k += kPerQuad<kType>) {
        WordVec words[4];
        reader.Read(k, words);
        AddQuad<kType>(words, a_rows, k, sums);
      }
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        if (row >= rows) continue;
        float* out = c + row * b.cols + col;
        hn::Store(begin == 0 ? sums[row] : hn::Add(hn::Load(d, out), sums[row]), d, out);
      }
    }
  }
}

template <DType kType>
void InPlaceCols(const float* a, int64_t a_stride, int64_t rows, const StridedWeight& b, float* c,
                 float* /*scratch*/) {
  if (rows == 1) {
    InPlaceColsOf<kType, 1>(a, a_stride, rows, b, c);
  } else {
    InPlaceColsOf<kType, kInPlaceRows>(a, a_stride, rows, b, c);
  }
}

}  // namespace

const WeightKernels* WeightTable() {
  using enum DType;
  static constexpr WeightKernels kTable = {
      .pack_rows = {&PackRows<kFp32>, &PackRows<kBf16>, &PackRows<kFp16>},
      .pack_cols = {&PackCols<kFp32>, &PackCols<kBf16>, &PackCols<kFp16>},
      .in_place_rows = {&InPlaceRows<kFp32>, &InPlaceRows<kBf16>, &InPlaceRows<kFp16>},
      .in_place_cols = {&InPlaceCols<kFp32>, &InPlaceCols<kBf16>, &InPlaceCols<kFp16>},
  };
  return &kTable;
}

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tileweave::internal {

const WeightKernels* WeightKernelsFor(Target target) {
  const auto table = TILEWEAVE_FOR_TARGET(target, WeightTable);
  return table != nullptr ? table() : nullptr;
}

}  // namespace tileweave::internal
#endif
