#include "compiler/ir/constants.h"
#include "compiler/to_vpto/vmi.h"

namespace tileweave::pto {

Value VmiLowering::Base() {
  Value base = op_["base"];
  const Type type = PointerType::get(getContext(), ElementType(base.getType()), Space::kVec);
  if (isa<TileType>(base.getType())) base = create<TileAddressOp>(location, type, base);
  Need(base.getType() == type, "for a pointer or a tile in ub");
  return op_["offset"] ? Moved(base, op_["offset"]) : base;
}

Parts VmiLowering::GroupIndices(int64_t width, int64_t lanes) {
  width = std::max<int64_t>(width, 2);
  const int64_t run = lanes / op_.Groups(), count = kRegisterBytes / width;
  const std::optional<int64_t> stride = ConstantOf(op_["stride"]);
  Need(
      stride.value_or(0) >= 0 && (width == 4 || (stride && *stride < (65536 - run) / op_.Groups())),
      "if its groups rise, and with narrow elements lie within 65,536 of them by a constant "
      "stride");
  Parts indices;
  for (int64_t k = 0; k * count < lanes; ++k) {
    const Value groups = With("vadds", RunOf(width, k, run), k / run * count);
    const Value starts =
        One("vmuls", {groups, ScalarFor(op_["stride"], groups.getType()), All(width)});
    indices.push_back(op_.Text("dist_mode") == "brc"
                          ? starts
                          : One("vadd", {starts, PlaceInRun(width, k, run), All(width)}));
  }
  return indices;
}

// Bytes come in lanes of 16 bits.
Parts VmiLowering::Gather(Value base, Parts indices, RegisterType type) {
  const Type held = getIntegerType(8 * Bytes(ElementOf(base.getType())), false);
  const int64_t width = std::max<int64_t>(Bytes(ElementOf(held)), 2), lanes = type.getLanes();
  Need(WidthOf(indices[0]) <= width, "with indices of 16 bits for elements of 8 or 16");
  base = create<CastPtrOp>(location, PointerType::get(getContext(), held, Space::kVec), base);
  Parts parts;
  for (const auto [index, mask] :
       llvm::zip(Resized(indices, width, lanes), MaskAt(op_["mask"], width, lanes)))
    parts.push_back(One("vgather2", {base, index, mask}, Integers(width)));
  return Resized(parts, type.getWidth(), lanes);
}

void VmiLowering::Scatter(Value base, Parts indices, Parts values, int64_t lanes) {
  const RegisterType held = VectorOf(ElementType(base.getType()));
  const int64_t width = std::max<int64_t>(held.getWidth(), 2);
  Need(WidthOf(indices[0]) <= width, "with indices of 16 bits for elements of 8 or 16");
  for (Value& part : values) part = As(part, Integers(WidthOf(part)));
  for (const auto [x, index, mask] :
       llvm::zip(Resized(values, width, lanes), Resized(indices, width, lanes),
                 MaskAt(op_["mask"], width, lanes)))
    Op("vscatter", {As(x, held), base, index, mask});
}

void VmiLowering::LoadVector() {
  const Value base = Base();
  const StringRef mode = op_.Text("dist_mode");
  const RegisterType held = VectorOf(ElementType(base.getType()));
  const int64_t lanes = Result().getLanes(), count = held.getLanes();
  if (op_["stride"]) return Give(Gather(base, GroupIndices(held.getWidth(), lanes), Result()));
  if (mode == "brc")
    return Give(
        Parts(CountParts(Result()), One("vlds", {base, Int(0)}, held,
                                        {{"dist", fmt::format("BRC_B{}", 8 * held.getWidth())}})));
  const auto from = [&](int64_t first) {
    Parts parts;
    for (int64_t k = 0; k * count < lanes; ++k) {
      const Value part = op_["block_stride"]
                             ? One("vsldb",
                                   {Blocks(base, k), op_["block_stride"], Int(0, getI16Type()),
                                    MaskAt(op_["mask"], held.getWidth(), lanes)[k]},
                                   held)
                             : Load(Moved(base, Int(first + k * count)), held);
      parts.push_back(mode == "unpack" ? As(part, Integers(held.getWidth())) : part);
    }
    return parts;
  };
  if (mode != "dintlv") return Give(Resized(from(0), Result().getWidth(), lanes));
  for (const auto [index, parts] : llvm::enumerate(Woven(from(0), from(lanes), lanes, false)))
    Give(parts, index);
}

Value VmiLowering::Blocks(Value base, int64_t part) {
  const auto number = [&](Value stride) {
    return stride ? Do<arith::AndIOp>(Cast(stride, getIndexType()), Int(0xFFFF)) : Int(0);
  };
  return Moved(
      base, Plus(Int(0), Plus(number(op_["repeat_stride"]), number(op_["block_stride"]), 8 * part),
                 kBlockBytes / Bytes(ElementOf(base.getType()))));
}

void VmiLowering::StoreVector() {
  const Value base = Base();
  const RegisterType held = VectorOf(ElementType(base.getType()));
  const int64_t lanes = op_.Vector().getLanes(), width = held.getWidth();
  if (op_["stride"]) return Scatter(base, GroupIndices(width, lanes), Of("x"), lanes);
  std::array<Parts, 2> values = {Of("x")}, masks = {MaskAt(op_["mask"], width, lanes)};
  if (op_["y"]) {
    values = Woven(values[0], Of("y"), lanes, true);
    // A lane's bit is for both of its elements.
    const auto marks = llvm::map_to_vector<4>(masks[0], [&](Value mask) {
      return One("vdup", {Int(1, getIntegerType(8 * width)), mask}, Integers(width));
    });
    const Parts whole = masks[1] = MaskAt({}, width, lanes);
    for (const auto [half, woven] :
         llvm::enumerate(op_["mask"] ? Woven(marks, marks, lanes, true) : std::array<Parts, 2>{})) {
      for (const auto [k, mark] : llvm::enumerate(woven))
        masks[half][k] = One("vcmps", {mark, Int(0, getIntegerType(8 * width)), whole[k]},
                             whole[k].getType(), {{"cmp", "ne"}});
    }
  }
  for (const int half : {0, 1}) {
    for (const auto [k, part] : llvm::enumerate(values[half])) {
      if (op_["block_stride"]) {
        Op("vsstb", {As(part, held), Blocks(base, k), op_["block_stride"], Int(0, getI16Type()),
                     masks[0][k]});
      } else {
        Store(As(part, held), Moved(base, Int(half * lanes + k * held.getLanes())), masks[half][k]);
      }
    }
  }
}

}  // namespace tileweave::pto
