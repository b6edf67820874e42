#include "compiler/sim/vpto/unit.h"

#include "compiler/ir/constants.h"
#include "compiler/sim/core.h"
#include "compiler/sim/vpto/lanes.h"

namespace tileweave::pto {
namespace {

// More than any space holds, so that a wild count is a finding and takes no memory.
constexpr int64_t kMaxElements = 1 << 24;
// From here on, an address in scaling is in a second memory, for the slopes of a ReLU.
constexpr int64_t kSlopesAddress = 1 << 16;

Register OneLane(const Datum& datum, Type type) {
  Register lane(type.isIntOrIndex() ? Element::kI64 : ElementOf(type), 1);
  lane.Set(0, type.isIntOrIndex() ? datum.integer : EncodeElement(datum.real, lane.element),
           datum.tag);
  return lane;
}

}  // namespace

int64_t RegisterUnit::Integer(StringRef name, int64_t otherwise) const {
  const Value value = (*op_)[name];
  return value ? core_.Integer(value) : otherwise;
}

SmallVector<int64_t, 4> RegisterUnit::Integers(const Clause* clause) const {
  if (clause == nullptr) return {};
  return llvm::map_to_vector<4>(clause->operands,
                                [&](Value value) { return core_.Integer(value); });
}

const Register& RegisterUnit::Vector(StringRef name) const {
  return core_.Object<Register>((*op_)[name]);
}

void RegisterUnit::Give(size_t result, Register value) {
  core_.values_[op_->op()->getResult(result)] = Datum::Holding(std::move(value));
}

void RegisterUnit::GiveInteger(size_t result, int64_t value) {
  const Value own = op_->op()->getResult(result);
  core_.values_[own] = {own.getType().isIntOrIndex() ? Wrap(value, own.getType()) : value};
}

Register RegisterUnit::Lane(Value scalar) const { return OneLane(core_[scalar], scalar.getType()); }

RegisterUnit::Place RegisterUnit::PlaceOf(Value pointer, int64_t subblock) const {
  const Type type = pointer.getType();
  if (isa<TileType>(type))
    return {core_.TileGrid(pointer, 0, 0).memory, core_.TileOf(pointer).address};
  const int64_t address = IsView(type) ? core_.ViewOf(pointer).address : core_.Integer(pointer);
  if (SpaceOf(type) == Space::kGlobal) {
    const Grid grid = core_.GlobalGrid(address, Element::kU8);
    return {grid.memory, grid.rows[0] + grid.cols[0]};
  }
  if (SpaceOf(type) == Space::kScaling && address >= kSlopesAddress) {
    std::tie(slopes_.name, slopes_.limit) =
        std::pair("the slopes in scaling", Capacity(Space::kScaling, Arch::kA5));
    return {&slopes_, address - kSlopesAddress};
  }
  SimCore* owner = &core_;
  if (const Core kind = Owner(SpaceOf(type)); kind != op_->NeededCore()) {
    for (SimCore* other : core_.Neighbours(false, kind)) {
      if (kind == Core::kCube || other->id_.subblock == subblock) owner = other;
    }
  }
  return {owner->LocalMemory(SpaceOf(type)), static_cast<int32_t>(address)};
}

void RegisterUnit::ExpectAligned(int64_t address, int64_t bytes) const {
  if (address % bytes != 0)
    core_.OutOfRange("misaligned", fmt::format("it starts at byte {}, but needs a multiple of {}",
                                               address, bytes));
}

Grid RegisterUnit::GridOf(Place place, Element element, int64_t rows, int64_t cols,
                          llvm::function_ref<int64_t(int64_t)> row,
                          llvm::function_ref<int64_t(int64_t)> col) const {
  Grid grid = {place.memory, element, {}, {}};
  if (std::min(rows, cols) < 0 || std::max(rows, cols) > kMaxElements ||
      rows * cols > kMaxElements) {
    core_.OutOfRange("out-of-bounds", fmt::format("it moves {} rows of {} elements", rows, cols));
    return grid;
  }
  for (int64_t i = 0; i < rows; ++i) grid.rows.push_back(place.byte + row(i));
  for (int64_t j = 0; j < cols; ++j) grid.cols.push_back(col(j));
  return grid;
}

void RegisterUnit::Compute() {
  Operation* raw = op_->op();
  SmallVector<std::optional<Register>, 4> scalars(raw->getNumOperands());
  SmallVector<const Register*> all;
  for (const auto [value, scalar] : llvm::zip(raw->getOperands(), scalars))
    all.push_back(IsScalar(value.getType()) ? &scalar.emplace(Lane(value))
                                            : &core_.Object<Register>(value));
  const auto operand = [&](StringRef name) -> const Register* {
    const auto* field =
        llvm::find_if(op_->fields(), [&](const FormField* x) { return x->name == name; });
    return field == op_->fields().end() ? nullptr : all[field - op_->fields().begin()];
  };
  if (op_->work() == Work::kSqueeze)
    squeezed_ = all[0]->width() * llvm::count_if(llvm::seq(all[0]->size()), [&](int64_t i) {
                  return all[1]->IsActive(i, all[0]->size());
                });
  if (op_->work() == Work::kLeadingLanes && raw->getNumResults() == 2)
    GiveInteger(1,
                std::max<int64_t>((Integer("count") & UINT32_MAX) - op_->Vector().getLanes(), 0));
  for (auto [index, result] : llvm::enumerate(ComputeLanes(*op_, operand, all)))
    Give(index, std::move(result));
}

// Only a load can pass a store, so the other orders hold without a barrier.
void RegisterUnit::Barrier() {
  const StringRef kind = op_->Text("kind");
  const bool after_vector = kind.starts_with("V"),
             before_vector = kind.contains("_V") || kind.contains("V_");
  if (after_vector && before_vector && kind != "VV_ALL" && kind != "VST_VLD") return;
  core_.Known(before_vector ? Pipe::kV : Pipe::kS)
      .Join(core_.Drained(after_vector ? Pipe::kV : Pipe::kS));
}

void RegisterUnit::Scalar() {
  const StringRef function = op_->function(), name = op_->record().name;
  if (function.starts_with("atomic")) {
    (function == "atomic" ? atomic_ : atomic_type_) = name.rsplit('_').second;
  } else if ((*op_)["value"]) {
    padding_ = Word((*op_)["value"]);
  } else if (op_->work() == Work::kSetting) {
    settings_[name] = {Integer("first"), Integer("second")};
  } else if (function == "control") {
    GiveInteger(0, settings_.lookup("set_ctrl")[0]);
  } else if (function == "merged") {
    for (const auto [index, count] : llvm::enumerate(merged_)) GiveInteger(index, count);
  } else if ((*op_)["bit"]) {
    const uint64_t bit = uint64_t{1} << (Integer("bit") & 63);
    GiveInteger(0, function == "set" ? Integer("word") | bit : Integer("word") & ~bit);
  } else if (function != "order") {
    const Place place = PlaceOf((*op_)["base"]);
    Register word(ElementOf((*op_)["base"].getType()), 1);
    const Pieces one = {word.width(), {0}, {place.byte + Integer("offset") * word.width()}};
    if (function == "store") return Write(place.memory, one, Word((*op_)["x"]));
    Read(place.memory, one, word);
    GiveInteger(0, word.Integer(0));
    core_.values_[op_->op()->getResult(0)].tag = word.Tag(0);
  }
}

Register RegisterUnit::Word(Value scalar) const {
  Register word(UnsignedOf(scalar.getType().isIndex() ? 8 : Bytes(ElementOf(scalar.getType()))), 1);
  word.Take(0, Lane(scalar), 0);
  return word;
}

void RegisterUnit::Run(const RegisterOp& op) {
  op_ = &op;
  const Core kind = core_.id_.kind, needed = op.NeededCore();
  if (kind != Core::kAny && needed != Core::kAny && needed != kind) {
    for (const Value result : op.op()->getResults()) core_.values_[result] = {};
    return;
  }
  Expect(op.work() != Work::kOpaque && op.work() != Work::kLayout, op.op(),
         "what it does is not published, so it is not simulated");
  Expect(op.Text("pmode") != "merge" || op.work() == Work::kSelect, op.op(),
         "with pmode = \"merge\", nothing says what its inactive lanes keep; use vsel");
  const Pipe pipe = op.pipe();
  if (op.FindClause("unit_flag") != nullptr)
    core_.Known(pipe).Join(pipe == Pipe::kM ? consumed_ : produced_);
  // Products follow each other into an accumulator without a barrier.
  if (pipe == Pipe::kM) core_.Known(pipe) = core_.Drained(pipe);
  core_.Begin({pipe, pipe});
  if (op.work() < Work::kLayout) Compute();
  switch (op.work()) {
    case Work::kLoad:
      Load();
      break;
    case Work::kStore:
      Store();
      break;
    case Work::kIndexed:
      Indexed();
      break;
    case Work::kMaskTransfer:
      TransferMask();
      break;
    case Work::kStream:
      Stream();
      break;
    case Work::kBarrier:
      Barrier();
      break;
    case Work::kSort:
      op.function() == "sort" ? Sort() : Merge();
      break;
    case Work::kSetting:
    case Work::kScalar:
      Scalar();
      break;
    case Work::kCopy:
      Copy();
      break;
    case Work::kFill:
      Fill();
      break;
    case Work::kToFractals:
      ToFractals();
      break;
    case Work::kCubeLoad:
      op.function() == "scales" ? LoadScales() : ToCube();
      break;
    case Work::kProduct:
      Multiply();
      break;
    case Work::kWriteBack:
      WriteBack();
      break;
    default:
      break;
  }
  core_.End(op.work() < Work::kSort);
  if (const Clause* flag = op.FindClause("unit_flag");
      flag != nullptr && flag->Word() != "check_only")
    (pipe == Pipe::kM ? produced_ : consumed_) = core_.Drained(pipe);
}

}  // namespace tileweave::pto
