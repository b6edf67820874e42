// Lowers one op of VMI. A vector's lanes fill its registers in order, and the rest of the last is
// undefined. So do those of a mask, of which the rest is inactive.
#pragma once

#include "compiler/to_vpto/writer.h"

namespace tileweave::pto {

using Parts = SmallVector<Value, 4>;

// Of each register that holds a logical type, and how many those are.
RegisterType PartType(RegisterType logical);
int64_t CountParts(RegisterType logical);

class VmiLowering : Writer {
 public:
  VmiLowering(const RegisterOp& op, DenseMap<Value, Parts>& parts)
      : Writer(op.op()), op_(op), parts_(parts) {}
  void Run();

 private:
  // vmi_lanes.cc
  void Need(bool holds, StringRef what) const;
  RegisterType Logical(Value value) const { return cast<RegisterType>(value.getType()); }
  RegisterType Result() const { return Logical(op_.op()->getResult(0)); }
  const Parts& Of(StringRef name) const { return parts_.find(op_[name])->second; }
  void Give(Parts parts, size_t result = 0);
  // Without a mask, all of the lanes.
  Parts MaskAt(Value mask, int64_t width, int64_t lanes);
  Parts Regrained(Parts masks, int64_t width, int64_t lanes);
  Parts MakeMask(const RegisterOp& maker, int64_t width);
  // For each lane of a register, which of its runs it lies in, and where in that.
  Value RunOf(int64_t width, int64_t part, int64_t run);
  Value PlaceInRun(int64_t width, int64_t part, int64_t run);
  Parts Resized(Parts integers, int64_t width, int64_t lanes);
  void Lanewise();
  void Convert();
  void Reduce();
  void Broadcast();
  void Count();
  void Constant();
  void Histogram();
  std::array<Parts, 2> Woven(const Parts& x, const Parts& y, int64_t lanes, bool zips);
  void Interleave();

  // vmi_memory.cc
  Value Base();
  // Where a register of a block-strided vector starts.
  Value Blocks(Value base, int64_t part);
  // The indices of strided groups, which suit a vector of that width.
  Parts GroupIndices(int64_t width, int64_t lanes);
  Parts Gather(Value base, Parts indices, RegisterType type);
  void Scatter(Value base, Parts indices, Parts values, int64_t lanes);
  void LoadVector();
  void StoreVector();

  const RegisterOp& op_;
  DenseMap<Value, Parts>& parts_;
};

}  // namespace tileweave::pto
