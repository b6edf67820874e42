// Every IntegerKernel, for any way of summing products of bytes. Compiled once for each such way,
// with its instructions enabled; so it has no include guard, and is included inside a namespace.
//
// That namespace then gives IntegerTable a DotFor<Codes>, which is a struct with these:
//   kWords           The 32-bit words that hold a step's activations: 8, or 16 of int16.
//   kVectors         The width of a micro tile of many rows.
//   kSumsHalves      Whether a lane holds two int16 sums until Finish, and not one int32.
//   Raise(codes)     What is added to signed codes, to make them unsigned.
//   Start(word)      A sum that begins from a word of `starts`.
//   Add(sum, w, x)   Adds the products of a word of weights and one of activations.
//   Finish(sum)      The sum as int32.
// One that has kMultipliesMatrices also has AddWords, which takes the place of AddGroup for many
// rows. One that has kHoldsLargeTiles has the registers for kTallRows, or for twice the vectors.

// The sums and scales that a kernel keeps apart.
struct Scaling {
  int group_rows;
  bool has_offset;
  bool scaled;
};

// One step of a row of activations.
template <int kWords>
struct StepOfA {
  int32_t words[kWords];  // If they are int16, each four in the order 0, 2, 1, 3.
  // For each group. Its sum starts from `starts`, which makes up for what the weights' bytes exceed
  // their values by.
  int32_t starts[2];
  float sums[2];
  float scale;
};

template <int kWords>
using RowOfA = StepOfA<kWords>[kDepthBlock / kStep];

struct Packing {
  int words;
  bool sums_halves;
  Scaling scaling;
  int excess;
  bool halves_scale;  // The weights' integers are twice their values.
};

// Of a group's codes, or of the first two of each four, whose products go to a sum's low half.
template <int kGroup, bool kLowOnly>
HWY_INLINE int SumOfCodes(const int8_t* codes) {
  static constexpr uint8_t kLow[16] = {255, 255, 0, 0, 255, 255, 0, 0,
                                       255, 255, 0, 0, 255, 255, 0, 0};
  const hn::CappedTag<uint8_t, 16> d;
  const hn::CappedTag<uint64_t, 2> wide;
  auto sums = hn::Zero(wide);
  for (size_t at = 0; at < kGroup; at += hn::Lanes(d)) {
    auto raised =
        hn::Xor(hn::LoadU(d, reinterpret_cast<const uint8_t*>(codes) + at), hn::Set(d, 128));
    if constexpr (kLowOnly) raised = hn::And(raised, hn::LoadU(d, kLow + at % 16));
    sums = hn::Add(sums, hn::SumsOf8(raised));
  }
  return static_cast<int>(hn::GetLane(hn::SumOfLanes(wide, sums))) - (kLowOnly ? 64 : 128) * kGroup;
}

template <Packing kHow>
HWY_INLINE void PackStep(const int8_t* codes, float scale, StepOfA<kHow.words>& step) {
  constexpr int kGroup = kHow.scaling.group_rows;
  if constexpr (kHow.words == kQuadsPerStep) {
    __builtin_memcpy(step.words, codes, kStep);
  } else {
    int32_t words[kQuadsPerStep];
    __builtin_memcpy(words, codes, kStep);
    for (int q = 0; q < kQuadsPerStep; ++q) {
      const int32_t w = words[q];
      step.words[2 * q] = (w << 24 >> 24 & 0xFFFF) | (w << 8 >> 24 << 16);
      step.words[2 * q + 1] = (w << 16 >> 24 & 0xFFFF) | (w >> 24 << 16);
    }
  }
  step.scale = scale * (kHow.halves_scale ? 0.5F : 1.0F);
  for (int group = 0; group < kStep / kGroup; ++group) {
    const int all = SumOfCodes<kGroup, false>(codes + group * kGroup);
    const int low = kHow.sums_halves ? SumOfCodes<kGroup, true>(codes + group * kGroup) : 0;
    step.sums[group] = static_cast<float>(all);
    step.starts[group] = kHow.sums_halves
                             ? (-kHow.excess * low & 0xFFFF) | -kHow.excess * (all - low) << 16
                             : -kHow.excess * all;
  }
}

