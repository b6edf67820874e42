// One simulated core. Its methods are spread over the files that the comments name.
#pragma once

#include "compiler/sim/machine.h"
#include "compiler/sim/vpto/unit.h"

namespace tileweave::pto {

class SimCore {
 public:
  struct Identity {
    // Among all cores, and that of the first core of its block.
    int index, block_start;
    int rank, block;
    // kAny if the kernel does not say, and one core does all.
    Core kind;
    int subblock;
  };

  SimCore(Machine& machine, const Identity& identity, func::FuncOp function,
          ArrayRef<Datum> arguments);

  // Runs until it ends, must wait, or has had its turn. False if it could do nothing at all. Unless
  // `released`, it stops before it would learn something from a signal.
  bool Run(bool released);
  bool done() const { return frames_.empty(); }
  const Identity& identity() const { return id_; }
  // Such as "rank 1, block 0, vector core 1", with only the parts that tell cores apart.
  std::string Name() const;
  // The op that it is at, and what that waits for.
  Operation* current() const { return op_; }
  const std::string& waiting_for() const { return waiting_for_; }
  bool waits_for_signal() const {
    return !done() && op_ == last_poll_.op && op_->getNumResults() == 0;
  }
  // Once all cores have returned.
  void CheckInbox();

 private:
  friend class RegisterUnit;

  struct Frame {
    Block* block;
    Block::iterator next;
  };
  struct Flag {
    Operation* op;
    Clock clock;
  };
  // A signal from another core, of which a wait needs `needed`, each from a different one.
  struct Token {
    Operation* op;
    int needed;
    Clock clock;
  };

  // An op that looks at memory which another core could change, and the machine's step then.
  struct Poll {
    Operation* op = nullptr;
    int64_t step = -1;
    // Null for a scalar load. Otherwise a comparison that does not hold yet.
    const SignalLog* signal = nullptr;
    const Memory* memory = nullptr;
    int64_t byte = 0;
    StringRef how = {};
    int32_t wanted = 0;

    // What a core that repeats it waits for.
    std::string Describe() const;
  };

  // interpret.cc
  bool Step();
  void Enter(Block& block, ArrayRef<Datum> arguments);
  bool Spins(Operation* terminator);
  void Leave(Operation* terminator);
  void Branch(Operation* op);
  void Calculate(Operation* op);
  double CalculateFloat(Operation* op);
  // What a call, a branch or a loop receives. As in the emitted C++, a tile's handle is copied.
  SmallVector<Datum> Passed(ValueRange values) const;
  const Datum& operator[](Value value) const { return values_.find(value)->second; }
  // A scalar on which an address or a branch depends.
  int64_t Integer(Value value);
  // A scalar as an element of a plane.
  double Number(Value value) const;
  double NumberAs(Value value, Element element) const;
  void SetNumber(Value result, double number);
  void Return(int64_t integer) { values_[op_->getResult(0)] = {integer}; }

  // handles.cc
  bool MakeHandle(Operation* any);
  void AccessStack(Operation* op);
  template <typename T>
  T& Object(Value value);
  TileHandle& TileOf(Value value) { return Object<TileHandle>(value); }
  ViewHandle& ViewOf(Value value) { return Object<ViewHandle>(value); }
  TileHandle NewTile(TileType type, Value valid_rows = {}, Value valid_cols = {});
  void SetValid(TileHandle& tile, Value rows, Value cols);
  void PlaceTile(TileHandle& tile, Memory* memory, int64_t address);
  Memory* LocalMemory(Space space);
  Memory* MemoryFor(TileType type);
  void MakeSubview(SubviewOp op);
  void MakeWindow(PartitionOp op);
  // Within the tile's extents, whatever is valid; by default the valid region.
  Grid TileGrid(Value value, int64_t rows = -1, int64_t cols = -1);
  // A tile's memory as one row of `element`.
  Grid StorageGrid(Value value, Element element);
  // A view as a matrix whose columns are its last dimension; all of it, or a corner.
  Grid ViewGrid(Value value);
  Grid ViewGrid(Value value, const ViewHandle& view, int64_t rows, int64_t cols);
  Grid GlobalGrid(int64_t address, Element element);
  // Whether a fault of the present op is the kernel's, and not that of a made-up value. `causes`
  // are by default all of its operands.
  bool IsDecided(ValueRange causes = {});
  // Reports it if it is.
  void OutOfRange(std::string_view kind, const std::string& message, ValueRange causes = {});

