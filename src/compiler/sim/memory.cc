#include "compiler/sim/memory.h"

#include <cstring>

#include "base/half.h"

namespace tileweave::pto {
namespace {

// Indices from `first` on whose offsets are `step` apart.
struct Stretch {
  size_t first, count;
};

using Stretches = SmallVector<Stretch, 32>;

Stretches StretchesOf(ArrayRef<int64_t> offsets, int64_t step, ArrayRef<int64_t> twin = {}) {
  Stretches stretches;
  if (twin.empty()) twin = offsets;
  for (size_t first = 0, i = 0; first < offsets.size(); first = i) {
    do {
      ++i;
    } while (i < offsets.size() && offsets[i] - offsets[i - 1] == step &&
             twin[i] - twin[i - 1] == step);
    stretches.push_back({first, i - first});
  }
  return stretches;
}

bool RunsDown(const Grid& grid) {
  const int64_t width = Bytes(grid.element);
  return grid.NumRows() > 1 && grid.rows[1] - grid.rows[0] == width &&
         (grid.NumCols() == 1 || grid.cols[1] - grid.cols[0] != width);
}

template <size_t kWidth>
void CopyEach(const uint8_t* from, ArrayRef<int64_t> from_cols, uint8_t* to,
              ArrayRef<int64_t> to_cols) {
  for (size_t j = 0; j < from_cols.size(); ++j)
    std::memcpy(to + to_cols[j], from + from_cols[j], kWidth);
}

// Whether the offsets come in fours that each lie side by side.
bool InFours(ArrayRef<int64_t> offsets) {
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (offsets[i] != offsets[i & ~size_t{3}] + static_cast<int64_t>(4 * (i & 3))) return false;
  }
  return offsets.size() % 4 == 0;
}

// Elements of 4 bytes, which lie down the columns of `from` and along the rows of `to`.
void CopyTransposing(const Grid& from, const uint8_t* source, const Grid& to, uint8_t* target) {
  using Four = uint32_t __attribute__((vector_size(16), aligned(1), may_alias));
  const ArrayRef<int64_t> from_cols = from.cols, to_cols = to.cols;
  for (size_t i = 0; i < from.rows.size(); i += 4) {
    const uint8_t* in = source + from.rows[i];
    const std::array out = {target + to.rows[i], target + to.rows[i + 1], target + to.rows[i + 2],
                            target + to.rows[i + 3]};
    for (size_t j = 0; j < from_cols.size(); j += 4) {
      const auto load = [&](size_t k) {
        return *reinterpret_cast<const Four*>(in + from_cols[j + k]);
      };
      const auto low = [](Four x, Four y) { return __builtin_shufflevector(x, y, 0, 4, 1, 5); };
      const auto high = [](Four x, Four y) { return __builtin_shufflevector(x, y, 2, 6, 3, 7); };
      const Four a = low(load(0), load(2)), b = low(load(1), load(3)), c = high(load(0), load(2)),
                 d = high(load(1), load(3));
      const int64_t at = to_cols[j];
      *reinterpret_cast<Four*>(out[0] + at) = low(a, b);
      *reinterpret_cast<Four*>(out[1] + at) = high(a, b);
      *reinterpret_cast<Four*>(out[2] + at) = low(c, d);
      *reinterpret_cast<Four*>(out[3] + at) = high(c, d);
    }
  }
}

void CopyBytes(const Grid& from, const uint8_t* source, const Grid& to, uint8_t* target) {
  // The columns of boxes lie a multiple of 4 KiB apart, so rows go together that share cache lines.
  constexpr size_t kRowsAtOnce = 8;
  const int64_t width = Bytes(from.element);
  const Stretches stretches = StretchesOf(from.cols, width, to.cols);
  const ArrayRef<int64_t> from_rows = from.rows, to_rows = to.rows;
  if (2 * stretches.size() > from.cols.size()) {
    if (width == 4 && InFours(from_rows) && InFours(to.cols))
      return CopyTransposing(from, source, to, target);
    const auto copy_each = width == 1   ? CopyEach<1>
                           : width == 2 ? CopyEach<2>
                           : width == 4 ? CopyEach<4>
                                        : CopyEach<8>;
    for (size_t i = 0; i < from_rows.size(); ++i)
      copy_each(source + from_rows[i], from.cols, target + to_rows[i], to.cols);
    return;
  }
  const bool is_tensor = from.memory != nullptr && from.memory->global;
  for (size_t first = 0; first < from_rows.size(); first += kRowsAtOnce) {
    const size_t end = std::min(first + kRowsAtOnce, from_rows.size());
    for (const auto [j, count] : stretches) {
      const uint8_t* in = source + from.cols[j];
      uint8_t* out = target + to.cols[j];
      // Each row of a tensor is on a page of its own, where the CPU would not look ahead.
      for (size_t i = end; is_tensor && i < std::min(end + kRowsAtOnce, from_rows.size()); ++i)
        __builtin_prefetch(in + from_rows[i], 0, 2);
      for (size_t i = first; i < end; ++i) {
        // A row of a box, which is worth a copy of known size.
        if (count * width == 32) {
          std::memcpy(out + to_rows[i], in + from_rows[i], 32);
        } else {
          std::memcpy(out + to_rows[i], in + from_rows[i], count * width);
        }
      }
    }
  }
}

// A quick test, which may miss: all from the first byte of a compact grid to its last is defined.
bool SpanIsDefined(const Grid& grid) {
  if (grid.empty() || (grid.memory->given && !grid.memory->tainted)) return true;
  const auto [top, bottom] = std::ranges::minmax(grid.rows);
  const auto [left, right] = std::ranges::minmax(grid.cols);
  const int64_t width = Bytes(grid.element);
  const ByteRun span = {top + left, bottom + right + width};
  return span.end - span.begin <= 2 * grid.NumRows() * grid.NumCols() * width &&
         grid.memory->tags.AllDefined(span);
}

void Define(const Grid& grid) {
  if (SpanIsDefined(grid)) return;
  for (const ByteRun run : grid.Runs()) grid.memory->tags.Fill(run, kDefined);
}

}  // namespace

