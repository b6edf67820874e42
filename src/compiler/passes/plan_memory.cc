// Assigns addresses. Reuse makes unrelated ops wait for each other, so the strategies are tried in
// the order of how little they reuse.
#include <map>
#include <numeric>

#include "compiler/ir/program.h"
#include "compiler/ir/room.h"
#include "compiler/passes/escaping_tiles.h"
#include "compiler/passes/library_needs.h"
#include "compiler/passes/liveness.h"
#include "compiler/passes/passes.h"

namespace tileweave::pto {
namespace {

constexpr size_t kMaxListedBuffers = 32;
// Placing the largest buffer first takes quadratic time.
constexpr size_t kMaxBuffersBySize = 4000;
// pto-isa drops the lower bits of the address of an accumulator's scales.
constexpr int64_t kScalesAlignment = 128;

// The addresses that a function's buffers of one space may have.
struct Arena {
  int64_t begin, end, alignment;
  // Why `end` is less than the space has; may be null.
  const LibraryMemory::Limit* limit = nullptr;
};

using Plan = std::optional<std::vector<int64_t>>;

// The lowest address from `start` on with room for the buffer, among taken ranges (begin to end).
std::optional<int64_t> FindGap(const std::multimap<int64_t, int64_t>& taken, int64_t start,
                               const Buffer& buffer, const Arena& arena) {
  const int64_t bytes = buffer.bytes;
  int64_t at = llvm::alignTo(std::max(start, buffer.floor), arena.alignment);
  for (const auto& [begin, end] : taken) {
    if (begin >= at + bytes) break;
    if (end > at) at = llvm::alignTo(end, arena.alignment);
  }
  if (at + bytes > std::min(arena.end, buffer.ceiling)) return std::nullopt;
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
    std::optional<int64_t> at = FindGap(taken, cursor, buffers[i], arena);
    if (!at) at = FindGap(taken, arena.begin, buffers[i], arena);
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
    const std::optional<int64_t> at = FindGap(taken, arena.begin, buffers[i], arena);
    if (!at) return std::nullopt;
    addresses[i] = *at;
  }
  return addresses;
}

Plan PlaceTightly(ArrayRef<Buffer> buffers, const Arena& arena) {
  const Plan plan = PlaceInOrder(buffers, arena, false);
  return plan ? plan : PlaceLargestFirst(buffers, arena);
}

// Gives each heir that must inherit its buffer. With `all`, the other heirs too, and idle buffers
// get none. `owners` says where each went.
std::vector<Buffer> MergeHeirs(ArrayRef<Buffer> buffers, int64_t room, bool all,
                               std::vector<size_t>& owners) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(buffers[i].first, i); });
  std::vector<Buffer> merged;
  owners.assign(buffers.size(), SIZE_MAX);
  for (const size_t i : order) {
    const Buffer& buffer = buffers[i];
    if (all && buffer.idle && buffer.bytes <= room) continue;
    if (buffer.heir_of < 0 || !(all || buffer.must_inherit)) {
      owners[i] = merged.size();
      merged.push_back(buffer);
      continue;
    }
    owners[i] = owners[buffer.heir_of];
    Buffer& owner = merged[owners[i]];
    owner.last = buffer.last;
    owner.floor = std::max(owner.floor, buffer.floor);
    owner.ceiling = std::min(owner.ceiling, buffer.ceiling);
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
  if (arena.limit != nullptr)
    refusal.notes.emplace_back(arena.limit->op->getLoc(), arena.limit->fact->note);
  if (const int64_t ceiling = std::ranges::min(buffers, {}, &Buffer::ceiling).ceiling;
      ceiling < arena.end)
    refusal.message +=
        fmt::format("; some must end by byte {}, where pto-isa keeps scratch", ceiling);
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

Plan PlaceAnyhow(ArrayRef<Buffer> buffers, const Arena& arena, bool spread) {
  for (const bool all : {false, true}) {
    std::vector<size_t> owners;
    const std::vector<Buffer> merged = MergeHeirs(buffers, arena.end, all, owners);
    Plan plan = spread && !all ? PlaceInOrder(merged, arena, true) : std::nullopt;
    if (!plan) plan = PlaceTightly(merged, arena);
    if (!plan) continue;
    std::vector<int64_t> addresses(owners.size());
    for (size_t i = 0; i < owners.size(); ++i)
      addresses[i] = owners[i] == SIZE_MAX ? 0 : (*plan)[owners[i]];
    return addresses;
  }
  return std::nullopt;
}

std::vector<int64_t> PlaceOrRefuse(const Liveness& liveness, ArrayRef<Buffer> buffers,
                                   const Arena& arena, bool spread, Arch arch) {
  // What needs no word to the launch is best, and then the least that the launch must be told.
  Plan plan;
  if (arena.limit != nullptr)
    plan = PlaceAnyhow(buffers, {arena.begin, arena.limit->usual, arena.alignment}, spread);
  if (!plan) plan = PlaceAnyhow(buffers, arena, spread && arena.limit == nullptr);
  if (plan) return *plan;
  std::vector<size_t> owners;
  RefuseOverflow(liveness, MergeHeirs(buffers, arena.end, true, owners), arena, arch);
}

// Keeps what is live at an op away from the bytes that it overwrites, at either end of vec.
void AvoidLoans(Liveness& liveness, const LibraryMemory& library) {
  for (int i = 0; library.has_loans() && i < std::ssize(liveness.ops); ++i) {
    for (const LibraryMemory::Loan& loan : library.LoansAt(liveness.ops[i])) {
      for (Buffer& buffer : liveness.buffers) {
        if (buffer.space != Space::kVec || buffer.first > i || buffer.last < i) continue;
        if (loan.bytes.begin == 0) buffer.floor = std::max(buffer.floor, loan.bytes.end);
        if (loan.bytes.begin > 0) buffer.ceiling = std::min(buffer.ceiling, loan.bytes.begin);
      }
    }
  }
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
void PlanFunction(func::FuncOp function, const LibraryMemory& library, bool spread,
                  Heights& heights) {
  const Arch arch = TargetOf(function);
  Liveness liveness(function, arch);
  AvoidLoans(liveness, library);
  DenseMap<Operation*, int64_t> placed;
  for (int i = 0; i < kNumSpaces; ++i) {
    const auto space = static_cast<Space>(i);
    std::vector<Buffer> buffers;
    DenseMap<int, int> numbers;
    for (const auto [number, buffer] : llvm::enumerate(liveness.buffers)) {
      if (buffer.space != space || buffer.scales_of >= 0) continue;
      numbers[number] = buffers.size();
      buffers.push_back(buffer);
    }
    for (Buffer& buffer : buffers)
      buffer.heir_of = buffer.heir_of < 0 ? -1 : numbers[buffer.heir_of];
    Arena arena = {
        heights[i],
        RoomAround(function,
                   PlannableBytes(space == Space::kUnspecified ? Space::kLeft : space, arch)),
        Alignment(space)};
    if (space == Space::kScaling) arena.alignment = kScalesAlignment;
    if (space == Space::kVec) arena.limit = library.LimitOf(function);
    if (arena.limit != nullptr) arena.end = arena.limit->most;
    const std::vector<int64_t> addresses = PlaceOrRefuse(liveness, buffers, arena, spread, arch);
    for (const auto [buffer, address] : llvm::zip(buffers, addresses)) {
      Assign(buffer.op, placed[buffer.op] = address);
      heights[i] = std::max(heights[i], address + buffer.bytes);
    }
  }
  for (const Buffer& buffer : liveness.buffers) {
    if (buffer.scales_of >= 0)
      Assign(buffer.op, placed[liveness.buffers[buffer.scales_of].op] / 16);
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
  } else if (const Instruction instruction(op); instruction && !instruction.spec().facts.empty()) {
    MeetLibraryNeeds(instruction, TargetOf(op), !given);
  }
}

// A function's buffers lie above those of all that it calls, which must then leave it room.
void PlanFunctions(const Functions& functions, const LibraryMemory& library) {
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
    PlanFunction(function, library, !beneath.contains(function), own);
    heights[function] = own;
  }
}

}  // namespace

void PlanMemory(ModuleOp top, Addresses addresses) {
  if (top->hasAttr(kPlannedAttr)) addresses = Addresses::kGiven;
  for (Operation* op : Descendants(top)) ApplyLevel(op, addresses);
  top->setAttr(kPlannedAttr, mlir::UnitAttr::get(top.getContext()));
  const Functions functions(top);
  const LibraryMemory library(functions);
  if (addresses == Addresses::kPlanned) PlanFunctions(functions, library);
  for (const func::FuncOp function : functions.all()) CheckLibraryNeeds(function, library);
}

}  // namespace tileweave::pto
