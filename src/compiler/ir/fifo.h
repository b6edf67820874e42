// Puts together the ends of the FIFOs between a block's cores, whichever way they are spelled.
#pragma once

#include <deque>
#include <map>

#include "compiler/ir/instruction.h"
#include "compiler/ir/program.h"

namespace tileweave::pto {

// The bits of dir_mask, by number.
enum Direction { kToVector = 0, kToCube = 1 };

struct FifoEnd {
  Operation* op;
  Core core;
  int64_t dir_mask, slot_bytes;
  // How many entries may be on their way, and how many the consumer's buffer holds.
  int64_t slots, local_slots;
  // Where entries wait in global memory; may be null.
  Value global;
  // The addresses of the consumers' buffers, by Direction; may be null.
  std::array<Value, 2> buffers;
  // The ops that reserve those; may be null.
  std::array<ReserveBufferOp, 2> reserved;
  EpilogueAttr epilogue;
  // In the order of the text.
  std::vector<Instruction> uses;

  // The ends of one FIFO share these.
  int number = 0;
  int64_t flag_base = 0;
  bool no_split = true;
  // An end on the other kind of core; null if the file has none.
  const FifoEnd* peer = nullptr;

  // How many slots the consumer gives back with one signal.
  int64_t Batch() const { return slots <= 2 ? slots : slots / 2; }
  bool Carries(Direction direction) const { return (dir_mask >> direction & 1) != 0; }
  Direction Outgoing() const { return core == Core::kCube ? kToVector : kToCube; }
  Direction Incoming() const { return core == Core::kCube ? kToCube : kToVector; }
};

// The tile or view that a push, pop, alloc or free names; may be null.
Value EntryOf(const Instruction& use);

class Fifos {
 public:
  // Refuses ops that belong to no FIFO, and ends that contradict each other.
  explicit Fifos(ModuleOp top);
  Fifos(const Fifos&) = delete;
  Fifos& operator=(const Fifos&) = delete;

  const std::deque<FifoEnd>& ends() const { return ends_; }
  // Of an op that opens or uses one.
  const FifoEnd& EndOf(Operation* op) const { return *by_op_.lookup(op); }
  uint32_t library_flags() const { return library_flags_; }
  // The reservation that an address is, or imports; may be null.
  ReserveBufferOp Reservation(Value address) const;

 private:
  void Open(const Instruction& op);
  void Attach(const Instruction& use, size_t first_end);
  void Join(ArrayRef<FifoEnd*> ends, DenseMap<std::pair<Operation*, int>, uint32_t>& flags_taken);

  Functions functions_;
  // The cross-core flags that the file's ops use inside, and one of those ops.
  uint32_t library_flags_ = 0;
  Operation* library_user_ = nullptr;
  std::deque<FifoEnd> ends_;
  DenseMap<Operation*, FifoEnd*> by_op_;
  std::map<std::pair<Operation*, StringRef>, ReserveBufferOp> reservations_;
};

}  // namespace tileweave::pto