  // pipes.cc
  Clock& Known(Pipe lane) { return known_[static_cast<int>(lane)]; }
  // What is complete once a lane has finished all that was issued to it.
  Clock Drained(Pipe lane) const;
  Clock DrainedAll() const;
  // The core stops issuing until then, so this orders all lanes.
  void Stall(const Clock& until);
  void CheckLibraryFlags(const EventIds& used);
  void Begin(Route route);
  // An op on registers takes a cycle.
  void End(bool on_registers = false);
  bool Synchronize(Operation* op);
  void UseFlag(const FlagUse& use);
  void CheckFlagsAtExit();

  // access.cc
  // The pipe on which the op being executed does that.
  Pipe PipeTouching(const Grid& grid, Touching how) const;
  void Mark(const Grid& grid, Touching how);
  // The scalar unit stores to that byte of global memory.
  void FillCacheLine(Memory* memory, int64_t byte);
  void Mark(const Grid& grid, const Touch& untimed, const Clock& known);
  void ReportRace(const Grid& grid, const Touch& earlier, const Touch& later, ByteRun bytes);
  uint8_t FirstReadTag(const Grid& grid);
  Plane Read(const Grid& grid);
  void Write(const Grid& grid, const Plane& plane, Narrowing narrowing = {});
  void Copy(const Grid& from, const Grid& to);
  void Accumulate(const Plane& plane, const Grid& grid, std::string_view function);
  void Scribble(Value scratch);

  // execute.cc
  bool Execute(const DecodedOp& decoded);
  void Compute(const Instruction& op);
  void CheckPlacement(const Instruction& op);
  void TouchOperands(const Instruction& op);
  void AccessScalar(const Instruction& op);
  void Print(const Instruction& op);

  // library_facts.cc
  // Once before the op's work, and once when that is `finished`.
  void FollowFacts(const Instruction& op, LibraryFacts& facts, bool finished);
  void SettleFacts(LibraryFacts& facts);
  void CheckOverwriting(Value read, Value written);
  void CheckOverwriting(const Grid& read, const Grid& written);
  void TouchOnOtherPipes(const Instruction& op, const Claim& claim, bool finished);
  void LeaveRubbish(const Instruction& op, const Claim& claim);
  // If what was there may be `needed`, to read it is a finding, wherever the value goes.
  void Spoil(const Grid& grid, bool needed);

  // execute_vector.cc
  Plane Input(Value operand, int64_t rows, int64_t cols, Element element);
  void Map(const Instruction& op);
  void Partial(const Instruction& op);
  void CompareOrSelect(const Instruction& op);
  void Reduce(const Instruction& op);
  void Broadcast(const Instruction& op);
  void Histogram(const Instruction& op);
  void Convert(const Instruction& op);
  void Quantize(const Instruction& op);
  void QuantizeMx(const Instruction& op);
  void Multiply(const Instruction& op);

  // execute_rearrange.cc
  void Generate(const Instruction& op);
  void Concatenate(const Instruction& op);
  Grid Indexed(const Grid& table, const Plane& indices, std::string_view what);
  void Gather(const Instruction& op);
  void GatherBytes(const Instruction& op);
  void Scatter(const Instruction& op);
  void Sort(const Instruction& op);
  void Merge(const Instruction& op);
  void CopyRecords(const Grid& from, ArrayRef<double> keys, const Grid& to);

  // execute_move.cc
  void ExpectAligned(Value value);
  Grid MovedWindow(Value window, Value handle);
  void Transfer(const Instruction& op);
  void Move(const Instruction& op);
  void MoveConverting(const Grid& from, const Grid& to, Value scale, bool rectify, bool add);
  void PackScales(const Instruction& op);
  // Fills what lies in the first `rows` x `cols` of a tile, but not in its first `kept`.
  void FillPadding(Value value, const Grid& kept, int64_t rows, int64_t cols);
  void TransferIndexed(const Instruction& op);

