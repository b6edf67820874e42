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

// A checked `a`, quantized first if that is asked for.
class Input {
 public:
  Input(std::string_view name, const Activations& given, std::optional<Format> format,
        Executor* executor);

  const Activations& view() const { return view_; }

 private:
  Activations view_;
  Buffer storage_;
};

// A checked bias, in FP32. Each weight that shares it has a row.
class Bias {
 public:
  Bias(std::string_view name, const std::optional<ConstMatrixView>& given, int64_t rows,
       int64_t cols);

  const ConstMatrixView& given() const { return given_; }

  // Null if there is none.
  const float* At(int64_t row, int64_t col) const {
    return static_cast<const float*>(values_.At(row, col));
  }

 private:
  ConstMatrixView given_;
  ConstMatrixView values_;
  Buffer storage_;
};

// Checks that `out` overlaps neither a weight nor its bias.
void CheckApartFrom(std::string_view name, const MatrixView& out, const Weight& weight,
                    const Bias& bias);

// The checked inputs of a · b + bias.
class Operands {
 public:
  // K is the width of so many `a`, side by side.
  Operands(const Activations& a, const WeightRef& b, const MatmulOptions& options,
           int64_t pieces = 1);

  // Checks that `out` is [rows,cols] and overlaps no input.
  void CheckOutput(std::string_view name, const MatrixView& out, int64_t rows, int64_t cols) const;

  const Activations& a() const { return a_.view(); }
  const Weight& weight() const { return weight_; }

  // The FP32 bias from column `col` on, or null.
  const float* bias(int64_t col = 0) const { return bias_.At(0, col); }

 private:
  Weight weight_;
  Input a_;
  Bias bias_;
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
  explicit MatrixSource(const Activations& a) : a_(a) {}

  Activations Rows(Range rows) const override { return a_.Rows(rows.begin, rows.size); }

 private:
  Activations a_;
};

class MatrixSink final : public Sink {
 public:
  MatrixSink(const MatrixView& out, const Operands& operands) : out_(out), operands_(operands) {}

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override;

 private:
  MatrixView out_;
  const Operands& operands_;
};

// out = a · b + bias, on this rank alone.
void RunLocalMatmul(const Operands& operands, const MatrixView& out, Executor* executor);

}  // namespace tileweave::internal
