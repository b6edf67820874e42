// Arithmetic on tiles.
#include <cmath>

#include "compiler/ir/conversion.h"
#include "compiler/ir/room.h"
#include "compiler/sim/core.h"

namespace tileweave::pto {

using internal::FindScalarFunction;
using internal::IfDefined;
using internal::RoundTo;

namespace {

double InF32(double x) { return static_cast<float>(x); }

// The library's steps, each rounded to f32. A large quotient leaves little of the remainder.
double RemainderInSteps(double x, double y, bool floors, bool mends_sign) {
  const double quotient = InF32(x / y);
  const double rest = InF32(x - InF32((floors ? std::floor(quotient) : std::trunc(quotient)) * y));
  return mends_sign && InF32(rest * y) < 0 ? InF32(rest + y) : rest;
}

double PowerInSteps(double x, double y) {
  const double exact = std::pow(x, y);
  if (x == 0 || !std::isfinite(x) || !std::isfinite(y) || std::isnan(exact)) return exact;
  return std::copysign(std::exp(InF32(y * InF32(std::log(std::abs(x))))), exact);
}

// Whether pto-isa narrows floats to s8 or s16 by way of a wider integer, and so wraps them.
bool WrapsFloats(const Instruction& op, Arch arch) {
  if (arch == Arch::kA3) return op["tmp"] != nullptr;
  const auto has_no_gaps = [&](const char* slot) {
    return op.Tile(slot)->valid_cols == StorageFormat(op[slot]).cols;
  };
  return (has_no_gaps("src") && has_no_gaps("dst")) ||
         (StorageFormat(op["src"]).rows == 1 && StorageFormat(op["dst"]).rows == 1);
}

}  // namespace

Plane SimCore::Input(Value operand, int64_t rows, int64_t cols, Element element) {
  return isa<TileType>(operand.getType()) ? Read(TileGrid(operand, rows, cols))
                                          : Plane(1, 1, NumberAs(operand, element));
}

void SimCore::Map(const Instruction& op) {
  const TileType type = op.Tile("dst");
  const Grid dst = type->space == Space::kMat ? TileGrid(op["dst"], type->rows, type->cols)
                                              : TileGrid(op["dst"]);
  std::vector<Plane> inputs;
  for (const SlotSpec& slot : op.spec().slots) {
    if (slot.role != Role::kScratch && slot.role != Role::kWrite)
      inputs.push_back(Input(op[slot.name], dst.NumRows(), dst.NumCols(), dst.element));
  }
  if (machine_.arch == Arch::kA3 && IsInteger(dst.element) && op.spec().function == "rem") {
    for (const Plane& input : inputs) {
      if (llvm::any_of(input.values, [](double x) { return std::abs(x) > 0x1p24; }))
        OutOfRange("unsupported", "on A2/A3, integers pass through f32, so must be within 2^24");
    }
  }
  const std::string_view name = op.spec().function;
  const bool is_rough = (name == "rem" || name == "fmod" || name == "pow") &&
                        !IsInteger(dst.element) && !IsRoomy(op_) &&
                        !(machine_.arch == Arch::kA5 && op.IsSet("precisionType") &&
                          (name == "pow" || dst.element == Element::kF32));
  if (is_rough) {
    const bool mends_sign = name == "rem" && (machine_.arch == Arch::kA3 || op["src1"]);
    const auto steps = [&](double x, double y) {
      return name == "pow" ? PowerInSteps(x, y) : RemainderInSteps(x, y, name == "rem", mends_sign);
    };
    return Write(dst,
                 Plane::Of(dst.NumRows(), dst.NumCols(),
                           [&](int64_t i, int64_t j) {
                             return IfDefined(steps, inputs[0](i, j), inputs[1](i, j));
                           }),
                 {name == "pow" ? RoundTo::kNearestEven : RoundTo::kZero});
  }
  Write(dst,
        MapPlanes(FindScalarFunction(name), dst.element, dst.NumRows(), dst.NumCols(), inputs));
}

void SimCore::Partial(const Instruction& op) {
  const Grid dst = TileGrid(op["dst"]);
  const auto read = [&](const char* slot) {
    return Read(TileGrid(op[slot]).Slice(0, dst.NumRows(), 0, dst.NumCols()));
  };
  const auto has = [](const Plane& plane, int64_t i, int64_t j) {
    return i < plane.rows && j < plane.cols;
  };
  const Plane x = read("src0"), y = read("src1");
  const auto& function = FindScalarFunction(op.spec().function);
  const Plane result = Plane::Of(dst.NumRows(), dst.NumCols(), [&](int64_t i, int64_t j) {
    if (has(x, i, j) && has(y, i, j))
      return IfDefined([&](double a, double b) { return function(dst.element, a, b); }, x(i, j),
                       y(i, j));
    return has(x, i, j) ? x(i, j) : has(y, i, j) ? y(i, j) : internal::Undefined(kNeverWritten);
  });
  if (op["dstIdx"]) {
    const Plane first = read("src0Idx"), second = read("src1Idx");
    Write(TileGrid(op["dstIdx"], dst.NumRows(), dst.NumCols()),
          Plane::Of(dst.NumRows(), dst.NumCols(), [&](int64_t i, int64_t j) {
            const Plane& winner = has(x, i, j) && x(i, j) == result(i, j) ? first : second;
            return IfDefined([](double index, double) { return index; },
                             has(winner, i, j) ? winner(i, j) : internal::Undefined(kNeverWritten),
                             result(i, j));
          }));
  }
  Write(dst, result);
}

void SimCore::CompareOrSelect(const Instruction& op) {
  const bool compares = op.Is(Family::kCompare);
  const Grid values = TileGrid(op[compares ? "src0" : "dst"]);
  const int64_t rows = values.NumRows(), cols = values.NumCols();
  const Plane x = Input(op["src0"], rows, cols, values.element),
              y = Input(op["src1"], rows, cols, values.element);
  // A row of the mask holds its bits from the lowest of its first byte on.
  Grid mask = TileGrid(op[compares ? "dst" : "mask"], rows, 1);
  mask.element = Element::kU8;
  mask.cols = Grid::Dense(nullptr, 0, Element::kU8, 1, llvm::divideCeilSigned(cols, 8)).cols;
  if (compares) {
    const StringRef how = op.Text("cmpMode");
    return Write(mask, Plane::Of(rows, mask.NumCols(), [&](int64_t i, int64_t byte) {
                   double bits = 0;
                   for (int64_t j = 8 * byte; j < std::min(cols, 8 * byte + 8); ++j) {
                     bits = IfDefined(
                         [&](double so_far, double a, double b) {
                           return so_far + (Compare(how, a, b) ? 1 << j % 8 : 0);
                         },
                         bits, x(i, j), y(i, j));
                   }
                   return bits;
                 }));
  }
  const Plane bits = Read(mask);
  Write(values, Plane::Of(rows, cols, [&](int64_t i, int64_t j) {
          return IfDefined(
              [&](double byte) {
                return (static_cast<int>(byte) >> j % 8 & 1) != 0 ? x(i, j) : y(i, j);
              },
              bits(i, j / 8));
        }));
}

void SimCore::Reduce(const Instruction& op) {
  const bool by_row = op.Is(Family::kRowReduce) || op.Is(Family::kRowArgReduce);
  const Grid src = TileGrid(op["src"]);
  if (src.empty() || TileGrid(op["dst"]).empty()) return;
  const Plane input = Read(by_row ? src : src.Transposed());
  const auto& function = FindScalarFunction(op.spec().function);
  const bool finds = op.Is(Family::kRowArgReduce) || op.Is(Family::kColArgReduce);
  Write(
      by_row ? TileGrid(op["dst"], input.rows, 1) : TileGrid(op["dst"], 1, input.rows).Transposed(),
      finds ? ArgReduceRows(function, input) : ReduceRows(function, src.element, input));
}

void SimCore::Broadcast(const Instruction& op) {
  const Grid dst = TileGrid(op["dst"]);
  if (dst.empty()) return;
  const int64_t rows = dst.NumRows(), cols = dst.NumCols();
  const bool by_row = op.Is(Family::kRowBroadcast);
  const auto line = [&](Value tile) {
    if (!by_row || op["src"] || !TileOf(tile).type->IsRowMajor())
      return Read(TileGrid(tile, by_row ? rows : 1, by_row ? 1 : cols));
    // A row-major "column" is a block of 32 bytes in each row.
    const Plane block =
        Read(TileGrid(tile, rows, std::min<int64_t>(cols, 32 / Bytes(dst.element))));
    return Plane::Of(rows, cols, [&](int64_t i, int64_t j) { return block(i, j % block.cols); });
  };
  std::vector<Plane> inputs;
  if (op["src"]) {
    inputs = {line(op["src"])};
  } else if (by_row &&
             (!op.Tile("src0")->IsRowMajor() ||
              (TileOf(op["src0"]).valid_cols != cols && TileOf(op["src1"]).valid_cols == cols))) {
    inputs = {line(op["src0"]), Read(TileGrid(op["src1"], rows, cols))};
  } else {
    inputs = {Read(TileGrid(op["src0"], rows, cols)), line(op["src1"])};
  }
  Write(dst, MapPlanes(FindScalarFunction(op.spec().function), dst.element, rows, cols, inputs));
}

void SimCore::Histogram(const Instruction& op) {
  const Grid src = TileGrid(op["src"]);
  const int64_t byte = op.Integer("byte"), width = Bytes(src.element), filters = width - 1 - byte;
  const Plane values = Read(src),
              wanted = Read(TileGrid(op["idx"], width == 2 ? src.NumRows() * filters : filters, 1));
  Plane counts(src.NumRows(), 256);
  for (int64_t i = 0; i < src.NumRows(); ++i) {
    for (int64_t j = 0; j < src.NumCols(); ++j) {
      const auto bits = static_cast<uint32_t>(EncodeElement(values(i, j), Element::kU32));
      double counted = IfDefined([](double) { return 1.0; }, values(i, j));
      for (int64_t f = 0; f < filters; ++f) {
        counted = IfDefined(
            [&](double so_far, double match) {
              return (bits >> 8 * (width - 1 - f) & 0xFF) == match ? so_far : 0;
            },
            counted, wanted(width == 2 ? i : f, 0));
      }
      counts(i, bits >> 8 * byte & 0xFF) =
          IfDefined(std::plus(), counts(i, bits >> 8 * byte & 0xFF), counted);
    }
    for (int bin = 1; bin < 256; ++bin)
      counts(i, bin) = IfDefined(std::plus(), counts(i, bin), counts(i, bin - 1));
  }
  Write(TileGrid(op["dst"], src.NumRows(), 256), counts);
}

void SimCore::Convert(const Instruction& op) {
  const Grid dst = TileGrid(op["dst"]);
  const Element from = ElementOf(op.Tile("src"));
  const int64_t values = dst.NumCols() * (IsPair(dst.element) ? 2 : 1);
  Plane plane = Read(TileGrid(
      op["src"], dst.NumRows(),
      IsPair(from) ? llvm::divideCeilSigned(values, 2) : std::min(values, op.Tile("src")->cols)));
  const bool truncates = IsInteger(dst.element) && !IsInteger(from);
  const internal::Narrowing narrowing = NarrowingOf(op);
  const RoundTo round = narrowing.round;
  // From FP32 to itself, the instruction rounds to whole numbers.
  if (from == Element::kF32 && dst.element == from) {
    for (double& value : plane.values)
      value = IfDefined([&](double x) { return RoundToInteger(x, round); }, value);
  }
  if (truncates && ElementIn(dst.element, "s8 s16") && op.Text("satmode") == "OFF" &&
      !IsRoomy(op_)) {
    const auto is_outside = [&](double x) {
      const double whole = RoundToInteger(x, round);
      return internal::TagOf(x) == kDefined &&
             (std::isnan(x) || whole < Extreme(dst.element, false) ||
              whole > Extreme(dst.element, true));
    };
    if (!WrapsFloats(op, machine_.arch) && llvm::any_of(plane.values, is_outside)) {
      OutOfRange("unsupported",
                 fmt::format("src has a value outside the range of dst, which on {} pto-isa wraps "
                             "only {}; or use satmode ON",
                             pto::Name(machine_.arch),
                             machine_.arch == Arch::kA3
                                 ? "with a scratch tile"
                                 : "in tiles of one row, or whose types have all columns valid"));
    }
    // The step to 32 bits saturates.
    for (double& value : plane.values) {
      if (machine_.arch == Arch::kA3 && std::abs(value) >= 0x1p31)
        value = value > 0 ? INT32_MAX : INT32_MIN;
    }
  }
  // Elements are held as doubles.
  const auto is_inexact = [](double x) { return std::abs(x) >= 0x1p53; };
  if (IsInteger(from) && Bytes(from) == 8 && llvm::any_of(plane.values, is_inexact))
    Refuse(op_, "src has an element of 2^53 or more, which cannot be simulated exactly");
  Write(dst, plane, narrowing);
}

void SimCore::Quantize(const Instruction& op) {
  Grid dst = TileGrid(op["dst"]);
  if (dst.empty()) return;
  const auto column = [&](Value tile) {
    return tile ? Read(TileGrid(tile, dst.NumRows(), 1)) : Plane(1, 1);
  };
  const bool narrows = op.Is(Family::kQuantize);
  const Plane x = Read(TileGrid(op["src"], dst.NumRows(), dst.NumCols())),
              scale = column(op[narrows ? "fp" : "scale"]), offset = column(op["offset"]);
  if (narrows) dst.element = op["offset"] ? Element::kU8 : Element::kI8;
  Write(dst,
        Plane::Of(dst.NumRows(), dst.NumCols(),
                  [&](int64_t i, int64_t j) {
                    return IfDefined(
                        [&](double value, double factor, double zero) -> double {
                          return narrows
                                     ? static_cast<float>(value * factor) + static_cast<float>(zero)
                                     : static_cast<float>(value - zero) * factor;
                        },
                        x(i, j), scale(i, 0), offset(i, 0));
                  }),
        {.saturate = narrows});
}

void SimCore::QuantizeMx(const Instruction& op) {
  const bool down = op.Text("grpAxis") == "axis0";
  const auto along = [&](const Plane& plane) { return down ? plane.Transposed() : plane; };
  const Plane input = along(Read(TileGrid(op["src"])));
  Grid dst = TileGrid(op["dst"]);
  if (op.Text("quant_type") == "MXFP8") dst.element = Element::kE4M3;
  const bool is_ocp = op.Text("quantScaleAlg") == "ocp";
  internal::MxGroups groups = FindMxGroups(input, dst.element, is_ocp);
  // The library keeps the exponent 255 for NaN, and takes an infinity for a very large number.
  const int infinite = is_ocp ? 255 - std::ilogb(Extreme(dst.element, true)) : 254;
  for (size_t i = 0; i < groups.max.values.size(); ++i) {
    if (!std::isinf(groups.max.values[i])) continue;
    groups.exponent.values[i] = infinite;
    groups.factor.values[i] = std::ldexp(1.0, 127 - infinite);
  }
  Write(dst,
        along(Plane::Of(input.rows, input.cols,
                        [&](int64_t i, int64_t j) {
                          return IfDefined(std::multiplies(), input(i, j),
                                           groups.factor(i, j / 32));
                        })),
        {.saturate = true});
  const auto write = [&](Value tile, const Plane& values, bool is_exponent) {
    Grid grid = TileGrid(tile).Flat();
    if (is_exponent) grid.element = Element::kU8;
    Plane flat(1, std::ssize(values.values));
    flat.values = values.values;
    Write(grid.Slice(0, 1, 0, flat.cols), flat);
  };
  const Plane exponents = along(groups.exponent);
  write(op["exp"],
        !op.IsSet("interleave")
            ? exponents
            : Plane::Of(exponents.rows / 2, 2 * exponents.cols,
                        [&](int64_t i, int64_t j) { return exponents(2 * i + j % 2, j / 2); }),
        true);
  write(op["max"], along(groups.max), false);
  write(op["scaling"], along(groups.factor), false);
  if (!op["exp_zz"]) return;
  // Boxes of 16 rows and 2 columns.
  const int64_t pairs = llvm::divideCeilSigned(exponents.cols, 2);
  write(op["exp_zz"],
        Plane::Of(llvm::divideCeilSigned(exponents.rows, 16) * pairs, 32,
                  [&](int64_t box, int64_t k) {
                    const int64_t i = box / pairs * 16 + k / 2, j = box % pairs * 2 + k % 2;
                    return i < exponents.rows && j < exponents.cols ? exponents(i, j) : 0;
                  }),
        true);
}

void SimCore::Multiply(const Instruction& op) {
  const Grid lhs = TileGrid(op["lhs"]);
  const int64_t m = lhs.NumRows(), k = lhs.NumCols(), n = TileOf(op["rhs"]).valid_cols;
  if (m == 0 || n == 0) return;
  products_ = m * k * n;
  const Grid rhs = TileGrid(op["rhs"], k, n), dst = TileGrid(op["dst"], m, n);
  const Grid addend = op["acc"]    ? TileGrid(op["acc"], m, n)
                      : op["bias"] ? TileGrid(op["bias"], 1, n)
                                   : dst.Slice(0, 0, 0, 0);
  for (const Grid* input : {&lhs, &rhs, &addend}) Mark(*input, Touching::kRead);
  if (dst.element == Element::kF32 && !op["lhsScale"] && !op["bias"] && lhs.IsDefined() &&
      rhs.IsDefined() && addend.IsDefined()) {
    auto& [left, right, product] = machine_.floats;
    DecodeFloats(lhs, left);
    DecodeFloats(rhs.Transposed(), right);
    product.resize(m * n);
    internal::MultiplyTransposed(left, right, product, m, k, n);
    Mark(dst, Touching::kWrite);
    if (addend.empty()) return EncodeFloats(product, dst);
    if (addend.rows != dst.rows || addend.cols != dst.cols) CopyElements(addend, dst, kDefined);
    return AddFloats(product, dst);
  }
  // Both with K along their rows, which is also how FP4 values are paired.
  std::array<Plane, 2> factors = {Read(lhs), Read(rhs.Transposed())};
  for (size_t side = 0; side < 2 && op["lhsScale"]; ++side) {
    Plane& factor = factors[side];
    const int64_t group =
        op.Tile("rhs")->rows * (IsPair(lhs.element) ? 2 : 1) / op.Tile("lhsScale")->cols;
    const int64_t groups = llvm::divideCeilSigned(factor.cols, group);
    Grid grid = side == 0 ? TileGrid(op["lhsScale"], m, groups)
                          : TileGrid(op["rhsScale"], groups, n).Transposed();
    if (Bytes(grid.element) == 1) grid.element = Element::kE8M0;
    const Plane scales = Read(grid);
    factor = Plane::Of(factor.rows, factor.cols, [&](int64_t i, int64_t j) {
      return IfDefined(std::multiplies(), factor(i, j), scales(i, j / group));
    });
  }
  const Plane start = addend.empty() ? Plane(1, 1) : Read(addend);
  Plane sums = Plane::Of(m, n, start);
  MultiplyAdd(factors[0], factors[1].Transposed(), IsInteger(dst.element), sums);
  Write(dst, sums);
}

}  // namespace tileweave::pto
