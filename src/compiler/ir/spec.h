// What TableGen records about an instruction. The records are in ops/.
#pragma once

#include <array>
#include <span>
#include <string_view>

namespace tileweave::pto {

class Instruction;
struct Claim;
struct Shape;
struct Shapes;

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

// The kinds of thing that pto-isa's device headers do beyond an op's plain meaning. `rows`, `cols`
// and `bound` are those of the fact's Claim.
enum class FactKind {
  // It sets and waits for the flags `detail`, such as "V>S S>V", with the ids that `bound` spans.
  kEvents,
  // It uses the flags between cores whose bits `bound` has.
  kCoreFlags,
  // Other pipes touch the slots as well. `detail` is their route, and then any pipes that the
  // library waits for first.
  kTouches,
  // It works in `tmp`, for which `rows` x `cols` of `element` will do. If `bound` is set, it uses
  // that many elements in a row. Without such a fact, a scratch tile is ignored.
  kScratch,
  // It overwrites `cols` bytes of vec from address `rows` on.
  kBorrows,
  // Its kernel has `bound` bytes of vec at most, and `cols` unless the launch asks for more.
  kLimits,
  // It leaves rubbish in the slots.
  kSpoils,
  // It leaves rubbish in the first `rows` rows of the slot, from column `bound` up to `cols`.
  kOverruns,
  // The slots must not share memory with the slot `detail`.
  kApart,
  // It ignores the slot's address, and takes that of the slot `detail`, divided by `bound`.
  kTied,
  // The slot must have the pitch of the slot `detail`.
  kSamePitch,
  // The slot must have compact=normal.
  kCompact,
  // It is wrong, or does not compile.
  kFails,
  // The slots are passed as other tiles at their addresses, with `element`, no pad, and valid
  // extents that are given at run time. `detail` has those two: each is "own", "all", "1" or a slot
  // to take it from, or the lesser of two, as in "own<src". "flat" makes the tile one row.
  kPassedAs,
  // `detail` takes the place of the op's calls.
  kCalledAs,
  // It is called only if the slot has valid elements.
  kGuarded,
};

struct Fact {
  FactKind kind;
  bool on_a3, on_a5;
  // The compiler sees to it where it plans memory, but the op is right without.
  bool spare;
  std::string_view slots, detail;
  // A slot that has it, "f32", "u8" and the like, or "s" or "u" for that sign at the tile's width.
  std::string_view element;
  // In words, for messages and the reference.
  std::string_view note;
  Claim (*evaluate)(const Shapes& op, const Shape* slots);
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
  // `A>B` starts on A and ends on B.
  std::string_view a3_pipes, a5_pipes;
  // The rules that the fields above cannot express.
  void (*check)(const Instruction&);
  std::span<const Fact> facts;
  // The destination may be exactly an input, unless a fact keeps them apart.
  bool in_place;
  // The slots in the order in which they are written, if that is not their own.
  std::string_view text_order;
};

}  // namespace tileweave::pto