void Memory::Grow(int64_t end) {
  if (end <= std::ssize(data)) return;
  data.resize(end);
  tags.Grow(end, kNeverWritten);
}

void Memory::Give(ArrayRef<uint8_t> bytes) {
  data.assign(bytes.begin(), bytes.end());
  limit = std::ssize(data);
  tags.Grow(limit, kDefined);
  given = true;
}

Grid Grid::Slice(int64_t row, int64_t num_rows, int64_t col, int64_t num_cols) const {
  const auto part = [](ArrayRef<int64_t> all, size_t first, size_t count) {
    return all.drop_front(std::min(first, all.size())).take_front(count).vec();
  };
  return {memory, element, part(rows, row, num_rows), part(cols, col, num_cols), handle};
}

Grid Grid::Flat() const {
  Grid flat = {memory, element, {0}, {}, handle};
  for (const int64_t row : rows) {
    for (const int64_t col : cols) flat.cols.push_back(row + col);
  }
  return flat;
}

Grid Grid::Dense(Memory* memory, int64_t begin, Element element, int64_t num_rows,
                 int64_t num_cols) {
  Grid grid = {memory, element, std::vector<int64_t>(num_rows), std::vector<int64_t>(num_cols)};
  for (int64_t i = 0; i < num_rows; ++i) grid.rows[i] = begin + i * num_cols * Bytes(element);
  for (int64_t j = 0; j < num_cols; ++j) grid.cols[j] = j * Bytes(element);
  return grid;
}

std::vector<ByteRun> Grid::Runs() const {
  if (empty()) return {};
  const bool down = RunsDown(*this);
  const std::vector<int64_t>&inner = down ? rows : cols, &outer = down ? cols : rows;
  std::vector<ByteRun> runs;
  Stretches stacked;
  int64_t length = 0;
  const Stretches across = StretchesOf(inner, Bytes(element));
  for (const auto [j, count] : across) {
    const int64_t bytes = count * Bytes(element);
    if (bytes != length) {
      stacked = StretchesOf(outer, bytes);
      runs.reserve(across.size() * stacked.size());
    }
    length = bytes;
    for (const auto [i, height] : stacked)
      runs.push_back(
          {outer[i] + inner[j], outer[i] + inner[j] + length * static_cast<int64_t>(height)});
  }
  if (!std::ranges::is_sorted(runs, {}, &ByteRun::begin))
    std::ranges::sort(runs, {}, &ByteRun::begin);
  size_t last = 0;
  for (const ByteRun run : runs) {
    if (run.begin > runs[last].end) runs[++last] = run;
    runs[last].end = std::max(runs[last].end, run.end);
  }
  runs.resize(last + 1);
  return runs;
}

bool Grid::IsDefined() const {
  return SpanIsDefined(*this) ||
         llvm::all_of(Runs(), [&](ByteRun run) { return memory->tags.AllDefined(run); });
}

