#pragma once

#include <filesystem>
#include <optional>

#include "base/arithmetic.h"
#include "cli/workload.h"

namespace tileweave::cli {

enum class Operand { kA, kB };

// The operands of every rank: files in a folder, or else fixed pseudo-random values in [-1, 1).
// Any process can read any rank's, so a check needs no communication.
class Inputs {
 public:
  explicit Inputs(const Workload& workload, std::optional<std::filesystem::path> folder = {})
      : workload_(workload), folder_(std::move(folder)) {}

  // Throws unless every file is readable and has exactly the right size.
  void CheckFiles() const;

  Matrix Load(Operand operand, int rank) const;
  Matrix LoadRows(Operand operand, int rank, internal::Range rows) const;

 private:
  int64_t Rows(Operand operand) const;
  int64_t Cols(Operand operand) const;

  Workload workload_;
  std::optional<std::filesystem::path> folder_;
};

}  // namespace tileweave::cli
