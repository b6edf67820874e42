// Assigns addresses. Reuse makes unrelated ops wait for each other, so the strategies are tried in
// the order of how little they reuse.
#include <map>
#include <numeric>

#include "compiler/ir/program.h"
#include "compiler/ir/room.h"
#include "compiler/ir/scratch.h"
#include "compiler/passes/escaping_tiles.h"
#include "compiler/passes/liveness.h"
#include "compiler/passes/passes.h"

namespace tileweave::pto {
namespace {

constexpr size_t kMaxListedBuffers = 32;
// Placing the largest buffer first takes quadratic time.
constexpr size_t kMaxBuffersBySize = 4000;

// The addresses that a function's buffers of one space may have.
struct Arena {
  int64_t begin, end, alignment;
};

using Plan = std::optional<std::vector<int64_t>>;

// The lowest address from `start` on with `bytes` free, among taken ranges (begin to end).
std::optional<int64_t> FindGap(const std::multimap<int64_t, int64_t>& taken, int64_t start,
                               int64_t bytes, const Arena& arena) {
  int64_t at = llvm::alignTo(start, arena.alignment);
  for (const auto& [begin, end] : taken) {
    if (begin >= at + bytes) break;
    if (end > at) at = llvm::alignTo(end, arena.alignment);
  }
  if (at + bytes > arena.end) return std::nullopt;
  return at;
}

// In the order of the program. With `rotate`, the search goes on from the last buffer placed, so
// the memory that is reused is what has lain idle longest.
Plan PlaceInOrder(ArrayRef<Buffer> buffers, const Arena& arena, bool rotate) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(buffers[i].first, i); });
  std::vector<int64_t> addresses(buffers.size());
  std::multimap<int64_t, int64_t> taken;
  std::multimap<int, int64_t> deaths;
  int64_t cursor = arena.begin;
  for (const size_t i : order) {
    for (; !deaths.empty() && deaths.begin()->first < buffers[i].first;
         deaths.erase(deaths.begin()))
      taken.erase(deaths.begin()->second);
    std::optional<int64_t> at = FindGap(taken, cursor, buffers[i].bytes, arena);
    if (!at) at = FindGap(taken, arena.begin, buffers[i].bytes, arena);
    if (!at) return std::nullopt;
    addresses[i] = *at;
    taken.emplace(*at, *at + buffers[i].bytes);
    deaths.emplace(buffers[i].last, *at);
    if (rotate) cursor = *at + buffers[i].bytes;
  }
  return addresses;
}

Plan PlaceLargestFirst(ArrayRef<Buffer> buffers, const Arena& arena) {
  if (buffers.size() > kMaxBuffersBySize) return std::nullopt;
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) {
    return std::tuple(-buffers[i].bytes, buffers[i].first - buffers[i].last, i);
  });
  std::vector<int64_t> addresses(buffers.size());
  for (const auto [placed, i] : llvm::enumerate(order)) {
    std::multimap<int64_t, int64_t> taken;
    for (const size_t j : ArrayRef(order).take_front(placed)) {
      if (buffers[j].first <= buffers[i].last && buffers[i].first <= buffers[j].last)
        taken.emplace(addresses[j], addresses[j] + buffers[j].bytes);
    }
    const std::optional<int64_t> at = FindGap(taken, arena.begin, buffers[i].bytes, arena);
    if (!at) return std::nullopt;
    addresses[i] = *at;
  }
  return addresses;
}

Plan PlaceTightly(ArrayRef<Buffer> buffers, const Arena& arena) {
  const Plan plan = PlaceInOrder(buffers, arena, false);
  return plan ? plan : PlaceLargestFirst(buffers, arena);
}

