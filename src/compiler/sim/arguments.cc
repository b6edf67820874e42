// Between the user's numbers and arrays, and a kernel's arguments.
#include <cmath>

#include "base/check.h"
#include "base/text.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/rules.h"
#include "compiler/sim/launch.h"
#include "compiler/sim/variation.h"

namespace tileweave::pto {
namespace {

using internal::Require;

// Of an argument whose size is not given.
constexpr int64_t kMaxGrownBytes = int64_t{2} << 30;
// Without arrays, only the way in which addresses are made sets a limit.
constexpr int64_t kMaxMadeUpBytes = int64_t{1} << (kArgumentShift - 1);
constexpr size_t kMaxArguments = (1 << (kRankShift - kArgumentShift)) - 2;
constexpr int64_t kMadeUpTrips = 4;
constexpr std::array<StringRef, 5> kIdentities = {"subblock_idx", "block_idx", "block_num", "ranks",
                                                  "rank"};

std::string Describe(func::FuncOp function, size_t position) {
  const StringRef name = SourceName(function.getArgument(position));
  return fmt::format("argument {}{}", position,
                     name.empty() || name.starts_with("arg") ? "" : fmt::format(" (%{})", name));
}

bool IsGlobal(Type type) { return SpaceOf(type) == Space::kGlobal; }

const Argument* Given(const Machine& machine, size_t position, int rank) {
  const auto found = machine.options.arguments.find(position);
  return found == machine.options.arguments.end() ? nullptr : &found->second[rank];
}

// NumPy has no types for the narrow floats: they come as their bits, or as ml_dtypes saves them.
char KindOf(Element element) {
  if (IsInteger(element)) return IsUnsigned(element) ? 'u' : 'i';
  return element == Element::kF16 || element == Element::kF32 || element == Element::kF64 ? 'f'
                                                                                          : 'u';
}

// Integers stand for the bits of any type that NumPy lacks, and raw bytes for its floats.
bool Fits(const Array& array, Element element) {
  if (array.element_bytes != Bytes(element)) return false;
  if (array.narrow != Element::kOther) return array.narrow == element;
  if (array.kind == 'f' || KindOf(element) == 'f') return array.kind == KindOf(element);
  return array.kind != (IsInteger(element) ? 'V' : 'b');
}

void Load(Memory& memory, const Array& array, Type type) {
  const Element element = ElementOf(type);
  const bool is_float = array.kind == 'f' && array.element_bytes > 1;
  if (is_float && array.element_bytes >= 4 && KindOf(element) == 'u' && !IsInteger(element) &&
      !IsPair(element)) {
    Memory source;
    source.Give(llvm::arrayRefFromStringRef(array.data));
    const int64_t count = ElementCount(array.shape);
    memory.Grow(memory.limit = count * Bytes(element));
    Encode(Decode(Grid::Dense(&source, 0, array.element_bytes == 4 ? Element::kF32 : Element::kF64,
                              1, count),
                  kDefined),
           Grid::Dense(&memory, 0, element, 1, count));
    return;
  }
  if (array.kind == kRawBytes) {
    Require(array.data.size() % Bytes(element) == 0, "{} points to {}, but its file has {} bytes",
            memory.name, ToText(ElementType(type)), array.data.size());
  } else {
    Require(Fits(array, element), "{} points to {}, but its array has the type {}", memory.name,
            ToText(ElementType(type)), TypeName(array));
  }
  memory.Give(llvm::arrayRefFromStringRef(array.data));
}

// The table by which a kernel finds its rank and its peers' windows.
void LoadContext(Memory& memory, int rank, int ranks) {
  std::vector<int64_t> words = {0, 0, rank | int64_t{ranks} << 32, int64_t{1} << kRankShift};
  for (int peer = 0; peer < ranks; ++peer) words.push_back(GlobalAddress(peer, 0));
  memory.Give({reinterpret_cast<const uint8_t*>(words.data()), sizeof(int64_t) * words.size()});
}

// The least value of a scalar for which the loops that it bounds go round a few times; or 0.
int64_t LoopBound(Value value, int depth = 6) {
  int64_t most = 0;
  for (mlir::OpOperand& use : value.getUses()) {
    Operation* user = use.getOwner();
    if (auto loop = dyn_cast<scf::ForOp>(user); loop && use.getOperandNumber() == 1) {
      most = std::max(most, kMadeUpTrips * std::clamp<int64_t>(
                                               ConstantOf(loop.getStep()).value_or(1), 1, 1 << 16));
    } else if (depth > 0 && isa<arith::ArithDialect>(user->getDialect()) &&
               !isa<arith::CmpIOp, arith::MulIOp>(user)) {
      const bool divides =
          isa<arith::DivSIOp, arith::DivUIOp, arith::CeilDivSIOp, arith::FloorDivSIOp>(user);
      const int64_t divisor =
          divides ? std::clamp<int64_t>(ConstantOf(user->getOperand(1)).value_or(1), 1, 1 << 16)
                  : 1;
      most = std::max(
          most, std::min<int64_t>(divisor * LoopBound(user->getResult(0), depth - 1), 1 << 20));
    }
  }
  return most;
}

std::string MadeUp(Value argument) {
  const Type type = argument.getType();
  const bool is_wide = type.isIndex() || (type.isInteger() && type.getIntOrFloatBitWidth() >= 32);
  return std::to_string(is_wide ? std::max<int64_t>(LoopBound(argument), 1) : 1);
}

Datum ParseScalar(const std::string& text, Type type, const std::string& name) {
  if (!type.isIntOrIndex()) {
    double value = 0;
    Require(llvm::to_float(text, value), "{} is {}, but '{}' is not a number", name, ToText(type),
            internal::Printable(text));
    const double rounded = DecodeElement(EncodeElement(value, ElementOf(type)), ElementOf(type));
    Require(std::isfinite(rounded) || StringRef(text).contains_insensitive("n"),
            "{} is {}, but '{}' is too large for that", name, ToText(type),
            internal::Printable(text));
    return {0, rounded};
  }
  const int bits = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  const std::string lower = StringRef(text).lower();
  if (bits == 1 && (lower == "true" || lower == "false")) return {lower == "true"};
  return {Wrap(internal::ParseInteger(name, text, bits == 1 ? 0 : llvm::minIntN(bits),
                                      bits == 64 ? INT64_MAX : llvm::maxUIntN(bits)),
               type)};
}

ViewHandle WholeView(Type type, int64_t address) {
  ViewHandle view = {address, ElementOf(type)};
  for (const int64_t extent : ViewShape(type))
    view.shape.push_back(extent == kDynamic ? 64 : extent);
  for (size_t i = 0; i < view.shape.size(); ++i)
    view.strides.push_back(ElementCount(ArrayRef(view.shape).drop_front(i + 1)));
  view.room = view.shape;
  return view;
}

}  // namespace

size_t OwnerOf(const SimOptions& options, size_t position) {
  const auto given = options.arguments.find(position);
  const std::string text =
      given == options.arguments.end() ? "" : given->second[0].number.value_or("");
  size_t owner = 0;
  return text.starts_with("arg") && !StringRef(text).drop_front(3).getAsInteger(10, owner)
             ? owner
             : position;
}

StringRef IdentityOf(const SimOptions& options, BlockArgument argument, int rank) {
  const auto given = options.arguments.find(argument.getArgNumber());
  StringRef name = argument.getType().isIntOrIndex() ? SourceName(argument) : "";
  name.consume_front("__pypto_spmd_");
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  if (const auto kept =
          function.getArgAttrOfType<mlir::StringAttr>(argument.getArgNumber(), kIdentityAttr);
      kept && argument.getType().isIntOrIndex())
    name = kept.getValue();
  const std::string text =
      given == options.arguments.end() ? name.str() : given->second[rank].number.value_or("");
  const auto* identity = llvm::find(kIdentities, text);
  return identity == kIdentities.end() ? "" : *identity;
}

void BindMemory(Machine& machine, const Launch& launch, std::vector<std::string>& remarks) {
  const SimOptions& options = machine.options;
  func::FuncOp function = launch.main();
  const size_t count = function.getNumArguments();
  Require(count <= kMaxArguments, "@{} has {} arguments, but at most {} can be simulated",
          function.getSymName(), count, kMaxArguments);
  for (const size_t position : llvm::concat<const size_t>(
           llvm::to_vector(llvm::make_first_range(options.arguments)), options.outputs)) {
    Require(position < count, "there is no argument {}: @{} has {}, counted from 0", position,
            function.getSymName(), count);
  }
  for (size_t position = 0; position < count; ++position) {
    const Type type = function.getArgumentTypes()[position];
    const bool is_output = llvm::is_contained(options.outputs, position);
    Require(IsGlobal(type) || !is_output, "{} is {}, so it cannot be an output",
            Describe(function, position), ToText(type));
    if (const size_t owner = OwnerOf(options, position); owner != position && IsGlobal(type)) {
      Require(owner < count && IsGlobal(function.getArgumentTypes()[owner]) &&
                  OwnerOf(options, owner) == owner,
              "{} is to be the memory of argument {}, but that has none of its own",
              Describe(function, position), owner);
      continue;
    }
    for (int rank = 0; rank < options.ranks && IsGlobal(type); ++rank) {
      Memory& memory = machine.global[{rank, position}];
      memory.name = Describe(function, position) +
                    (options.ranks > 1 ? fmt::format(" on rank {}", rank) : "");
      memory.limit = machine.has_data ? kMaxGrownBytes : kMaxMadeUpBytes;
      memory.global = true;
      const Argument* given = Given(machine, position, rank);
      if (given != nullptr && given->array) {
        Load(memory, *given->array, type);
      } else if (given != nullptr ||
                 (options.ranks > 1 && ElementOf(type) == Element::kI64 && !is_output)) {
        Require(
            given == nullptr || (given->number == "context" && ElementOf(type) == Element::kI64),
            "{} is {}, so it needs an .npy file, not '{}'", memory.name, ToText(type),
            internal::Printable(given != nullptr ? given->number.value_or("") : ""));
        LoadContext(memory, rank, options.ranks);
        if (rank == 0 && given == nullptr)
          remarks.push_back(Describe(function, position) +
                            " is taken to be the context: the rank, and the ranks' windows");
      }
    }
  }
  if (machine.has_data) return;
  remarks.emplace_back(
      "memory is made up: of any size, with 3 in each integer and 1 in each float");
  const bool has_context = llvm::any_of(function.getArguments(), [](Value argument) {
    const Type type = argument.getType();
    return IsGlobal(type) && ElementOf(type) == Element::kI64 && !argument.use_empty();
  });
  machine.signals_come = options.ranks == 1 && (options.blocks == 1 || has_context);
}

SmallVector<Datum> BindArguments(Machine& machine, func::FuncOp function, int rank, int block,
                                 int subblock, std::vector<std::string>* remarks) {
  const SimOptions& options = machine.options;
  const std::array identities = {subblock, block, options.blocks, options.ranks, rank};
  SmallVector<Datum> arguments;
  for (const BlockArgument argument : function.getArguments()) {
    const size_t position = argument.getArgNumber();
    const Type type = argument.getType();
    const std::string name = Describe(function, position);
    const Argument* given = Given(machine, position, rank);
    if (IsGlobal(type)) {
      Require(
          !machine.has_data || isa<PointerType>(type) || ElementCount(ViewShape(type)) != kDynamic,
          "{} is a view without constant extents, which cannot be given", name);
      const size_t owner = OwnerOf(options, position);
      // The other function of a pair may have something else in this place.
      if (!machine.has_data && !machine.global.contains({rank, owner})) {
        Memory& memory = machine.global[{rank, owner}];
        std::tie(memory.name, memory.limit, memory.global) =
            std::tuple(name, kMaxMadeUpBytes, true);
      }
      const int64_t address = GlobalAddress(rank, owner);
      arguments.push_back(IsView(type) ? Datum::Holding(WholeView(type, address)) : Datum{address});
      continue;
    }
    if (!IsScalar(type)) {
      Require(!machine.has_data && given == nullptr,
              "{} is {}, which only another function can pass", name, ToText(type));
      arguments.emplace_back();
      continue;
    }
    Require(given == nullptr || given->number, "{} is {}, so it needs a number, not an array", name,
            ToText(type));
    std::string text = given != nullptr ? given->number.value_or("") : "";
    if (const StringRef identity = IdentityOf(options, argument, rank); !identity.empty()) {
      text = std::to_string(identities[llvm::find(kIdentities, identity) - kIdentities.begin()]);
      if (remarks != nullptr && given == nullptr)
        remarks->push_back(fmt::format("{} is taken to be `{}`", name, identity));
    } else if (given == nullptr) {
      Require(!machine.has_data || argument.use_empty(),
              "{} is {}, and needs a value: add --arg {}=NUMBER", name, ToText(type), position);
      text = MadeUp(argument);
      if (const int64_t other = VariedInteger(machine.variation, "", position);
          machine.variation > 0 && other >= 0 && type.isIntOrIndex())
        text =
            std::to_string(type.isIndex() || type.getIntOrFloatBitWidth() > 8 ? other : other % 2);
      if (remarks != nullptr && !machine.has_data)
        remarks->push_back(fmt::format("{} is made up: {}", name, text));
    }
    arguments.push_back(ParseScalar(text, type, name));
  }
  return arguments;
}

Probe ProbeOf(Machine& machine, const Launch& launch) {
  const SimOptions& options = machine.options;
  Probe probe = {
      launch.main(), launch.cube, launch.vector, launch.vector_cores, {}, {}, {}, {}, {}};
  for (int rank = 0; rank < options.ranks; ++rank) {
    const SmallVector<Datum> values = BindArguments(machine, probe.main, rank, 0, 0, nullptr);
    for (const BlockArgument argument : probe.main.getArguments()) {
      const size_t position = argument.getArgNumber();
      if (IsScalar(argument.getType())) {
        probe.scalars[position].push_back(values[position]);
        if (!options.arguments.contains(position) && IdentityOf(options, argument).empty())
          probe.made_up[position] = MadeUp(argument);
      }
      const auto found = machine.global.find({rank, position});
      if (found == machine.global.end()) continue;
      Memory* memory = &found->second;
      const Argument* given = Given(machine, position, rank);
      if (memory->given && (given == nullptr || !given->array)) {
        probe.contexts.insert(position);
        continue;
      }
      probe.reach[position] = std::max(probe.reach[position], memory->reach);
      const auto signal = machine.signals.lower_bound({memory, 0});
      if (signal != machine.signals.end() && signal->first.first == memory)
        probe.signals.insert(position);
    }
  }
  return probe;
}

Array Zeros(BlockArgument argument, ArrayRef<int64_t> shape) {
  const Element element = ElementOf(argument.getType());
  const int64_t count = ElementCount(shape);
  Require(count >= 0 && count <= kMaxGrownBytes / Bytes(element),
          "argument {} would need over 2 GiB, so it needs an array", argument.getArgNumber());
  return {KindOf(element), Bytes(element), shape.vec(), std::string(count * Bytes(element), 0)};
}

std::string BytesOf(const Array& array, func::FuncOp function, size_t position) {
  Memory memory;
  memory.name = Describe(function, position);
  Load(memory, array, function.getArgumentTypes()[position]);
  return {memory.data.begin(), memory.data.begin() + memory.limit};
}

Array OutputOf(Machine& machine, const Launch& launch, size_t position, int rank,
               std::vector<std::string>& remarks) {
  position = OwnerOf(machine.options, position);
  const Type type = launch.main().getArgumentTypes()[position];
  const Element element = ElementOf(type);
  Memory& memory = machine.global[{rank, position}];
  Array array = {KindOf(element), Bytes(element), {std::ssize(memory.data) / Bytes(element)}, {}};
  if (const Argument* given = Given(machine, position, rank); given != nullptr && given->array) {
    // It comes back as it came.
    if (given->array->kind == kRawBytes) {
      array.data.assign(memory.data.begin(), memory.data.begin() + memory.limit);
      array.shape = {memory.limit / Bytes(element)};
      return array;
    }
    array = {given->array->kind, given->array->element_bytes, given->array->shape, {}};
    if (array.element_bytes != Bytes(element)) {
      Memory wide;
      wide.Grow(std::ssize(given->array->data));

      const int64_t count = ElementCount(array.shape);
      Encode(Decode(Grid::Dense(&memory, 0, element, 1, count), kDefined),
             Grid::Dense(&wide, 0, array.element_bytes == 4 ? Element::kF32 : Element::kF64, 1,
                         count));
      array.data.assign(wide.data.begin(), wide.data.end());
      return array;
    }
  } else {
    const auto made = machine.tensor_shapes.find(GlobalAddress(rank, position));
    const ArrayRef<int64_t> shape = IsView(type) ? ViewShape(type)
                                    : made != machine.tensor_shapes.end()
                                        ? made->second
                                        : ArrayRef<int64_t>(array.shape);
    if (ElementCount(shape) >= array.shape[0] &&
        ElementCount(shape) <= kMaxGrownBytes / Bytes(element))
      array.shape = shape.vec();
    const int64_t bytes = ElementCount(array.shape) * Bytes(element);
    memory.Grow(bytes);
    if (bytes > 0 && !memory.tags.AllDefined({0, bytes})) {
      const uint8_t* tags = memory.tags.Spread(ByteRun{0, bytes});
      if (const int64_t gaps = std::count(tags, tags + bytes, kNeverWritten); gaps > 0) {
        remarks.push_back(fmt::format("nothing has written {} of the {} elements of {}",
                                      gaps / Bytes(element), bytes / Bytes(element), memory.name));
      }
    }
  }
  array.data =
      llvm::toStringRef(memory.data).take_front(ElementCount(array.shape) * Bytes(element));
  return array;
}

}  // namespace tileweave::pto
