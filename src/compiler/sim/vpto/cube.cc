// The cube core. Its matrices lie in strips of 32 bytes' columns, in which rows follow each other.
#include <cmath>

#include "compiler/sim/core.h"
#include "compiler/sim/vpto/unit.h"

namespace tileweave::pto {
namespace {

constexpr int64_t kFractalRows = 16, kFractalBytes = 512, kScaledRun = 32;

int64_t Whole(int64_t count, int64_t unit) { return ((count & 0xFFFF) + unit - 1) / unit; }

// The scales of a factor lie in a memory of their own, at a sixteenth of its address.
Space ScalesOf(Space space) {
  return space == Space::kLeft ? Space::kUnspecified : static_cast<Space>(kNumSpaces);
}

double Tf32(double value, bool to_even) {
  const uint32_t bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::isfinite(value)
             ? std::bit_cast<float>((bits + (to_even ? 0xFFF + (bits >> 13 & 1) : 0x1000)) &
                                    ~0x1FFFU)
             : value;
}

double Tamed(double value, Element element) {
  const double most = DecodeElement(EncodeElement(INFINITY, element, {.saturate = true}), element);
  return std::isnan(value) ? 0 : std::clamp(value, -most, most);
}

void Transform(Plane& plane, llvm::function_ref<double(double, int64_t)> function) {
  for (const auto [i, value] : llvm::enumerate(plane.values)) {
    if (internal::TagOf(value) == kDefined) value = function(value, i % plane.cols);
  }
}

}  // namespace

// `stride` is the rows from one strip to the next, and `c0` the columns of a strip.
Grid RegisterUnit::Fractals(Place place, Element element, int64_t rows, int64_t cols,
                            int64_t stride, int64_t c0) const {
  const int64_t width = Bytes(element);
  return GridOf(
      place, element, rows, cols, [&](int64_t i) { return i * c0 * width; },
      [&](int64_t j) { return (j / c0 * (stride & 0xFFFFF) * c0 + j % c0) * width; });
}

// A right factor lies transposed, so that K runs along the rows of both.
void RegisterUnit::ToCube() {
  const RegisterOp& op = *op_;
  const Element held = ElementOf(op["src"].getType()), element = UnsignedOf(Bytes(held));
  const auto flag = op.op()->getAttrOfType<mlir::BoolAttr>("transpose");
  const bool transposes = Integer("transpose", flag && flag.getValue()) != 0;
  Expect(!transposes || !IsPair(held), op.op(), "a transposing load of FP4 is not simulated");
  const int64_t c0 = kBlockBytes / Bytes(element), other = Integer(op["m"] ? "m" : "n"),
                k = Integer("k") / (IsPair(held) ? 2 : 1);
  const int64_t down = Integer("m_step", Whole(transposes ? k : other, kFractalRows)) & 0xFF,
                across = Integer("k_step", Whole(transposes ? other : k, c0)) & 0xFF;
  const int64_t src_stride = Integer("src_stride", down) & 0xFFFF,
                dst_stride = Integer("dst_stride", Whole(other, kFractalRows)) & 0xFFFF;
  Place from = PlaceOf(op["src"]);
  const Place to = PlaceOf(op["dst"]);
  from.byte += ((Integer("k_start", Integer("start_col")) & 0xFFFF) * src_stride +
                (Integer("m_start", Integer("start_row")) & 0xFFFF)) *
               kFractalBytes;
  ExpectAligned(from.byte, kBlockBytes);
  ExpectAligned(to.byte, kFractalBytes);
  Grid read =
      Fractals(from, element, down * kFractalRows, across * c0, src_stride * kFractalRows, c0);
  read.handle = op["src"];
  if (transposes) read = read.Transposed();
  core_.Copy(read,
             Fractals(to, element, read.NumRows(), read.NumCols(), dst_stride * kFractalRows, c0));
}

// 32 bytes hold two scales for each of 16 rows.
void RegisterUnit::LoadScales() {
  const RegisterOp& op = *op_;
  const int64_t down = Integer("x_step", Whole(Integer(op["m"] ? "m" : "n"), kFractalRows)),
                across = Integer("y_step", Whole(Integer("k"), 2 * kScaledRun)) & 0xFF;
  const int64_t src_stride = Integer("src_stride", across) & 0xFFFF,
                dst_stride = Integer("dst_stride", across) & 0xFFFF;
  Place from = PlaceOf(op["src"]);
  from.byte += ((Integer("x_start", Integer("start_row")) & 0xFFFF) * src_stride +
                (Integer("y_start", Integer("start_col")) & 0xFFFF)) *
               kBlockBytes;
  const Place to = {core_.LocalMemory(ScalesOf(SpaceOf(op["dst"].getType()))),
                    PlaceOf(op["dst"]).byte / 16};
  const auto side = [&](Place place, int64_t stride) {
    return GridOf(
        place, Element::kU8, down, across * kBlockBytes,
        [&](int64_t i) { return i * stride * kBlockBytes; }, [](int64_t j) { return j; });
  };
  core_.Copy(side(from, src_stride), side(to, dst_stride));
}

// As [rows, K].
Plane RegisterUnit::Factor(StringRef name, int64_t rows, int64_t k) {
  const RegisterOp& op = *op_;
  const Place place = PlaceOf(op[name]);
  const Element element = ElementOf(op[name].getType());
  // A product with one row takes that without gaps.
  const bool is_row = name == "a" && rows == 1 && op.FindClause("disable_gemv") == nullptr;
  ExpectAligned(place.byte, kFractalBytes);
  Grid grid =
      Fractals(place, element, rows, IsPair(element) ? k / 2 : k,
               is_row ? 1 : Whole(rows, kFractalRows) * kFractalRows, kBlockBytes / Bytes(element));
  grid.handle = op[name];
  Plane values = core_.Read(grid);
  if (op.FindClause("sat") != nullptr && core_.machine_.has_data)
    Transform(values, [&](double x, int64_t) { return Tamed(x, element); });
  if (const Clause* mode = op.FindClause("tf32_mode"))
    Transform(values, [&](double x, int64_t) { return Tf32(x, mode->Word() == "round_even"); });
  if (!op.function().starts_with("mx")) return values;
  const Plane scales = core_.Read(GridOf(
      {core_.LocalMemory(ScalesOf(SpaceOf(op[name].getType()))), place.byte / 16}, Element::kE8M0,
      rows, Whole(k, kScaledRun),
      [&](int64_t i) {
        return i / kFractalRows * Whole(k, 2 * kScaledRun) * kBlockBytes + i % kFractalRows * 2;
      },
      [](int64_t j) { return j / 2 * kBlockBytes + j % 2; }));
  return Plane::Of(values.rows, values.cols, [&](int64_t i, int64_t j) {
    return internal::IfDefined(std::multiplies(), values(i, j), scales(i, j / kScaledRun));
  });
}

void RegisterUnit::Multiply() {
  const RegisterOp& op = *op_;
  const int64_t m = Integer("m") & 0xFFF, n = Integer("n") & 0xFFF, k = Integer("k") & 0xFFF;
  if (std::min({m, n, k}) == 0) return;
  const Element element = ElementOf(op["c"].getType());
  const Plane a = Factor("a", m, k), b = Factor("b", n, k);
  Grid grid = Fractals(PlaceOf(op["c"]), element, m, n, Whole(m, kFractalRows) * kFractalRows,
                       kFractalRows);
  grid.handle = op["c"];
  Plane first(1, 1);
  if (op.function().ends_with("add")) first = core_.Read(grid);
  if (op["bias"])
    first = core_.Read(
        Grid::Dense(PlaceOf(op["bias"]).memory, PlaceOf(op["bias"]).byte, element, 1, n));
  core_.products_ = m * n * k;
  if (!core_.machine_.has_data) return core_.Mark(grid, Touching::kWrite);
  Plane sums = Plane::Of(m, n, [&](int64_t i, int64_t j) { return first(i, j); });
  MultiplyAdd(a, b.Transposed(), IsInteger(element), sums);
  core_.Write(grid, sums, {.saturate = op.FindClause("sat") != nullptr});
}

// A column has 8 bytes for its scale, and 4 for its slope. Of either float, 19 bits count.
Plane RegisterUnit::Finished(Plane sums, Element to) {
  const RegisterOp& op = *op_;
  const auto payload = [&](Value value, int64_t step) {
    if (IsScalar(value.getType())) return Plane(1, 1, core_.Number(value));
    return core_.Read(GridOf(
        PlaceOf(value), Element::kF32, 1, Integer("n"), [](int64_t) { return 0; },
        [&](int64_t j) { return j * step; }));
  };
  const auto cut = [](double x) {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(x)) & ~0x1FFFU);
  };
  const Clause *quant = op.FindClause("pre_quant"), *relu = op.FindClause("pre_relu"),
               *sat = op.FindClause("sat");
  const StringRef mode = quant ? quant->Word("mode") : "",
                  rectifier = relu ? relu->Word("mode") : "";
  Expect(!mode.contains("hybrid") && !mode.contains("4_") && !mode.contains("s16") &&
             !mode.contains("s32_int") && !mode.starts_with("qf16"),
         op.op(), "what {} does is not published, so it is not simulated", mode);
  const Plane scales =
      mode.empty() || mode.starts_with("f32_") ? Plane(1, 1, 1) : payload(quant->operands[0], 8);
  const Plane slopes = rectifier == "normal_relu" ? Plane(1, 1, 0)
                       : rectifier.empty() || rectifier == "no_relu"
                           ? scales
                           : payload(relu->operands[0], 4);
  const double clip =
      relu && relu->Word("clip") == "%" ? core_.Number(relu->operands.back()) : INFINITY;
  Transform(sums, [&](double x, int64_t j) {
    const double factor = (x < 0 ? slopes : scales)(0, j);
    if (internal::TagOf(factor) != kDefined) return factor;
    const double y = std::min(x < 0 && factor == 0 ? 0 : x * cut(factor), clip);
    return sat && to != Element::kF32 && !IsInteger(to) && (sat->Word().empty() || !std::isnan(y))
               ? Tamed(y, to)
               : y;
  });
  return sums;
}

