// Which bytes a handle may name, and whether two such places can overlap.
#pragma once

#include <map>

#include "compiler/ir/effects.h"
#include "compiler/ir/fifo.h"
#include "compiler/passes/index_analysis.h"

namespace tileweave::pto {

// `count` runs of `run` bytes, `pitch` apart.
struct Stripes {
  int64_t begin, run, count = 1, pitch = 0;

  int64_t End() const { return begin + (count - 1) * pitch + run; }
  auto operator<=>(const Stripes&) const = default;
};

// A place is touched only in those runs of `scope` whose number is `residue` modulo `modulus`.
struct Phase {
  Block* scope = nullptr;
  int modulus = 1, residue = 0;
  // If set, the place is one slot of that FIFO instead, though it is not known which: pop number
  // `residue` of the `pops` in `scope`, in a ring of `modulus` slots.
  const FifoEnd* fifo = nullptr;
  int pops = 0;

  auto operator<=>(const Phase&) const = default;
};

struct Place {
  // kUnspecified for MX scales.
  Space space;
  // In global memory, the argument that `bytes` count from; null if it could be any. Different ones
  // may overlap, unless one of them is declared distinct.
  const void* base = nullptr;
  Stripes bytes;
  // In global memory, the partition_view that narrows `bytes`; may be null.
  Operation* window = nullptr;
  Phase phase = {};
  bool distinct = false;

  auto operator<=>(const Place&) const = default;
};

// Numbers the places of one function.
class Places {
 public:
  // With `arguments_alias`, the function has callers that may pass one pointer twice.
  Places(const Fifos& fifos, Arch arch, bool arguments_alias)
      : fifos_(fifos), arch_(arch), arguments_alias_(arguments_alias) {}

  const Place& operator[](int place) const { return *places_[place]; }
  IndexAnalysis& indices() { return indices_; }

  // All that a tile, a view or a pointer may name.
  SmallVector<int, 2> Of(Value handle);
  // All slots that an end of a FIFO pops from.
  SmallVector<int, 2> OfSlots(const FifoEnd& end);
  int OfVec(ByteRange bytes) {
    return Number({Space::kVec, nullptr, {bytes.begin, bytes.end - bytes.begin}});
  }
  int AnywhereGlobal();
  int WithoutWindow(int place);
  int WithPhase(int place, const Phase& phase);

  // Whether `earlier` may overlap `later`, in one run of `block` (distance 0), or when the loop
  // whose body that is has gone round 1 to `distance` times in between.
  bool Overlap(int earlier, int later, Block* block, int distance);

 private:
  struct Tile {
    Place place;
    // The handle's first element is at place.bytes.begin.
    bool exact;
    bool operator==(const Tile&) const = default;
  };
  using Tiles = SmallVector<Tile, 2>;

  int Number(const Place& place);
  Tiles TilesOf(Value handle);
  Tiles FindTiles(Value handle);
  Tiles Allocated(Value handle, Value address, int64_t bytes);
  Tiles Assigned(Value handle);
  Tiles Popped(Operation* pop, Value handle);
  Tiles Passed(Value handle);
  Tiles Narrowed(SubviewOp subview);
  Tile WholeSpace(Value handle) const;
  Tile Slots(const FifoEnd& end, Space space) const;
  SmallVector<int, 2> GlobalOf(Value handle);
  bool WindowsOverlap(Operation* earlier, Operation* later, scf::ForOp loop);

  const Fifos& fifos_;
  Arch arch_;
  bool arguments_alias_;
  IndexAnalysis indices_;
  std::map<Place, int> numbers_;
  std::vector<const Place*> places_;
  DenseMap<Value, Tiles> tiles_;
  DenseMap<Operation*, Phase> turns_;
  DenseMap<Operation*, bool> one_to_one_;
  int depth_ = 0;
};

}  // namespace tileweave::pto