template <Packing kHow>
void PackA(const IntegerRow& row, std::byte* to) {
  auto* steps = reinterpret_cast<StepOfA<kHow.words>*>(to);
  const int8_t* codes = row.codes;
  const float* scales = row.scales.data();
  const int64_t whole = row.count / kStep;
  for (int64_t i = 0; i < whole; ++i) PackStep<kHow>(codes + i * kStep, scales[i], steps[i]);
  if (const int64_t rest = row.count % kStep; rest > 0) {
    int8_t padded[kStep] = {};
    __builtin_memcpy(padded, codes + whole * kStep, rest);
    PackStep<kHow>(padded, scales[whole], steps[whole]);
  }
  for (int64_t i = 1; !kHow.scaling.scaled && i * kStep < row.count; ++i)
    steps[0].starts[0] += steps[i].starts[0];
}

// Weights that are decoded in registers. Word(i, v) is what meets word i of a step's activations.
template <typename Dot, Codes kCodes>
struct PackedWeights {
  static constexpr int kLinesPerStep = kCodes.bits;

  PackedWeights(const QuantizedPanel& b, int64_t col) : reader(b, col) {}
  explicit PackedWeights(const IntegerTile& tile) : reader(tile.b, tile.col) {}

  HWY_INLINE IntVec Word(int i, int v) const {
    if constexpr (Dot::kWords == kQuadsPerStep) {
      return reader.template Integers<Dot::Raise(kCodes)>(i, v);
    } else {
      const IntVec quad = reader.Integers(i / 2, v);
      return i % 2 == 1 ? ShiftHalves<0, 8>(quad) : ShiftHalves<8, 8>(quad);
    }
  }

  HWY_INLINE void SkipStep() { reader.SkipStep(); }

  SliverReader<kCodes> reader;
};

// Those words, one vector after another.
template <typename Dot, int kVectors>
struct UnpackedWeights {
  explicit UnpackedWeights(const IntegerTile& tile)
      : words(reinterpret_cast<const int32_t*>(tile.strip)) {}

  HWY_INLINE IntVec Word(int i, int v) const {
    return hn::Load(Ints(), words + (i * kVectors + v) * kLanes);
  }

  HWY_INLINE void SkipStep() { words += Dot::kWords * kVectors * kLanes; }

  const int32_t* words;
};

template <typename Dot, Codes kCodes, int kVectors>
void UnpackB(const QuantizedPanel& b, int64_t col, std::byte* strip) {
  PackedWeights<Dot, kCodes> weights(b, col);
  auto* out = reinterpret_cast<int32_t*>(strip);
  for (int64_t step = b.steps; step > 0; --step, weights.SkipStep()) {
#pragma GCC unroll 64
    for (int i = 0; i < Dot::kWords * kVectors; ++i, out += kLanes)
      hn::Store(weights.Word(i / kVectors, i % kVectors), Ints(), out);
  }
}

// `a` is the step of the first row.
template <typename Dot, int kCount, typename Weights, int kRows, int kVectors>
HWY_INLINE void AddGroup(const Weights& weights, int first, const StepOfA<Dot::kWords>* a,
                         IntVec (&sums)[kRows][kVectors]) {
  constexpr int64_t kPitch = kDepthBlock / kStep;
  if constexpr (kRows > kStreamingRows && requires { Dot::kMultipliesMatrices; }) {
    Dot::template AddWords<kCount, kPitch>(weights, first, a, sums);
  } else {
#pragma GCC unroll 16
    for (int i = first; i < first + kCount; ++i) {
      if constexpr (kRows <= kStreamingRows) {
        // On a Zen 3, twice as many lines in flight, or a whole step's at once, cost up to a
        // quarter.
        constexpr int kAhead = 24 / CeilDiv(kVectors * kLanes, kSliverCols);
        const int line = i * Weights::kLinesPerStep / Dot::kWords;
        if (line != (i + 1) * Weights::kLinesPerStep / Dot::kWords)
          weights.reader.PrefetchLine(line + kAhead, kVectors * kLanes);
      }
      // Whichever are fewer stay in registers, and the others pass through.
      constexpr bool kKeepsRows = kRows < kVectors;
      IntVec w[kVectors];
      IntVec x[kRows];
#pragma GCC unroll 24
      for (int j = 0; j < kRows * kVectors; ++j) {
        const int row = kKeepsRows ? j % kRows : j / kVectors;
        const int v = kKeepsRows ? j / kRows : j % kVectors;
        if (v == 0) x[row] = Int(a[row * kPitch].words[i]);
        if (row == 0) w[v] = weights.Word(i, v);
        sums[row][v] = Dot::Add(sums[row][v], w[v], x[row]);
        PinInts(sums[row][v], x[row], w[v]);
      }
    }
  }
}