// Gives each heir the buffer that it inherits, and idle buffers none. `owners` says where each
// went.
std::vector<Buffer> MergeHeirs(ArrayRef<Buffer> buffers, int64_t room,
                               std::vector<size_t>& owners) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(buffers[i].first, i); });
  std::vector<Buffer> merged;
  owners.assign(buffers.size(), SIZE_MAX);
  for (const size_t i : order) {
    if (buffers[i].idle && buffers[i].bytes <= room) continue;
    if (buffers[i].heir_of < 0) {
      owners[i] = merged.size();
      merged.push_back(buffers[i]);
    } else {
      owners[i] = owners[buffers[i].heir_of];
      merged[owners[i]].last = buffers[i].last;
    }
  }
  return merged;
}

[[noreturn]] void RefuseOverflow(const Liveness& liveness, std::vector<Buffer> buffers,
                                 const Arena& arena, Arch arch) {
  std::vector<int64_t> live(liveness.ops.size() + 1);
  for (const Buffer& buffer : buffers) {
    live[buffer.first] += buffer.bytes;
    live[buffer.last + 1] -= buffer.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const int peak = std::ranges::max_element(live) - live.begin();
  std::erase_if(buffers,
                [&](const Buffer& buffer) { return buffer.first > peak || buffer.last < peak; });
  std::ranges::sort(buffers, {}, [](const Buffer& buffer) {
    return std::pair(-buffer.bytes, LineOf(buffer.op));
  });
  Refusal refusal = {
      liveness.ops[peak]->getLoc(),
      fmt::format(
          "{} overflows: {} bytes are live here, and {} has {} to plan in{}{}",
          buffers[0].space == Space::kUnspecified ? "scaling" : Name(buffers[0].space), live[peak],
          Name(arch), arena.end,
          arena.begin > 0 ? fmt::format(", of which called functions take {}", arena.begin) : "",
          live[peak] <= arena.end - arena.begin
              ? ", but no arrangement was found that leaves gaps large enough"
              : "")};
  for (const Buffer& buffer : ArrayRef(buffers).take_front(kMaxListedBuffers)) {
    refusal.notes.emplace_back(
        buffer.op->getLoc(),
        fmt::format("{} is live, with {} bytes", Mention(buffer.op->getResult(0)), buffer.bytes));
  }
  if (buffers.size() > kMaxListedBuffers)
    refusal.notes.emplace_back(refusal.location, fmt::format("so are {} smaller ones",
                                                             buffers.size() - kMaxListedBuffers));
  throw std::move(refusal);
}

std::vector<int64_t> PlaceOrRefuse(const Liveness& liveness, ArrayRef<Buffer> buffers,
                                   const Arena& arena, bool spread, Arch arch) {
  Plan plan = spread ? PlaceInOrder(buffers, arena, true) : std::nullopt;
  if (!plan) plan = PlaceTightly(buffers, arena);
  if (plan) return *plan;
  std::vector<size_t> owners;
  const std::vector<Buffer> merged = MergeHeirs(buffers, arena.end, owners);
  plan = PlaceTightly(merged, arena);
  if (!plan) RefuseOverflow(liveness, merged, arena, arch);
  std::vector<int64_t> addresses(owners.size());
  for (size_t i = 0; i < owners.size(); ++i)
    addresses[i] = owners[i] == SIZE_MAX ? 0 : (*plan)[owners[i]];
  return addresses;
}

void Assign(Operation* op, int64_t address) {
  OpBuilder builder(op);
  if (auto reserve = dyn_cast<ReserveBufferOp>(op)) {
    reserve.setAutoAlloc(false);
    reserve.setBaseAttr(builder.getI64IntegerAttr(address));
    return;
  }
  const Value constant = builder.create<arith::ConstantIntOp>(builder.getUnknownLoc(), address, 64);
  (isa<AllocTileOp>(op) ? cast<AllocTileOp>(op).getAddrMutable()
                        : cast<AllocMultiTileOp>(op).getAddrMutable())
      .assign(constant);
}

using Heights = std::array<int64_t, kNumSpaces>;

// Places a function's buffers above `heights`, and raises those.
void PlanFunction(func::FuncOp function, bool spread, Heights& heights) {
  const Arch arch = TargetOf(function);
  const Liveness liveness(function, arch);
  for (int i = 0; i < kNumSpaces; ++i) {
    const auto space = static_cast<Space>(i);
    std::vector<Buffer> buffers;
    DenseMap<int, int> numbers;
    for (const auto [number, buffer] : llvm::enumerate(liveness.buffers)) {
      if (buffer.space != space) continue;
      numbers[number] = buffers.size();
      buffers.push_back(buffer);
    }
    for (Buffer& buffer : buffers)
      buffer.heir_of = buffer.heir_of < 0 ? -1 : numbers[buffer.heir_of];
    const Arena arena = {
        heights[i],
        RoomAround(function,
                   PlannableBytes(space == Space::kUnspecified ? Space::kLeft : space, arch)),
        Alignment(space)};
    const std::vector<int64_t> addresses = PlaceOrRefuse(liveness, buffers, arena, spread, arch);
    for (const auto [buffer, address] : llvm::zip(buffers, addresses)) {
      Assign(buffer.op, address);
      heights[i] = std::max(heights[i], address + buffer.bytes);
    }
  }
}

void ApplyLevel(Operation* op, Addresses addresses) {
  const bool given = addresses == Addresses::kGiven;
  if (isa<AllocTileOp, AllocMultiTileOp>(op)) {
    const bool has_address = op->getNumOperands() > 0 && op->getOperand(0).getType().isInteger(64);
    Expect(has_address || !given, op, "with --pto-level=level3 it needs an addr");
    Expect(!has_address || given, op,
           "addr is only for --pto-level=level3; at other levels the compiler assigns addresses");
  } else if (auto reserve = dyn_cast<ReserveBufferOp>(op)) {
    Expect(reserve.getAutoAlloc() != given, op,
           "auto must be false, with a base, if and only if --pto-level=level3");
  } else if (isa<AssignOp>(op)) {
    Expect(given, op, "it is only for --pto-level=level3");
  } else if (const Instruction instruction(op); instruction &&
                                                instruction.spec().scratch != ScratchRule::kNone &&
                                                !instruction["tmp"]) {
    const Scratch scratch = ScratchOf(instruction, TargetOf(op));
    if (!scratch.needed) return;
    Expect(!given, op,
           "with --pto-level=level3 it needs a scratch tile as its last input, such as {}",
           scratch.type);
    OpBuilder builder(op);
    const Location at = mlir::NameLoc::get(builder.getStringAttr("scratch"), op->getLoc());
    instruction.SetOptional(
        "tmp", builder.create<AllocTileOp>(at, scratch.type, nullptr, nullptr, nullptr));
  }
}

}  // namespace