void CopyElements(const Grid& from, const Grid& to, uint8_t first_read) {
  if (from.empty()) return;
  if (RunsDown(to)) return CopyElements(from.Transposed(), to.Transposed(), first_read);
  if (from.memory == to.memory) {
    // They may overlap.
    Memory between;
    between.Grow(from.NumRows() * from.NumCols() * Bytes(from.element));
    const Grid dense = Grid::Dense(&between, 0, from.element, from.NumRows(), from.NumCols());
    CopyElements(from, dense, first_read);
    return CopyElements(dense, to, first_read);
  }
  CopyBytes(from, from.memory->data.data(), to, to.memory->data.data());
  if (first_read == kDefined || from.IsDefined()) return Define(to);
  to.memory->tainted = true;
  const std::vector<ByteRun> runs = to.Runs();
  uint8_t* tags = to.memory->tags.Spread(runs);
  CopyBytes(from, from.memory->tags.Spread(from.Runs()), to, tags);
  for (const auto [begin, end] : runs)
    std::replace(tags + begin, tags + end, kNeverWritten, first_read);
}

Plane Decode(const Grid& grid, uint8_t first_read) {
  const int64_t width = Bytes(grid.element), halves = IsPair(grid.element) ? 2 : 1;
  const uint8_t* tags =
      first_read == kDefined || grid.IsDefined() ? nullptr : grid.memory->tags.Spread(grid.Runs());
  return Plane::Of(grid.NumRows(), grid.NumCols() * halves, [&](int64_t i, int64_t j) {
    const int64_t at = grid.rows[i] + grid.cols[halves == 2 ? j / 2 : j];
    const uint8_t tag =
        tags == nullptr ? kDefined : *std::max_element(tags + at, tags + at + width);
    if (tag != kDefined) return internal::Undefined(tag == kNeverWritten ? first_read : tag);
    uint64_t bits = 0;
    std::memcpy(&bits, &grid.memory->data[at], width);
    return DecodeElement(halves == 2 ? bits >> 4 * (j % 2) & 0xF : bits, grid.element);
  });
}

void Encode(const Plane& plane, const Grid& grid, Narrowing narrowing) {
  const int64_t width = Bytes(grid.element), halves = IsPair(grid.element) ? 2 : 1;
  Define(grid);
  for (int64_t i = 0; i < grid.NumRows(); ++i) {
    for (int64_t j = 0; j < grid.NumCols(); ++j) {
      const int64_t at = grid.rows[i] + grid.cols[j];
      uint64_t bits = 0;
      for (int64_t half = 0; half < halves && (plane.cols == 1 || halves * j + half < plane.cols);
           ++half) {
        const double value = plane(i, halves * j + half);
        if (const uint8_t tag = internal::TagOf(value); tag != kDefined) {
          grid.memory->tags.Fill({at, at + width}, tag);
          grid.memory->tainted = true;
        }
        bits |= EncodeElement(value, grid.element, narrowing) << 4 * half;
      }
      std::memcpy(&grid.memory->data[at], &bits, width);
    }
  }
}

void DecodeFloats(const Grid& grid, std::vector<float>& values) {
  values.resize(grid.NumRows() * grid.NumCols());
  if (grid.element == Element::kF32) {
    CopyBytes(grid, grid.memory->data.data(),
              Grid::Dense(nullptr, 0, Element::kF32, grid.NumRows(), grid.NumCols()),
              reinterpret_cast<uint8_t*>(values.data()));
  } else if (grid.element == Element::kBf16 || grid.element == Element::kF16) {
    std::vector<uint16_t> halves(values.size());
    CopyBytes(grid, grid.memory->data.data(),
              Grid::Dense(nullptr, 0, grid.element, grid.NumRows(), grid.NumCols()),
              reinterpret_cast<uint8_t*>(halves.data()));
    if (grid.element == Element::kBf16) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = internal::Bf16ToFloat(halves[i]);
    } else {
      for (size_t i = 0; i < values.size(); ++i) values[i] = internal::Fp16ToFloat(halves[i]);
    }
  } else {
    std::ranges::copy(Decode(grid, kDefined).values, values.begin());
  }
}

void EncodeFloats(std::span<const float> values, const Grid& grid) {
  CopyBytes(Grid::Dense(nullptr, 0, Element::kF32, grid.NumRows(), grid.NumCols()),
            reinterpret_cast<const uint8_t*>(values.data()), grid, grid.memory->data.data());
  Define(grid);
}

void AddFloats(std::span<const float> values, const Grid& grid) {
  using Unaligned = float __attribute__((aligned(1), may_alias));
  const Stretches stretches = StretchesOf(grid.cols, sizeof(float));
  for (size_t i = 0; i < grid.rows.size(); ++i) {
    for (const auto [j, count] : stretches) {
      const float* __restrict in = &values[i * grid.cols.size() + j];
      auto* __restrict out =
          reinterpret_cast<Unaligned*>(&grid.memory->data[grid.rows[i] + grid.cols[j]]);
      for (size_t k = 0; k < count; ++k) out[k] += in[k];
    }
  }
}

}  // namespace tileweave::pto
