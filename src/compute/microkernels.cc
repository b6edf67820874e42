#include "compute/microkernels.h"

#include <algorithm>
#include <vector>

#include "compute/isa.h"

namespace tileweave::internal {
namespace {

using MicrokernelTable = std::array<std::vector<Microkernel>, kNumFormats>;

MicrokernelTable MakeMicrokernelTable(const Isa& isa) {
  MicrokernelTable table;
  const auto add = [&](const Microkernel& row) { table[Index(row.weight)].push_back(row); };
  std::ranges::for_each(isa.integer, add);
  std::ranges::for_each(isa.exact, add);
  const GemmKernels& gemm = *isa.gemm;
  if (gemm.dot[0] != nullptr) {
    add({.weight = Format::kBf16,
         .activations = Format::kBf16,
         .kernel = PanelKernel{&gemm.dot, DType::kBf16}});
  }
  // Every call widens these in registers. Beyond three calls, widening each panel once is cheaper.
  for (const DType narrow : {DType::kBf16, DType::kFp16}) {
    add({.weight = FormatOf(narrow),
         .most_rows = 3 * kWideningMicroRows,
         .micro_rows = kWideningMicroRows,
         .kernel = PanelKernel{&gemm.multiply[Index(narrow)]}});
  }
  for (size_t i = 0; i < kNumFormats; ++i) {
    const auto format = static_cast<Format>(i);
    add({.weight = format,
         .kernel = PanelKernel{&gemm.multiply[Index(DType::kFp32)], DType::kFp32,
                               format != Format::kFp32}});
  }
  return table;
}

}  // namespace

std::span<const Microkernel> MicrokernelsFor(Format weight) {
  static const MicrokernelTable table = MakeMicrokernelTable(ActiveIsa());
  return table[Index(weight)];
}

Format WorthwhileFormat(Format wanted, Format weight, int64_t depth) {
  const auto takes = [&](const Microkernel& row) {
    return row.activations && Matches(row, wanted, 1, depth);
  };
  return std::ranges::any_of(MicrokernelsFor(weight), takes) ? wanted : Format::kFp32;
}

}  // namespace tileweave::internal