template <typename Dot, typename Weights, Scaling kScaling, int kRows, int kVectors>
void MultiplyIntegers(const IntegerTile& tile) {
  constexpr int64_t kPitch = kDepthBlock / kStep;
  constexpr int kGroups = kStep / kScaling.group_rows;
  constexpr int kWords = Dot::kWords / kGroups;
  constexpr int64_t kCols = kVectors * kLanes;
  const Floats d;
  Weights weights(tile);
  const auto* a = reinterpret_cast<const StepOfA<Dot::kWords>*>(tile.a);
  const float* scales = tile.scales->values.data() + PanelScales::At(tile.col);
  float* c = tile.c + tile.col;
  const std::byte* next = tile.prefetch;
  const int64_t next_bytes = tile.prefetch_lines * static_cast<int64_t>(kCacheLine);
  const int64_t plane_bytes = tile.b.plane_bytes;
  // Not in registers: the integer sums need those, and these are touched once for a whole group.
  HWY_ALIGN float totals[kRows][kCols];
  IntVec sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int row = i / kVectors;
    const int v = i % kVectors;
    if (v * kLanes % kSliverCols == 0) __builtin_prefetch(c + row * kQuantizedCols + v * kLanes);
    if (kScaling.scaled) hn::Store(hn::Zero(d), d, totals[row] + v * kLanes);
    if (!kScaling.scaled) sums[row][v] = Int(a[row * kPitch].starts[0]);
  }
#pragma GCC unroll 1
  for (const auto* end = a + tile.b.steps; a != end; ++a, weights.SkipStep()) {
    if constexpr (kRows > kStreamingRows) {
#pragma GCC unroll 1
      for (const std::byte* last = next + next_bytes; next != last; next += kCacheLine) {
        for (int i = 0; i * kSliverCols < kCols; ++i) PrefetchToL2(next + i * plane_bytes);
      }
    }
#pragma GCC unroll 2
    for (int group = 0; group < kGroups; ++group, scales += PanelScales::kGroupPitch) {
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        if (kScaling.scaled)
          sums[i / kVectors][i % kVectors] = Dot::Start(a[i / kVectors * kPitch].starts[group]);
      }
      AddGroup<Dot, kWords>(weights, group * kWords, a, sums);
      if constexpr (!kScaling.scaled) continue;
      asm volatile("" : "+m"(totals));
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        const int v = i % kVectors;
        const auto& step = a[i / kVectors * kPitch];
        const float* scale = scales + PanelScales::At(v * kLanes);
        float* total = totals[i / kVectors] + v * kLanes;
        FloatVec x = hn::ConvertTo(d, Dot::Finish(sums[i / kVectors][v]));
        x = hn::Mul(x, hn::Load(d, scale));
        if constexpr (kScaling.has_offset)
          x = hn::MulAdd(hn::Set(d, step.sums[group]), hn::Load(d, scale + kSliverCols), x);
        hn::Store(hn::MulAdd(x, hn::Set(d, step.scale), hn::Load(d, total)), d, total);
      }
      asm volatile("" : "+m"(totals));
    }
  }
  const bool accumulate = tile.accumulate;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    float* to = c + i / kVectors * kQuantizedCols + i % kVectors * kLanes;
    const FloatVec before = accumulate ? hn::Load(d, to) : hn::Zero(d);
    if constexpr (kScaling.scaled) {
      hn::Store(hn::Add(before, hn::Load(d, totals[i / kVectors] + i % kVectors * kLanes)), d, to);
    } else {
      hn::Store(FromBits(hn::Add(BitsOf(before), sums[i / kVectors][i % kVectors])), d, to);
    }
  }
}

template <typename Dot>
double IntegerPeakLoop(int64_t iterations) {
  constexpr int kChains = 10;
  volatile float opaque = 0;
  FloatVec x = hn::Set(Floats(), opaque);
  FloatVec chains[kChains];  // Or GCC would carry each twice, as two types of integers.
#pragma GCC unroll 10
  for (FloatVec& chain : chains) chain = hn::Set(Floats(), opaque);
  for (int64_t i = 0; i < iterations; ++i) {
#pragma GCC unroll 10
    for (FloatVec& chain : chains) {
      chain = FromBits(Dot::Add(BitsOf(chain), BitsOf(x), BitsOf(x)));
      Pin(x, chain, chain);
    }
  }
#pragma GCC unroll 10
  for (const FloatVec& chain : chains) opaque = hn::GetLane(chain);
  return 2.0 * kChains * kLanes * kStep / Dot::kWords * static_cast<double>(iterations);
}