void RegisterUnit::WriteBack() {
  const RegisterOp& op = *op_;
  const Element to = ElementOf(op["dst"].getType());
  const Clause *mode = op.FindClause("dst_mode"), *atomic = op.FindClause("atomic");
  const bool by_rows = op.FindClause("nz2nd") != nullptr,
             by_cols = op.FindClause("nz2dn") != nullptr;
  const int64_t halves = mode && mode->operands.empty() ? 2 : 1, width = Bytes(to),
                stride = Integer("dst_stride") & UINT32_MAX;
  const int64_t m = (Integer("m") & 0xFFFF) / (mode && mode->Word() == "split_m" ? 2 : 1),
                n = (Integer("n") & 0xFFFF) / (mode && mode->Word() == "split_n" ? 2 : 1);
  const auto repeats =
      op.FindClause("loop3") ? Integers(op.FindClause("loop3")) : SmallVector<int64_t, 4>{1, 0, 0};
  const auto split = Integers(op.FindClause("nz2nz"));
  const int64_t c0 = width == 1                                      ? 32
                     : width == 4 && !split.empty() && split[0] != 0 ? 8
                                                                     : kFractalRows;
  const int64_t row_step = by_cols ? Integers(op.FindClause("nz2dn"))[0] & 0xFFFF : 1;
  for (int64_t r = 0; r < (repeats[0] & 0xFFFF); ++r) {
    Place from = PlaceOf(op["src"]);
    from.byte += r * (repeats[1] & 0xFFFF) * kFractalRows * 4;
    Grid read = Fractals(from, ElementOf(op["src"].getType()), Integer("m"), Integer("n"),
                         Integer("src_stride"), kFractalRows);
    for (int64_t& row : read.rows) row = from.byte + (row - from.byte) * row_step;
    read.handle = op["src"];
    const Plane whole = Finished(core_.Read(read), to);
    for (int64_t half = 0; half < halves; ++half) {
      Place place = PlaceOf(op["dst"], mode && halves == 1 ? Integers(mode)[0] : half);
      place.byte += r * (repeats[2] & UINT32_MAX) * width;
      const Grid written = GridOf(
          place, to, m, n,
          [&](int64_t i) {
            return i * (by_rows ? stride : by_cols ? 1 : c0) * width;
          },
          [&](int64_t j) {
            return (by_rows ? j : by_cols ? j * stride : j / c0 * stride + j % c0) * width;
          });
      const int64_t down = half * m * (halves == 2 && mode->Word() == "split_m"),
                    across = half * n * (down == 0);
      const Plane part = Plane::Of(written.NumRows(), written.NumCols(), [&](int64_t i, int64_t j) {
        return whole(down + i, across + j);
      });
      atomic ? core_.Accumulate(part, written, atomic->Word("op"))
             : core_.Write(written, part, {.saturate = IsInteger(to)});
    }
  }
}

}  // namespace tileweave::pto
