#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/buffer.h"
#include "compute/gemm.h"
#include "compute/weight.h"
#include "tileweave/matmul.h"

// The parts of a local matmul. Fused operators replace some and keep the rest.
namespace tileweave::internal {

// The checked inputs of a · b + bias.
class Operands {
 public:
  Operands(const ConstMatrixView& a, const WeightRef& b,
           const std::optional<ConstMatrixView>& bias);

  // Checks that `out` is [rows,cols] and overlaps no input.
  void CheckOutput(std::string_view name, const MatrixView& out, int64_t rows, int64_t cols) const;

  const ConstMatrixView& a() const { return a_; }
  const Weight& weight() const { return weight_; }

  // The FP32 bias from column `col` on, or null.
  const float* bias(int64_t col = 0) const { return bias_ != nullptr ? bias_ + col : nullptr; }

 private:
  ConstMatrixView a_;
  Weight weight_;
  const float* bias_ = nullptr;
  ConstMatrixView bias_view_;
  Buffer widened_bias_;
};

struct BlockShape {
  int64_t rows;
  int64_t cols;  // A multiple of kMaxPanelCols, or all.
  // How often the last block is cut in two: across its rows while it has at least `tall` and spans
  // all columns, and then across its columns. That repeats the least reading of A and the weight.
  int64_t halvings = 0;
  int64_t tall = 192;
};

// Blocks of at most that shape, row by row.
class BlockGrid {
 public:
  BlockGrid(int64_t rows, int64_t cols, BlockShape shape)
      : rows_(rows), cols_(cols), shape_(shape) {}

  std::optional<Block> Next(const Weight* weight = nullptr);

 private:
  int64_t rows_;
  int64_t cols_;
  BlockShape shape_;
  int64_t row_ = 0;
  int64_t col_ = 0;
};

class GridSchedule final : public Schedule {
 public:
  GridSchedule(int64_t rows, const Weight& weight, BlockShape shape)
      : grid_(rows, weight.cols(), shape), weight_(weight) {}

  std::optional<Block> Next() override { return grid_.Next(&weight_); }

 private:
  BlockGrid grid_;
  const Weight& weight_;
};

class MatrixSource final : public Source {
 public:
  explicit MatrixSource(const ConstMatrixView& a) : a_(a) {}

  ConstMatrixView Rows(Range rows) const override { return a_.Rows(rows.begin, rows.size); }

 private:
  ConstMatrixView a_;
};

// out = a · b + bias, on this rank alone.
void RunLocalMatmul(const Operands& operands, const MatrixView& out, Executor* executor);

}  // namespace tileweave::internal
