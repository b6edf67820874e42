// Holds a program to the facts of its ops' records, on both sides of memory planning.
#pragma once

#include "compiler/ir/effects.h"
#include "compiler/ir/program.h"

namespace tileweave::pto {

// Adds scratch tiles, and copies of inputs that the library would destroy or misread. Without
// `allocates`, it refuses an op that needs a scratch tile.
void MeetLibraryNeeds(const Instruction& op, Arch arch, bool allocates);

// The parts of vec that the library takes for itself.
class LibraryMemory {
 public:
  struct Loan {
    Operation* op;
    const Fact* fact;
    ByteRange bytes;
  };
  struct Limit {
    Operation* op;
    const Fact* fact;
    // Unless the launch asks for more, and at most.
    int64_t usual, most;
  };

  explicit LibraryMemory(const Functions& functions);

  // What an op overwrites, or the functions that a call runs.
  SmallVector<Loan, 1> LoansAt(Operation* op) const { return loans_.lookup(op); }
  bool has_loans() const { return !loans_.empty(); }
  // Of the kernels that the function is a part of; null if they have all of vec.
  const Limit* LimitOf(func::FuncOp function) const;

 private:
  DenseMap<Operation*, SmallVector<Loan, 1>> loans_;
  DenseMap<Operation*, Limit> limits_;
};

// Refuses what the library would get wrong, in a function that has all its addresses.
void CheckLibraryNeeds(func::FuncOp function, const LibraryMemory& memory);

}  // namespace tileweave::pto
