#include "compiler/ir/import/subsets.h"

namespace tileweave::pto {

int64_t SubsetValid(int64_t extent, int64_t valid, int64_t offset, int64_t size) {
  if (valid == extent) return size;
  return valid == kDynamic || offset < 0 ? kDynamic : std::clamp<int64_t>(valid - offset, 0, size);
}

void SizeSubsets(ModuleOp top) {
  for (SubviewOp op : All<SubviewOp>(top)) {
    if (!op->removeAttr(kSubsetAttr) || op.getType()->HasStaticValid() || op.getValidRow() ||
        op.getOffsets().size() != 2)
      continue;
    OpBuilder builder(op);
    const Location at = op.getLoc();
    const auto number = [&](int64_t value) -> Value {
      return builder.create<arith::ConstantIndexOp>(at, value);
    };
    const TileType whole = op.getSource().getType(), part = op.getType();
    const auto valid = [&](bool is_rows) -> Value {
      if (const int64_t fixed = is_rows ? part->valid_rows : part->valid_cols; fixed != kDynamic)
        return number(fixed);
      const int64_t known = is_rows ? whole->valid_rows : whole->valid_cols;
      const Value all =
          known != kDynamic ? number(known)
          : is_rows ? Value(builder.create<ValidRowsOp>(at, builder.getIndexType(), op.getSource()))
                    : builder.create<ValidColsOp>(at, builder.getIndexType(), op.getSource());
      const Value rest =
          builder.createOrFold<arith::SubIOp>(at, all, op.getOffsets()[is_rows ? 0 : 1]);
      const Value some = builder.createOrFold<arith::MaxSIOp>(at, rest, number(0));
      return builder.createOrFold<arith::MinSIOp>(at, some,
                                                  number(is_rows ? part->rows : part->cols));
    };
    op.getValidRowMutable().assign(valid(true));
    op.getValidColMutable().assign(valid(false));
  }
}

}  // namespace tileweave::pto
