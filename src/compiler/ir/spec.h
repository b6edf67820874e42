// What TableGen records about an instruction. The records are in ops/.
#pragma once

#include <array>
#include <span>
#include <string_view>

namespace tileweave::pto {

class Instruction;

struct ChoiceSpec {
  std::string_view name, isa, cases;
  bool angled;
};

// Ops of a family have the same slots and the same meaning, up to their scalar function.
enum class Family {
  kElementwise,
  kPartial,
  kCompare,
  kSelect,
  kRowReduce,
  kColReduce,
  kRowArgReduce,
  kColArgReduce,
  kHistogram,
  kRowBroadcast,
  kColBroadcast,
  kMatrix,
  kBind,
  kLoad,
  kStore,
  kMove,
  kExtract,
  kInsert,
  kFillPad,
  kGlobalGather,
  kGlobalScatter,
  kConvert,
  kQuantize,
  kDequantize,
  kQuantizeMx,
  kSequence,
  kTriangle,
  kRandom,
  kTranspose,
  kConcat,
  kGather,
  kGatherBytes,
  kScatter,
  kSort,
  kMerge,
  kScalarLoad,
  kScalarStore,
  kIdentity,
  kDebug,
  kSetup,
  kSyncAll,
  kFifoOpen,
  kFifoPush,
  kFifoAlloc,
  kFifoPop,
  kFifoFree,
  kFifoScale,
  kRemoteCopy,
  kCollective,
  kNotify,
  kAwait,
  kSession,
  kAsyncCopy,
  kAsyncWait,
};

// By which the parser tells optional operands apart.
enum class Accepts { kTile, kView, kScalar, kAny };

// What an op does to the memory behind an operand.
enum class Role {
  kValue,  // nothing
  kRead,
  kWrite,    // writes all of the valid region
  kUpdate,   // may read it, and may leave some as it was
  kScratch,  // leaves rubbish; written among the inputs
  kBind,     // changes the handle, not the memory; written among the outputs
};

enum class Arity { kOne, kOptional, kMany };

// kPlain is row-major without boxes.
enum class LayoutRule { kAny, kRowMajor, kPlain };

struct SlotSpec {
  std::string_view name;
  Accepts accepts;
  Role role;
  Arity arity;
  // Element types (see ElementIn). If empty, the op's own, which all such slots share.
  std::string_view types;
  // Where a tile may be; anywhere if empty.
  std::string_view spaces;
  LayoutRule layout;
  // Its valid shape is the destination's.
  bool same_valid;
  // In `ins`, the operand follows the others' types, after this word or comma. In a call, the
  // operands with one keyword stand in `keyword(...)`.
  std::string_view keyword;

  constexpr bool IsOutput() const {
    return role == Role::kWrite || role == Role::kUpdate || role == Role::kBind;
  }
};

struct OptionSpec {
  std::string_view name;
  // A choice, "integer", "bool", "string" or "epilogue".
  std::string_view kind;
  std::string_view fallback;
  // It is printed within `ins(...)`.
  bool inside;
};

// See scratch.cc.
enum class ScratchRule {
  kNone,
  kSource,
  kTwin,
  kPower,
  kPrecise,
  kRemainder,
  kMask,
  kSelect,
  kArgReduce,
  kTree,
  kBroadcast,
  kNarrowing,
  kSequence,
  kTranspose,
  kGather,
  kSort,
  kMerge,
};

struct OpSpec {
  Family family;
  // The scalar function, for families that apply one.
  std::string_view function;
  std::span<const SlotSpec> slots;
  std::span<const OptionSpec> options;
  // C++ for pto-isa; the first form whose operands and marked attributes are all there is used.
  //   $x  operand x      %x  its C++ type    ^x  its element type    ~x  its address
  //   @a  attribute a, or its default        @a! only if it differs from the default
  std::span<const std::string_view> calls;
  // The op's element types; none if the target lacks the op.
  std::string_view a3_types, a5_types;
  // Alternatives `CONDITION:PIPES`, of which the first that holds is taken. A condition is the
  // spaces `from>to`, the destination's space, or the name of an operand that must be there.
  // `A>B` starts on A and ends on B. `A+B` belongs to A, and uses B as well.
  std::string_view a3_pipes, a5_pipes;
  // The rules that the fields above cannot express.
  void (*check)(const Instruction&);
  ScratchRule scratch;
  // The destination may be exactly an input.
  bool in_place;
  // The slots in the order in which they are written, if that is not their own.
  std::string_view text_order;
};

}  // namespace tileweave::pto