  // cross_core.cc
  // The end of a wait for another core. On A5 only `pipe` has waited; on A2/A3 the scalar unit has.
  void Receive(Pipe pipe, const Clock& clock);
  // These return false if the core must wait, having changed nothing.
  bool Wait(std::string what);
  SmallVector<SimCore*> Neighbours(bool whole_rank, Core kind) const;
  bool TakeTokens(int id, Clock& clock);
  bool UseCoreFlag(Operation* op);
  bool SyncAll(const Instruction& op);

  // fifo_ops.cc
  SmallVector<FifoLane*, 2> LanesOf(const FifoEnd& end, Direction direction);
  bool UseFifo(const Instruction& op);
  bool ClaimSlot(const FifoEnd& end, ArrayRef<FifoLane*> lanes);
  void Push(const Instruction& op, const FifoEnd& end, ArrayRef<FifoLane*> lanes);
  void CheckPopped(const Instruction& op, const FifoEnd& end, const FifoLane::Entry& pushed,
                   bool joins);
  bool Pop(const Instruction& op, const FifoEnd& end, ArrayRef<FifoLane*> lanes);
  void Free(const Instruction& op, const FifoEnd& end, ArrayRef<FifoLane*> lanes);
  void BindSlot(const Instruction& op, const FifoEnd& end, Direction direction, int64_t turn);

  // remote.cc
  void CopyRemote(const Instruction& op);
  void Collective(const Instruction& op);

  // signal_ops.cc
  SmallVector<std::pair<SignalLog*, Grid>> SignalsOf(Value view);
  // Without arrays, what is written over a signal is not known, and is taken to be 0.
  void ClearSignals(Memory* memory, ArrayRef<ByteRun> runs);
  void Notify(const Instruction& op);
  // For a test, whether it gives the other answer.
  bool TakesSignalToCome(const SignalLog& signal);
  bool Await(const Instruction& op);

  Machine& machine_;
  Identity id_;
  std::vector<Frame> frames_;
  DenseMap<Value, Datum> values_;
  Operation* op_ = nullptr;
  std::string waiting_for_;
  // Of the barrier that it is at.
  std::shared_ptr<Meeting> meeting_;
  // By scf.while: the machine's counts when its present trip began.
  struct Trip {
    int64_t steps, changes;
  };
  DenseMap<Operation*, Trip> trips_;
  Poll last_poll_;
  // The machine's step when it last did more than look.
  int64_t last_change_ = 0;
  // The machine's count of news when it last ran each test.
  DenseMap<std::pair<Operation*, const SignalLog*>, int64_t> tests_run_;
  // The last wait or test that it has passed, and whether it has ever notified.
  Operation* last_signal_ = nullptr;
  bool notifies_ = false;
  bool progressed_ = false, released_ = false;
  // It has stopped at a signal that it could have passed, and waits to be released.
  bool held_back_ = false;

  // By Space, and then the MX scales of right tiles; those of left ones are in kUnspecified.
  std::array<Memory, kNumSpaces + 1> local_;
  // For each lane: how many ops it was given, what the next one starts after, and when the last
  // ends.
  std::array<uint32_t, kNumLanes> issued_ = {};
  std::array<Clock, kNumLanes> known_;
  std::array<double, kNumLanes> idle_at_ = {};
  // Of the op being executed.
  Route route_ = {};
  Epoch epoch_;
  Clock clock_;
  int64_t bytes_ = 0, products_ = 0;
  bool uses_scratch_ = false;

  std::map<std::tuple<Pipe, Pipe, int64_t>, Flag> flags_;
  // By id: what the last holder of a get_buf token did, and who holds it now.
  std::map<int64_t, Flag> buffer_tokens_;
  // By id, and then by the core that sent them.
  std::map<int, std::map<int, std::deque<Token>>> inbox_;
  DenseMap<const FifoEnd*, Value> fifo_scales_;
  // The line that prints are adding to.
  std::string printed_;
  RegisterUnit registers_{*this};
};

template <typename T>
T& SimCore::Object(Value value) {
  const auto& object = (*this)[value].object;
  if (!object)
    machine_.findings.Stop("uninitialized", op_,
                           fmt::format("{} has no value on this path", Mention(value)));
  return std::get<T>(*object);
}

}  // namespace tileweave::pto
