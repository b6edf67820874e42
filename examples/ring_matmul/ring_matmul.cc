// An operator of your own, on the one-sided API: all-gather + matmul around a ring.
//
//   tileweave launch --ranks 3 -- ./ring_matmul
#include <tileweave/tileweave.h>

#include <cstdint>
#include <cstdio>
#include <vector>

namespace tw = tileweave;

namespace {

// out [R·M,N] = (every rank's a [M,K], stacked) · b. Each rank passes a shard on to its right
// before it multiplies it, so the shard travels while the product is computed.
class RingMatmul {
 public:
  RingMatmul(const tw::Team& team, int64_t m, int64_t k)
      : team_(team),
        m_(m),
        k_(k),
        shard_bytes_(m * k * sizeof(float)),
        slots_(team, kSlots * shard_bytes_),
        arrived_(team, kSlots),
        released_(team, 1) {}

  void operator()(const float* a, const tw::PackedWeight& b, const tw::MatrixView& out) {
    const int ranks = team_.size();
    const int right = (team_.rank() + 1) % ranks;
    const int left = (team_.rank() + ranks - 1) % ranks;
    const void* shard = a;
    for (int step = 0; step < ranks; ++step) {
      if (step > 0) {
        const uint64_t slot = received_ % kSlots;
        arrived_.WaitUntil(slot, received_++ / kSlots + 1, left);
        shard = static_cast<const char*>(slots_.data()) + slot * shard_bytes_;
      }
      if (step + 1 < ranks) {
        // A slot may be written again only once its reader has released it.
        const uint64_t slot = sent_ % kSlots;
        if (sent_ >= kSlots) released_.WaitUntil(0, sent_ - kSlots + 1, right);
        slots_.PutWithSignal(right, slot * shard_bytes_, shard, shard_bytes_, arrived_, slot);
        ++sent_;
      }
      const int owner = (team_.rank() + ranks - step) % ranks;
      tw::Matmul(tw::ConstMatrixView::RowMajor(shard, tw::DType::kFp32, m_, k_), b,
                 out.Rows(owner * m_, m_));
      if (step > 0) released_.Add(left, 0);
    }
    team_.Quiet();
  }

 private:
  static constexpr uint64_t kSlots = 2;

  tw::Team team_;
  int64_t m_;
  int64_t k_;
  size_t shard_bytes_;
  tw::SymmetricBuffer slots_;
  // Puts may overtake each other, so each slot has its own signal. Signals only grow, and these
  // counts carry over from call to call: nothing is ever reset.
  tw::Signals arrived_;
  tw::Signals released_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
};

std::vector<float> SmallIntegers(int64_t count, int64_t seed) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>((i * i + seed) % 7 - 3);
  return values;
}

bool Run() {
  constexpr int64_t kM = 37;
  constexpr int64_t kK = 129;
  constexpr int64_t kN = 50;
  tw::Runtime runtime;
  tw::Team& team = runtime.world();
  const std::vector<float> b = SmallIntegers(kK * kN, team.rank());
  const tw::PackedWeight packed(tw::ConstMatrixView::RowMajor(b.data(), tw::DType::kFp32, kK, kN));
  const int64_t rows = team.size() * kM;
  std::vector<float> out(rows * kN);

  RingMatmul ring_matmul(team, kM, kK);
  int64_t wrong = 0;
  for (int call = 0; call < 5; ++call) {
    ring_matmul(SmallIntegers(kM * kK, call + team.rank()).data(), packed,
                tw::MatrixView::RowMajor(out.data(), tw::DType::kFp32, rows, kN));
    for (int64_t row = 0; row < rows; ++row) {
      const std::vector<float> a = SmallIntegers(kM * kK, call + row / kM);
      for (int64_t col = 0; col < kN; ++col) {
        float expected = 0;
        for (int64_t k = 0; k < kK; ++k) expected += a[row % kM * kK + k] * b[k * kN + col];
        wrong += out[row * kN + col] != expected ? 1 : 0;
      }
    }
  }
  tw::AllReduce(team, &wrong, &wrong, 1, tw::DType::kInt64);
  if (team.rank() == 0) std::printf("%s on %d ranks\n", wrong == 0 ? "PASS" : "FAIL", team.size());
  return wrong == 0;
}

}  // namespace

int main() {
  try {
    return Run() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
