#include "compiler/sim/variation.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/instruction.h"
#include "compiler/vpto/record.h"
#include "llvm/Support/xxhash.h"

namespace tileweave::pto {
namespace {

// Those that flags, counts and lengths are compared with, or just above.
constexpr std::array kIntegers = {0, 1, 129, 0, 2, 1030, 8, -1, 0, 17, 1, 300, 64, 4, 4100, 3};
constexpr int64_t kEnoughTrips = 3;

}  // namespace

// In turn, one number fills all memory, each argument's, and only itself.
int64_t VariedInteger(int variation, StringRef memory, int64_t offset) {
  const int kind = memory.empty() ? 2 : variation % 3;
  const std::string key = fmt::format("{} {} {}", variation, memory, kind == 2 ? offset : 0);
  return kIntegers[(kind == 0 ? variation / 3 : llvm::xxh3_64bits(key)) % kIntegers.size()];
}

bool Coverage::IsComplete(ArrayRef<Operation*> ops) const {
  return llvm::all_of(ops, [&](Operation* op) {
    if (!Instruction(op) && !RegisterOp(op)) return true;
    int64_t wanted = 1;
    for (Operation* loop = op; (loop = loop->getParentOfType<scf::ForOp>()) != nullptr;)
      wanted *= std::min(TripCount(loop).value_or(kEnoughTrips), wanted < 9 ? kEnoughTrips : 1);
    return most_runs_.lookup(op) >= wanted;
  });
}

}  // namespace tileweave::pto
