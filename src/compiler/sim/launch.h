// What is run, on which cores, and with which arguments.
#pragma once

#include "compiler/sim/machine.h"

namespace tileweave::pto {

// One kernel: a function for all cores, or one for each kind.
struct Launch {
  func::FuncOp cube, vector, any;
  int vector_cores = 0;

  // The one whose arguments are meant by a position.
  func::FuncOp main() const;
};

// The ops of those functions, of which some may be null, and of all that they call.
std::vector<Operation*> Reachable(const Functions& functions, ArrayRef<func::FuncOp> roots);

// Those of the file, or the one that `options.kernel` names.
std::vector<Launch> FindLaunches(const Machine& machine);

// Makes the global memory of all ranks, and says what was made up.
void BindMemory(Machine& machine, const Launch& launch, std::vector<std::string>& remarks);

// The arguments of a function on one core. With `remarks`, says what was made up.
SmallVector<Datum> BindArguments(Machine& machine, func::FuncOp function, int rank, int block,
                                 int subblock, std::vector<std::string>* remarks);

// The argument whose memory that at `position` is: itself, unless it is given as `argN`.
size_t OwnerOf(const SimOptions& options, size_t position);

// On such an argument, its name, which printed IR would lose.
constexpr StringRef kIdentityAttr = "tileweave.identity";

// Such as "rank" or "subblock_idx", if a scalar argument is each core's own; otherwise empty.
StringRef IdentityOf(const SimOptions& options, BlockArgument argument, int rank = 0);

// After the run.
Probe ProbeOf(Machine& machine, const Launch& launch);

// For a pointer or a view.
Array Zeros(BlockArgument argument, ArrayRef<int64_t> shape);

// An array as the memory of that argument holds it.
std::string BytesOf(const Array& array, func::FuncOp function, size_t position);

// The contents of an argument on one rank, after the run. Says if it has gaps.
Array OutputOf(Machine& machine, const Launch& launch, size_t position, int rank,
               std::vector<std::string>& remarks);

}  // namespace tileweave::pto
