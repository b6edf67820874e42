// The copies of the DMA engines.
#include "compiler/sim/core.h"
#include "compiler/sim/vpto/unit.h"

namespace tileweave::pto {
namespace {

// A count, and the steps of the source and the destination.
using Level = std::array<int64_t, 3>;

constexpr std::array kAtomicElements = {Element::kF32, Element::kF16, Element::kBf16,
                                        Element::kI32, Element::kI16, Element::kI8};

// The fields of an instruction have at most 40 bits, so no product of these overflows.
int64_t Step(int64_t bytes) { return llvm::SignExtend64(bytes, 41); }

int64_t StartOf(ArrayRef<Level> levels, int64_t burst, int side) {
  int64_t start = 0;
  for (const Level& level : levels) {
    start += burst % level[0] * Step(level[side]);
    burst /= level[0];
  }
  return start;
}

}  // namespace

// The pad follows each row up to the end of a block.
void RegisterUnit::Pad(const Grid& rows, int64_t left, int64_t right, const Register& value) {
  Pieces pieces = {1};
  const int64_t length = rows.NumCols(), end = llvm::alignTo(left + length + right, kBlockBytes);
  for (const int64_t row : rows.rows) {
    for (int64_t k = 0; k < end; ++k) {
      if (k < left || k >= left + length) pieces.Add(k % value.width(), row - left + k);
    }
  }
  Write(rows.memory, pieces, value);
}

void RegisterUnit::Copy() {
  const RegisterOp& op = *op_;
  const Place from = PlaceOf(op["src"]);
  Place to = PlaceOf(op["dst"], Integer("sid"));
  const Space space = SpaceOf(op["dst"].getType());
  Element source = Element::kU8, target = source;
  if (space == Space::kBias)
    std::tie(source, target) =
        std::pair(ElementOf(op["src"].getType()), ElementOf(op["dst"].getType()));
  const int64_t unit = op.function() != "gaps"    ? 1
                       : space == Space::kScaling ? 2 * kBlockBytes
                                                  : kBlockBytes;
  const int64_t length = Step(Integer("length")) * unit / Bytes(source);

  SmallVector<Level> levels;
  if (op["count"]) levels.push_back({Integer("count"), Integer("src_step"), Integer("dst_step")});
  for (const Clause& clause : op.clauses()) {
    if (clause.name == "nburst" || clause.name.starts_with("loop"))
      llvm::copy(Integers(&clause), levels.emplace_back().begin());
  }
  if (op.function() == "gaps") {
    levels[0][1] = Step(levels[0][1]) * unit + length * Bytes(source);
    levels[0][2] = Step(levels[0][2]) * unit + length * Bytes(target);
  } else if (const auto sizes = settings_.find(fmt::format("set_loop_size_{}", op.function()));
             sizes != settings_.end()) {
    for (const int loop : {0, 1}) {
      const auto steps =
          settings_.lookup(fmt::format("set_loop{}_stride_{}", loop + 1, op.function()));
      levels.push_back({sizes->second[loop], steps[0], steps[1]});
    }
  }
  int64_t bursts = 1;
  for (const Level& level : levels)
    bursts =
        std::clamp<int64_t>(bursts * std::clamp<int64_t>(level[0], -1, INT32_MAX), -1, INT32_MAX);
  for (const Place& place : {from, to}) {
    if (!place.memory->global) ExpectAligned(place.byte, kBlockBytes);
  }

  const Clause* pad = op.FindClause("pad");
  const std::optional<Register> value = pad ? Word(pad->operands[0])
                                        : Integer("pads") != 0 || op.op()->hasAttr("has_pad")
                                            ? padding_
                                            : std::nullopt;
  const auto margin = [&](StringRef name, size_t index) {
    return value ? value->width() *
                       ((pad && pad->operands.size() == 3 ? core_.Integer(pad->operands[index])
                                                          : Integer(name)) &
                        0xFF)
                 : 0;
  };
  to.byte += margin("left", 1);
  const auto side = [&](Place place, Element element, int index) {
    return GridOf(
        place, element, bursts, length, [&](int64_t i) { return StartOf(levels, i, index); },
        [&](int64_t j) { return j * Bytes(element); });
  };
  Grid read = side(from, source, 1);
  const Grid written = side(to, target, 2);
  read.handle = op["src"];
  if (space == Space::kGlobal && !atomic_.empty() && atomic_ != "none") {
    const auto* element =
        llvm::find_if(kAtomicElements, [&](Element each) { return ElementIn(each, atomic_type_); });
    Expect(element != kAtomicElements.end(), op.op(),
           "it is atomic, but no op has set a type for that");
    const auto typed = [&](Grid grid) {
      grid.element = *element;
      std::erase_if(grid.cols, [&](int64_t byte) { return byte % Bytes(*element) != 0; });
      return grid;
    };
    return core_.Accumulate(core_.Read(typed(read)), typed(written), atomic_);
  }
  if (source != target) return core_.Write(written, core_.Read(read));
  if (value) Pad(written, margin("left", 1), margin("right", 2), *value);
  core_.Copy(read, written);
}

void RegisterUnit::Fill() {
  Place to = PlaceOf((*op_)["dst"]);
  ExpectAligned(to.byte += Step(Integer("byte_offset")), kBlockBytes);
  const Element word =
      UnsignedOf(IntegerOf(op_->op()->getAttrOfType<mlir::IntegerAttr>("fill_word_bits")) / 8);
  const int64_t bytes = Step(Integer("block_num_32b")) * kBlockBytes,
                gap = (Integer("dst_gap_32b") & 0x7FFF) * kBlockBytes;
  core_.Write(
      GridOf(
          to, word, Integer("repeat_times"), bytes / Bytes(word),
          [&](int64_t i) { return i * (bytes + gap); }, [&](int64_t j) { return j * Bytes(word); }),
      Plane(1, 1, Integer("value") & llvm::maxUIntN(8 * Bytes(word))));
}

void RegisterUnit::ToFractals() {
  const RegisterOp& op = *op_;
  const auto shape = Integers(op.FindClause("shape")),
             steps = Integers(op.FindClause("src_layout")),
             groups = Integers(op.FindClause("dst_group"));
  Expect(Integers(op.FindClause("ctrl"))[1] == 0, op.op(), "the small C0 mode is not simulated");
  const Element element = UnsignedOf(Bytes(ElementOf(op["src"].getType())));
  const int64_t width = Bytes(element), c0 = kBlockBytes / width;
  const bool is_swapped = op.FindClause("dn2nz") != nullptr;
  for (int64_t g = 0; g < (groups[0] & 0xFFFF); ++g) {
    Place from = PlaceOf(op["src"]), to = PlaceOf(op["dst"]);
    from.byte += steps.size() == 2 ? g * Step(steps[1]) : 0;
    ExpectAligned(to.byte += g * (groups[3] & 0xFFFF) * kBlockBytes, kBlockBytes);
    Grid read = GridOf(
        from, element, shape[0], shape[1],
        [&](int64_t n) { return n * (is_swapped ? width : Step(steps[0])); },
        [&](int64_t d) { return d * (is_swapped ? Step(steps[0]) : width); });
    read.handle = op["src"];
    const Grid written = GridOf(
        to, element, read.NumRows(), llvm::alignTo(read.NumCols(), c0),
        [&](int64_t n) { return n * (groups[1] & 0xFFFF) * kBlockBytes; },
        [&](int64_t d) { return d / c0 * (groups[2] & 0xFFFF) * kBlockBytes + d % c0 * width; });
    core_.Copy(read, written);
    core_.Write(written.Slice(0, read.NumRows(), read.NumCols(), c0), Plane(1, 1));
  }
}

}  // namespace tileweave::pto
