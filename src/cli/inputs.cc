#include "cli/inputs.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "base/check.h"
#include "base/dtype.h"
#include "base/hash.h"
#include "compute/formats/quantize.h"
#include "ops/dense_rows.h"

namespace tileweave::cli {
namespace {

namespace fs = std::filesystem;

fs::path FileOf(const fs::path& folder, Operand operand, int rank) {
  return folder / fmt::format("rank_{}_{}.bin", rank, operand == Operand::kA ? 'a' : 'b');
}

std::string GuessMistake(const fs::path& path, uintmax_t bytes, uintmax_t elements) {
  std::array<char, 6> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  if (std::string_view(start.data(), start.size()) == "\x93NUMPY") {
    return "; it is a .npy file, so write it with tofile() instead";
  }
  if (elements == 0 || bytes % elements != 0) return "";
  const uintmax_t width = bytes / elements;
  return width == 2 || width == 4 || width == 8
             ? fmt::format("; it would fit {}-bit elements, so check --dtype", 8 * width)
             : "";
}

}  // namespace

void Generate(uint64_t stream, int64_t first, const MatrixView& out, float scale) {
  std::array<float, 4096> values;
  const int64_t total = out.rows * out.cols;
  const auto flat = MatrixView::RowMajor(out.data, out.dtype, 1, total);
  for (int64_t done = 0; done < total; done += std::ssize(values)) {
    const int64_t count = std::min<int64_t>(std::ssize(values), total - done);
    for (int64_t i = 0; i < count; ++i) {
      const auto bits =
          static_cast<int32_t>(internal::Mix((stream << 48) + first + done + i) >> 40);
      values[i] = (static_cast<float>(bits) * 0x1p-23F - 1) * scale;
    }
    CopyMatrix(ConstMatrixView::RowMajor(values.data(), DType::kFp32, 1, count),
               flat.Slice(0, 1, done, count));
  }
}

Matrix AsStored(Matrix values, Operand operand, std::optional<Format> format) {
  if (!format) return values;
  Matrix result(DType::kFp32, values.view().rows, values.view().cols);
  if (operand == Operand::kB) {
    PackedWeight(values.view(), format).Unpack(result.view());
  } else {
    const internal::DenseRows stored(*format, values.view().rows, values.view().cols);
    CopyRows(values.view(), stored.view());
    CopyRows(stored.view(), result.view());
  }
  return result;
}

int64_t Inputs::Rows(Operand operand) const {
  const int64_t pieces = workload_.op == Operator::kAllToAllMatmul ? workload_.ranks : 1;
  return operand == Operand::kA ? workload_.shape.m * pieces : workload_.shape.k;
}

int64_t Inputs::Cols(Operand operand) const {
  const int64_t pieces = workload_.op == Operator::kAllToAllMatmul ? workload_.ranks : 1;
  return operand == Operand::kA ? workload_.shape.k / pieces : workload_.shape.n;
}

void Inputs::CheckFiles() const {
  if (!folder_) return;
  for (int rank = 0; rank < workload_.ranks; ++rank) {
    for (const Operand operand : {Operand::kA, Operand::kB}) {
      const fs::path path = FileOf(*folder_, operand, rank);
      std::error_code error;
      const uintmax_t bytes = fs::file_size(path, error);
      internal::Require(!error, "cannot read {}: {}", path.string(), error.message());
      if (!std::ifstream(path)) internal::ThrowErrno("cannot read " + path.string());
      const auto elements = static_cast<uintmax_t>(Rows(operand) * Cols(operand));
      internal::Require(bytes == elements * SizeOf(workload_.dtype),
                        "{} has {} bytes, but [{},{}] raw {} values are {} bytes{}", path.string(),
                        bytes, Rows(operand), Cols(operand), Name(workload_.dtype),
                        elements * SizeOf(workload_.dtype), GuessMistake(path, bytes, elements));
    }
  }
}

Matrix Inputs::Load(Operand operand, int rank) const {
  return LoadRows(operand, rank, {0, Rows(operand)});
}

Matrix Inputs::LoadRows(Operand operand, int rank, internal::Range rows) const {
  Matrix matrix(workload_.dtype, rows.size, Cols(operand));
  const int64_t first = rows.begin * Cols(operand);
  if (!folder_) {
    Generate(2 * rank + static_cast<int>(operand) + 1, first, matrix.view());
    return matrix;
  }
  const fs::path path = FileOf(*folder_, operand, rank);
  std::ifstream file(path, std::ios::binary);
  file.seekg(first * internal::Width(workload_.dtype));
  file.read(static_cast<char*>(matrix.data()), static_cast<std::streamsize>(matrix.bytes()));
  internal::Require(file.good(), "cannot read all of {}", path.string());
  return matrix;
}

}  // namespace tileweave::cli
