#include "blas.h"

#include <dlfcn.h>

#include "base/check.h"

namespace tileweave::bench {
namespace {

constexpr int kRowMajor = 101;
constexpr int kNoTranspose = 111;
constexpr int kTranspose = 112;

// Both libraries define the same symbols, so they are loaded apart.
struct Library {
  Library(const char* label, const char* file) : name(label) {
    void* handle = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    if (handle == nullptr) internal::Throw(ErrorKind::kSystem, "{}; run scripts/setup", dlerror());
    sgemm = reinterpret_cast<decltype(sgemm)>(dlsym(handle, "cblas_sgemm"));
    sgemv = reinterpret_cast<decltype(sgemv)>(dlsym(handle, "cblas_sgemv"));
    internal::Require(sgemm != nullptr && sgemv != nullptr, "{} has no CBLAS interface", file);
  }

  std::string name;
  void (*sgemm)(int, int, int, int, int, int, float, const void*, int, const void*, int, float,
                void*, int);
  void (*sgemv)(int, int, int, int, float, const void*, int, const void*, int, float, void*, int);
};

void Multiply(const Library& library, bool by_gemv, const ConstMatrixView& a,
              const ConstMatrixView& stored, bool transposed, const MatrixView& out) {
  const auto rows = static_cast<int>(stored.rows);
  const auto cols = static_cast<int>(stored.cols);
  const auto k = static_cast<int>(a.cols);
  const auto n = static_cast<int>(out.cols);
  if (!by_gemv) {
    library.sgemm(kRowMajor, kNoTranspose, transposed ? kTranspose : kNoTranspose,
                  static_cast<int>(a.rows), n, k, 1, a.data, k, stored.data, cols, 0, out.data, n);
    return;
  }
  for (int64_t row = 0; row < a.rows; ++row) {
    library.sgemv(kRowMajor, transposed ? kNoTranspose : kTranspose, rows, cols, 1, stored.data,
                  cols, a.At(row, 0), 1, 0, out.At(row, 0), 1);
  }
}

}  // namespace

std::vector<BlasGemm> BlasGemms(const ConstMatrixView& b, int64_t rows) {
  static const std::array kLibraries = {Library("openblas", "libopenblas.so.0"),
                                        Library("blis", "libblis.so.4")};
  std::vector<BlasGemm> gemms;
  for (const bool transposed : {false, true}) {
    const ConstMatrixView source = transposed ? b.Transposed() : b;
    const auto copies =
        std::make_shared<cli::Rotation<cli::Matrix>>(b.rows * b.cols * sizeof(float), [&] {
          cli::Matrix copy(DType::kFp32, source.rows, source.cols);
          CopyMatrix(source, copy.view());
          return copy;
        });
    for (const Library& library : kLibraries) {
      for (const bool by_gemv : {false, true}) {
        if (by_gemv ? rows > 2 : rows == 1) continue;
        gemms.push_back({fmt::format("{} {} {}", library.name, by_gemv ? "gemv" : "gemm",
                                     transposed ? "[N,K]" : "[K,N]"),
                         [=, &library](const ConstMatrixView& a, const MatrixView& out) {
                           Multiply(library, by_gemv, a, copies->Next().view(), transposed, out);
                         }});
      }
    }
  }
  return gemms;
}

}  // namespace tileweave::bench