void PlanMemory(ModuleOp top, Addresses addresses) {
  if (top->hasAttr(kPlannedAttr)) addresses = Addresses::kGiven;
  for (Operation* op : Descendants(top)) ApplyLevel(op, addresses);
  top->setAttr(kPlannedAttr, mlir::UnitAttr::get(top.getContext()));
  if (addresses == Addresses::kGiven) return;

  // A function's buffers lie above those of all that it calls, which must then leave it room.
  const Functions functions(top);
  RefuseEscapingTiles(functions);
  const std::vector<func::FuncOp> order = functions.CalleesFirst();
  DenseSet<Operation*> beneath;
  for (const func::FuncOp function : llvm::reverse(order)) {
    if (!beneath.contains(function) && All<AllocTileOp>(function).empty() &&
        All<AllocMultiTileOp>(function).empty())
      continue;
    for (const func::CallOp call : All<func::CallOp>(function))
      beneath.insert(functions.Callee(call));
  }
  DenseMap<Operation*, Heights> heights;
  for (const func::FuncOp function : order) {
    Heights own = {};
    for (const func::CallOp call : All<func::CallOp>(function)) {
      std::ranges::transform(own, heights.lookup(functions.Callee(call)), own.begin(),
                             std::ranges::max);
    }
    PlanFunction(function, !beneath.contains(function), own);
    heights[function] = own;
  }
}

}  // namespace tileweave::pto
