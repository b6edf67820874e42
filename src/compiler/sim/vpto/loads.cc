// Between registers and the vector core's memory.
#include "compiler/sim/core.h"
#include "compiler/sim/vpto/unit.h"

namespace tileweave::pto {
namespace {

// The bytes of a suffix such as _B16.
int64_t WidthIn(StringRef dist, int64_t otherwise) {
  int64_t bits = 0;
  return dist.rsplit("_B").second.getAsInteger(10, bits) ? otherwise : bits / 8;
}

// The mask of a user that looks at no other lanes of `value`, if that is known before `load`.
Value MaskOfUse(Operation* load, Operation* raw) {
  const RegisterOp user(raw);
  if (!user || !user["mask"]) return {};
  const bool stores = user.work() == Work::kStore && !user["y"] && !user["block_stride"] &&
                      !user.Text("dist").starts_with("1PT");
  if (!stores && !llvm::is_contained(
                     {Work::kMap, Work::kCarry, Work::kWideProduct, Work::kCompare, Work::kReduce,
                      Work::kConvert, Work::kRound, Work::kSqueeze, Work::kIndexed},
                     user.work()))
    return {};
  Value mask = user["mask"];
  Operation* within = mask.getParentBlock()->findAncestorOpInBlock(*load);
  return within && (!mask.getDefiningOp() || mask.getDefiningOp()->isBeforeInBlock(within))
             ? mask
             : Value();
}

}  // namespace

void RegisterUnit::Read(Memory* memory, const Pieces& pieces, Register& into) {
  const Grid grid = {
      memory, UnsignedOf(pieces.width), {0}, pieces.addresses, op_->op()->getOperand(0)};
  // Within a scope, a load does not wait for the stores before it.
  if (op_->work() < Work::kSort && InVectorScope(op_->op())) core_.clock_ = core_.Known(Pipe::kV);
  core_.Mark(grid, Touching::kRead);
  if (!core_.machine_.has_data || grid.empty()) return;
  const uint8_t first_read = core_.FirstReadTag(grid);
  const uint8_t* tags = first_read == kDefined ? nullptr : memory->tags.Spread(grid.Runs());
  for (const auto [at, address] : llvm::zip(pieces.at, pieces.addresses)) {
    std::memcpy(&into.bytes[at], &memory->data[address], pieces.width);
    for (int64_t k = 0; k < pieces.width; ++k)
      into.tags[at + k] = tags == nullptr                      ? kDefined
                          : tags[address + k] == kNeverWritten ? first_read
                                                               : tags[address + k];
  }
}

void RegisterUnit::Write(Memory* memory, const Pieces& pieces, const Register& from) {
  const Grid grid = {memory, UnsignedOf(pieces.width), {0}, pieces.addresses};
  core_.Mark(grid, Touching::kWrite);
  if (!core_.machine_.has_data || grid.empty()) return;
  uint8_t* tags = memory->tags.Spread(grid.Runs());
  for (const auto [at, address] : llvm::zip(pieces.at, pieces.addresses)) {
    std::memcpy(&memory->data[address], &from.bytes[at], pieces.width);
    std::memcpy(tags + address, &from.tags[at], pieces.width);
    memory->tainted |= from.tags[at] != kDefined;
  }
}

bool RegisterUnit::IsActive(const Register& mask, int64_t lane, int64_t lanes) {
  if (const uint8_t tag = mask.tags[mask.ByteFor(lane, lanes)]; tag != kDefined)
    core_.machine_.findings.ReportUndefined(tag, op_->op(),
                                            "a mask that decides what memory is touched");
  return mask.IsActive(lane, lanes);
}

int64_t RegisterUnit::Advance(int64_t bytes) {
  const int64_t base = PlaceOf((*op_)["base"]).byte;
  const auto results = op_->op()->getResults();
  if (results.empty() || SpaceOf(results.back().getType()) == Space::kUnspecified)
    return base + bytes;
  GiveInteger(results.size() - 1, base + bytes);
  return base;
}

// A load has no mask, and so reads beyond its data. Lanes that no op uses can do no harm.
void RegisterUnit::KeepNeeded(Pieces& pieces, Register& into) const {
  std::vector<bool> needed(into.bytes.size());
  for (SmallVector<Operation*> users(op_->op()->getResult(0).getUsers()); !users.empty();) {
    Operation* user = users.pop_back_val();
    if (const RegisterOp cast(user); cast && cast.work() == Work::kBitcast && !cast.is_logical()) {
      llvm::append_range(users, user->getUsers());
      continue;
    }
    const Value value = MaskOfUse(op_->op(), user);
    if (!value) return;
    const Register& mask = core_.Object<Register>(value);
    const int64_t width = op_->is_logical() ? into.width() : std::max(into.width(), mask.width()),
                  lanes = std::ssize(needed) / width;
    for (int64_t i = 0; i < lanes; ++i) {
      for (int64_t at = mask.ByteFor(i, lanes); at < mask.ByteFor(i + 1, lanes); ++at) {
        if (mask.bytes[at] != 0 || mask.tags[at] != kDefined)
          std::fill_n(needed.begin() + i * width, width, true);
      }
    }
  }
  Pieces kept = {pieces.width};
  for (const auto [at, address] : llvm::zip(pieces.at, pieces.addresses)) {
    if (needed[at]) kept.Add(at, address);
  }
  pieces = std::move(kept);
}

RegisterUnit::Pieces RegisterUnit::Strided(const Register& vector) {
  const int64_t width =
                    op_->is_logical() ? Bytes(ElementOf((*op_)["base"].getType())) : vector.width(),
                lanes = vector.size();
  const bool by_blocks = (*op_)["block_stride"] != nullptr;
  const int64_t first =
      Advance(Integer("offset") * width + (Integer("repeat_stride") & 0xFFFF) * kBlockBytes);
  const int64_t run = by_blocks ? kBlockBytes / width : lanes / op_->Groups(),
                stride = by_blocks ? (Integer("block_stride") & 0xFFFF) * kBlockBytes
                                   : Integer("stride") * width;
  if (by_blocks) ExpectAligned(first, kBlockBytes);
  Pieces pieces = {width};
  for (int64_t i = 0; i < lanes; ++i) {
    const auto is_active = [&](int64_t lane) {
      return lane < lanes && IsActive(Vector("mask"), lane, lanes);
    };
    // A load takes whole blocks.
    if (!(*op_)["mask"] ||
        (op_->work() == Work::kLoad
             ? llvm::any_of(llvm::seq(i / run * run, (i / run + 1) * run), is_active)
             : is_active(i)))
      pieces.Add(i * vector.width(), first + i / run * stride +
                                         (op_->Text("dist_mode") == "brc" ? 0 : i % run * width));
  }
  return pieces;
}

void RegisterUnit::Load() {
  const RegisterOp& op = *op_;
  Memory* memory = PlaceOf(op["base"]).memory;
  Register vector(op.Vector());
  if (op["block_stride"] || op["stride"]) {
    Read(memory, Strided(vector), vector);
    return Give(0, vector);
  }
  const StringRef dist = op.Text(op.is_logical() ? "dist_mode" : "dist");
  Expect(!dist.starts_with("SPLT"), op.op(),
         "what {} does is not published, so it is not simulated", dist);
  const int64_t held = Bytes(ElementOf(op["base"].getType())),
                first = Advance(Integer("offset") * held);
  const int64_t width = WidthIn(dist, dist == "UNPK4"    ? 1
                                      : dist == "unpack" ? held
                                                         : vector.width());
  const int64_t spread = dist == "UNPK4"            ? 4
                         : dist == "unpack"         ? std::max<int64_t>(vector.width() / held, 1)
                         : dist.starts_with("UNPK") ? 2
                                                    : 1;
  const int64_t block = kBlockBytes / width;
  const bool is_single = dist == "brc" || (dist.starts_with("BRC") && dist != "BRC_BLK");
  const int64_t alignment = is_single || op.is_logical() || op.function() == "unaligned" ? width
                            : dist.starts_with("E2B")                                    ? 8 * width
                                                      : kBlockBytes;
  ExpectAligned(first, alignment);
  const bool is_dual = dist.contains_insensitive("dintlv");
  for (int64_t half = 0; half <= is_dual; ++half) {
    Pieces pieces = {width};
    for (int64_t i = 0; i < std::ssize(vector.bytes) / width / spread; ++i) {
      const int64_t element = is_single                 ? 0
                              : dist == "BRC_BLK"       ? i % block
                              : dist.starts_with("E2B") ? i / block
                              : dist.starts_with("US")  ? i / 2
                              : dist == "BDINTLV"       ? (i / block * 2 + half) * block + i % block
                              : is_dual || dist.starts_with("DS") ? 2 * i + half
                                                                  : i;
      pieces.Add(i * width * spread, first + element * width);
    }
    if (!is_dual) KeepNeeded(pieces, vector);
    Read(memory, pieces, vector);
    Give(half, vector);
  }
  if (op["align"]) GiveInteger(1, 0);
}

void RegisterUnit::Store() {
  const RegisterOp& op = *op_;
  Memory* memory = PlaceOf(op["base"]).memory;
  const Register& vector = Vector("x");
  if (op["block_stride"] || op["stride"]) return Write(memory, Strided(vector), vector);
  const StringRef dist = op.Text("dist");
  Expect(!dist.starts_with("MRG"), op.op(), "A5 does not have {}", dist);
  const int64_t first = Advance(Integer("offset") * Bytes(ElementOf(op["base"].getType())));
  const int64_t lane = WidthIn(dist, vector.width()), lanes = std::ssize(vector.bytes) / lane,
                ways = op["y"] ? 2 : 1;
  const int64_t width = lane / (dist.starts_with("PK4") ? 4 : dist.starts_with("PK") ? 2 : 1);
  const bool is_single = dist.starts_with("1PT"),
             is_masked = op["mask"] && !is_single && !dist.starts_with("INTLV");
  ExpectAligned(first, is_single || op.is_logical() ? width : kBlockBytes);
  for (int64_t way = 0; way < ways; ++way) {
    Pieces pieces = {width};
    for (int64_t i = 0; i < (is_single ? 1 : lanes); ++i) {
      if (!is_masked || IsActive(Vector("mask"), i, lanes))
        pieces.Add(i * lane, first + (i * ways + way) * width);
    }
    Write(memory, pieces, way == 0 ? vector : Vector("y"));
  }
}

void RegisterUnit::Indexed() {
  const RegisterOp& op = *op_;
  const Place base = PlaceOf(op["base"]);
  const Register& index = Vector("index");
  Register vector = op["x"] ? Vector("x") : Register(op.Vector());
  const bool by_blocks = op.function() == "blocks";
  const int64_t width = Bytes(ElementOf(op["base"].getType())), lanes = index.size();
  Pieces pieces = {by_blocks ? 8 : std::min(width, vector.width())};
  for (int64_t i = 0; i < (by_blocks ? 8 : lanes); ++i) {
    if (!IsActive(Vector("mask"), i, lanes)) continue;
    if (index.Tag(i) != kDefined) {
      core_.machine_.findings.ReportUndefined(index.Tag(i), op.op(), "an address");
      continue;
    }
    const int64_t address =
        base.byte + index.Bits(i) * (by_blocks || op.function() == "bytes" ? 1 : width);
    ExpectAligned(address, by_blocks ? kBlockBytes : pieces.width);
    if (!by_blocks) pieces.Add(i * std::ssize(vector.bytes) / lanes, address);
    for (int64_t k = 0; by_blocks && k < kBlockBytes; k += 8)
      pieces.Add(i * kBlockBytes + k, address + k);
  }
  if (op["x"]) return Write(base.memory, pieces, vector);
  Read(base.memory, pieces, vector);
  Give(0, vector);
}

// In memory, a mask has eight bits to a byte.
Register RegisterUnit::Packed(const Register& mask, int64_t step) {
  Register bits(Element::kU8, kRegisterBytes / 8 / step);
  for (int64_t i = 0; i < 8 * bits.size(); ++i) {
    bits.bytes[i / 8] |= mask.bytes[i * step] << i % 8;
    bits.tags[i / 8] = std::max(bits.tags[i / 8], mask.tags[i * step]);
  }
  return bits;
}

RegisterUnit::Pieces RegisterUnit::Bytewise(int64_t first, int64_t count) {
  Pieces pieces = {1};
  for (int64_t i = 0; i < count; ++i) pieces.Add(i, first + i);
  return pieces;
}

void RegisterUnit::TransferMask() {
  const StringRef dist = op_->Text("dist");
  const int64_t bytes = dist == "NORM" ? 32
                        : dist == "DS" ? 64
                                       : 16,
                unit = std::min(bytes, kBlockBytes);
  const int64_t first = Advance(Integer("offset") * (op_->function() == "units" ? unit : 1));
  Memory* memory = PlaceOf((*op_)["base"]).memory;
  ExpectAligned(first, unit);
  if ((*op_)["x"]) return Write(memory, Bytewise(first, bytes), Packed(Vector("x"), 32 / bytes));
  Register bits(Element::kU8, bytes), mask(op_->Vector());
  Read(memory, Bytewise(first, bytes), bits);
  for (int64_t i = 0; i < kRegisterBytes; ++i) {
    const int64_t bit = i * bytes / 32;
    mask.bytes[i] = bits.bytes[bit / 8] >> bit % 8 & 1;
    mask.tags[i] = bits.tags[bit / 8];
  }
  Give(0, mask);
}

// A stream's state holds the bytes beyond its last whole block, which only a flush writes.
void RegisterUnit::Stream() {
  const RegisterOp& op = *op_;
  if (op.function() == "clear") return (void)(stored_ = 0);
  if (op.function() == "start") return Give(0, Register(Element::kU8, 0));
  const Place base = PlaceOf(op["base"]);
  const int64_t width = Bytes(ElementOf(op["base"].getType()));
  if (op["offset"]) {
    Register count(Element::kU32, 1);
    count.Set(0, stored_);
    return Write(base.memory,
                 Bytewise(Advance(Integer("offset") * (op.function() == "words" ? 4 : 1)), 4),
                 count);
  }
  Register pending = Vector("align");
  int64_t end = base.byte + (op["count"] ? Integer("count") * width : stored_);
  if (op.function() == "flush") {
    Advance(end - base.byte);
  } else {
    const bool is_mask = op.Vector().IsMask();
    const Register more = is_mask ? Packed(Vector("x"), op.Vector().getWidth()) : Vector("x");
    const int64_t bytes = is_mask ? more.size() : op["count"] ? end - base.byte : squeezed_;
    if (bytes < 0 || bytes > kRegisterBytes)
      return core_.OutOfRange("out-of-bounds",
                              fmt::format("it takes {} bytes of a register", bytes));
    if (!op["count"]) end = (is_mask ? base.byte : end) + bytes;
    if (op.Text("mode") == "POST_UPDATE") stored_ += bytes;
    Advance(bytes);
    pending.bytes.insert(pending.bytes.end(), more.bytes.begin(), more.bytes.begin() + bytes);
    pending.tags.insert(pending.tags.end(), more.tags.begin(), more.tags.begin() + bytes);
  }
  const int64_t count = pending.size(),
                written = op.function() == "flush"
                              ? count
                              : std::max<int64_t>(count - llvm::mod(end, kBlockBytes), 0);
  Write(base.memory, Bytewise(end - count, written), pending);
  pending.bytes.erase(pending.bytes.begin(), pending.bytes.begin() + written);
  pending.tags.erase(pending.tags.begin(), pending.tags.begin() + written);
  if (op.function() == "append") Give(0, pending);
}

// A record has a score in its first 4 bytes, and an index in the others.
void RegisterUnit::Sort() {
  const int64_t count = 32 * (Integer("repeats") & 0xFF);
  const Place from = PlaceOf((*op_)["src"]), numbers = PlaceOf((*op_)["index"]),
              to = PlaceOf((*op_)["dst"]);
  Register scores(ElementOf((*op_)["src"].getType()), count), indices(Element::kU32, count),
      records(Element::kU32, 2 * count);
  Read(from.memory, Bytewise(from.byte, count * scores.width()), scores);
  Read(numbers.memory, Bytewise(numbers.byte, 4 * count), indices);
  for (int64_t first = 0; first < count; first += 32) {
    std::array<double, 32> keys = {};
    for (int64_t i = 0; i < 32; ++i) keys[i] = scores[first + i];
    for (const auto [place, i] : llvm::enumerate(internal::DescendingOrder(keys))) {
      records.Take(2 * (first + place), scores, first + i);
      records.Take(2 * (first + place) + 1, indices, first + i);
    }
  }
  Write(to.memory, Bytewise(to.byte, 8 * count), records);
}

// `counts` has 16 bits for each list. `config` has the repeats, from bit 8 on the lists that are
// given, and in bit 12 whether to stop when one ends.
void RegisterUnit::Merge() {
  const uint64_t counts = Integer("counts"), config = Integer("config");
  const Element element = ElementOf((*op_)["dst"].getType());
  const Place to = PlaceOf((*op_)["dst"]);
  for (uint64_t repeat = 0, done = 0; repeat < (config & 0xFF); ++repeat) {
    SmallVector<Register, 4> lists;
    int64_t total = 0;
    for (const auto [k, name] : llvm::enumerate(Words("a b c d"))) {
      const Place from = PlaceOf((*op_)[name]);
      Register& list =
          lists.emplace_back(Element::kU64, (config >> (8 + k) & 1) * (counts >> 16 * k & 0xFFFF));
      Read(from.memory, Bytewise(from.byte + 8 * done, 8 * list.size()), list);
      total += list.size();
    }
    Register merged(Element::kU64, total);
    merged_ = {};
    const auto head = [&](int k) {
      return DecodeElement(lists[k].Bits(merged_[k]) & llvm::maxUIntN(8 * Bytes(element)), element);
    };
    int64_t count = 0;
    for (bool stops = false; count < total && !stops; ++count) {
      int best = -1;
      for (int k = 0; k < 4; ++k) {
        if (merged_[k] < lists[k].size() && (best < 0 || head(k) > head(best))) best = k;
      }
      merged.Take(count, lists[best], merged_[best]++);
      stops = (config >> 12 & 1) != 0 && merged_[best] == lists[best].size();
    }
    Write(to.memory, Bytewise(to.byte + 8 * done, 8 * count), merged);
    done += total;
  }
}

}  // namespace tileweave::pto
