#pragma once

#include <filesystem>
#include <optional>

#include "base/arithmetic.h"
#include "cli/workload.h"

namespace tileweave::cli {

enum class Operand { kA, kB };

// Fixed pseudo-random values in [-scale, scale), for a dense matrix that begins at element `first`
// of a stream.
void Generate(uint64_t stream, int64_t first, const MatrixView& out, float scale = 1);

// The values that an operand stands for once it is stored in `format`. Scales run along its rows if
// it is `a`, and along its columns if it is `b`.
Matrix AsStored(Matrix values, Operand operand, std::optional<Format> format);

// The operands of every rank: files in a folder, or else fixed pseudo-random values in [-1, 1).
// Any process can read any rank's, so a check needs no communication.
class Inputs {
 public:
  explicit Inputs(const Workload& workload, std::optional<std::filesystem::path> folder = {})
      : workload_(workload), folder_(std::move(folder)) {}

  bool are_random() const { return !folder_; }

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