// Many rows are divided evenly, which leaves no micro tile with fewer than three.
template <typename Dot, typename Weights, Scaling kScaling, int kVectors = Dot::kVectors>
constexpr decltype(IntegerKernel::run) kForManyRows = {
    nullptr,
    nullptr,
    &MultiplyIntegers<Dot, Weights, kScaling, 3, kVectors>,
    &MultiplyIntegers<Dot, Weights, kScaling, 4, kVectors>,
    &MultiplyIntegers<Dot, Weights, kScaling, 5, kVectors>,
    &MultiplyIntegers<Dot, Weights, kScaling, 6, kVectors>};

template <typename Dot, Format kWeight, Format kActivations>
constexpr void AddIntegerRows(MicrokernelRows& table) {
  constexpr Codes kCodes = CodesOf(kWeight);
  constexpr bool kScaled = TraitsOf(kWeight).block != 0 || TraitsOf(kActivations).block != 0;
  constexpr Scaling kScaling = {GroupRows(kWeight),
                                TraitsOf(kWeight).record().offset != OffsetKind::kNone, kScaled};
  constexpr int kExcess =
      kCodes.kind == CodeKind::kUnsigned ? CenterOf(kWeight) : Dot::Raise(kCodes);
  // Products of int8 are at most 2^14, so a longer sum could overflow int32.
  constexpr int64_t kMostDepth = kScaled ? Microkernel::kAny : (int64_t{1} << 17) - 1;
  const auto add = [&](int64_t most_rows, int vectors, decltype(IntegerKernel::unpack_b) unpack_b,
                       decltype(IntegerKernel::run) run, int micro_rows = kMicroRows) {
    constexpr Packing kPacking = {Dot::kWords, Dot::kSumsHalves, kScaling, kExcess,
                                  kCodes.kind == CodeKind::kE2M1};
    table.Add({kWeight, kActivations, most_rows, kMostDepth, micro_rows,
               IntegerKernel{kScaled, sizeof(RowOfA<Dot::kWords>), vectors * kLanes,
                             &PackA<kPacking>, unpack_b, run, &IntegerPeakLoop<Dot>}});
  };
  // Few rows take more columns, to read several streams at once.
  using Packed = PackedWeights<Dot, kCodes>;
  constexpr int kForOne = std::min<int>(8, kQuantizedCols / kLanes);
  add(1, kForOne, nullptr, {&MultiplyIntegers<Dot, Packed, kScaling, 1, kForOne>});
  add(2, 4, nullptr, {nullptr, &MultiplyIntegers<Dot, Packed, kScaling, 2, 4>});
  // One micro tile decodes each code once anyway, and whole bytes are quick to decode twice.
  if constexpr (requires { Dot::kHoldsLargeTiles; }) {
    auto run = kForManyRows<Dot, Packed, kScaling>;
    run[6] = &MultiplyIntegers<Dot, Packed, kScaling, 7, Dot::kVectors>;
    run[7] = &MultiplyIntegers<Dot, Packed, kScaling, 8, Dot::kVectors>;
    add(kTallRows, Dot::kVectors, nullptr, run, kTallRows);
  } else if constexpr (kCodes.bits == 8) {
    add(8, Dot::kVectors, nullptr, kForManyRows<Dot, Packed, kScaling>);
  } else {
    add(4, Dot::kVectors, nullptr,
        {nullptr, nullptr, &MultiplyIntegers<Dot, Packed, kScaling, 3, Dot::kVectors>,
         &MultiplyIntegers<Dot, Packed, kScaling, 4, Dot::kVectors>});
  }
  // Twice the sums halve the loads of activations: a quarter more speed on an Ice Lake.
  constexpr int kWide = requires { Dot::kHoldsLargeTiles; } ? 2 * Dot::kVectors : Dot::kVectors;
  add(Microkernel::kAny, kWide, &UnpackB<Dot, kCodes, kWide>,
      kForManyRows<Dot, UnpackedWeights<Dot, kWide>, kScaling, kWide>);
}

template <template <Codes> typename DotFor>
constexpr MicrokernelRows IntegerTable() {
  MicrokernelRows table;
  ForEachFormat([&]<Format kWeight>() {
    if constexpr (TraitsOf(kWeight).has_integer_codes() && TraitsOf(kWeight).for_weights) {
      using Dot = DotFor<CodesOf(kWeight)>;
      AddIntegerRows<Dot, kWeight, Format::kQ8>(table);
      // Their codes may be -128, for which the sums of the 5-bit and 6-bit formats have no room.
      if constexpr (TraitsOf(kWeight).for_activations)
        AddIntegerRows<Dot, kWeight, Format::kInt8>(table);
    }
    return true;
  });
  return table;
}
