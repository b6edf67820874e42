#include "cli/moe_fixture.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <tuple>

#include "base/activations.h"
#include "base/hash.h"
#include "cli/inputs.h"
#include "compute/microkernels.h"

namespace tileweave::cli {
namespace {

// Inputs take the streams from 1, and weights those from here.
constexpr uint64_t kWeightStreams = 1 << 14;

float RoutingWeight(int rank, int64_t slot) {
  return static_cast<float>((slot + rank) % 7 + 1) / 8;
}

Band Gated(const Band& gate_up) {
  Band hidden(gate_up.rows, gate_up.cols / 2);
  for (int64_t i = 0; i < hidden.rows; ++i) {
    const double* row = gate_up.sums.data() + i * gate_up.cols;
    const double* noise = gate_up.noise.data() + i * gate_up.cols;
    for (int64_t j = 0, up = hidden.cols; j < hidden.cols; ++j, ++up) {
      const double gate = row[j] / (1 + std::exp(-row[j]));
      hidden.sums[i * hidden.cols + j] = gate * row[up];
      // The slope of SiLU is at most 1.1.
      hidden.noise.push_back(1.1 * std::abs(row[up]) * noise[j] + std::abs(gate) * noise[up]);
    }
  }
  return hidden;
}

// The noise of the first product passes through the second.
void CarryNoise(const Band& hidden, Band& result) {
  for (int64_t i = 0; i < result.rows && hidden.cols > 0; ++i) {
    const double* noise = hidden.noise.data() + i * hidden.cols;
    const double mean_square = std::inner_product(noise, noise + hidden.cols, noise, 0.0) /
                               static_cast<double>(hidden.cols);
    for (int64_t j = 0; j < result.cols; ++j)
      result.noise[i * result.cols + j] += std::sqrt(mean_square * result.col_norms[j]);
  }
}

// Rounding each row of `hidden` to int8 moves each of its values by up to half a step.
void AllowForInt8(const Band& hidden, const ConstMatrixView& down, Band& result) {
  for (int64_t i = 0; i < hidden.rows; ++i) {
    double largest = 0;
    for (int64_t k = 0; k < hidden.cols; ++k)
      largest = std::max(largest, std::abs(hidden.sums[i * hidden.cols + k]));
    for (int64_t j = 0; j < down.cols; ++j)
      result.allowances[i * down.cols + j] =
          largest / 254 * std::sqrt(result.col_norms[j] * static_cast<double>(down.rows));
  }
}

}  // namespace

double MoeFixture::BytesNeeded(const Workload& workload) {
  const auto k = static_cast<double>(workload.shape.k + 64);
  const auto n = static_cast<double>(workload.shape.n + 64);
  const auto experts = static_cast<double>(workload.experts);
  const double slots = static_cast<double>(workload.shape.m) *
                       static_cast<double>(workload.top_k + 1) * workload.ranks;
  return 12 * (experts / workload.ranks + 4) * k * n + 48 * slots * (k + n) + 32 * experts;
}

MoeFixture::MoeFixture(const Workload& workload, Runtime& runtime)
    : workload_(workload),
      runtime_(runtime),
      rank_(runtime.world().rank()),
      experts_(ShardOfRows(workload.experts, workload.ranks, rank_)),
      slots_(ListSlots()),
      own_(Pose({rank_, 1}, false)),
      local_(Pose({0, workload.ranks}, true)),
      visitors_(workload.ranks),
      guests_(workload.ranks) {
  for (int64_t expert = experts_.first; expert < experts_.first + experts_.count; ++expert) {
    first_.emplace_back(WeightOf(expert, false).view(), workload.weights);
    if (workload.op == Operator::kMoeFfn)
      second_.emplace_back(WeightOf(expert, true).view(), workload.weights);
  }
  std::set<std::tuple<int, int, int64_t>> journeys;
  for (int64_t expert = 0; expert < workload.experts; ++expert) {
    const int owner = OwnerOf(expert);
    for (const Slot& slot : slots_[expert]) {
      if ((slot.home == rank_) == (owner == rank_) ||
          !journeys.emplace(slot.home, owner, slot.token).second)
        continue;
      ++(slot.home == rank_ ? visitors_[owner] : guests_[slot.home]);
    }
  }
}

int MoeFixture::OwnerOf(int64_t expert) const {
  int owner = 0;
  while (owner + 1 < workload_.ranks &&
         ShardOfRows(workload_.experts, workload_.ranks, owner + 1).first <= expert)
    ++owner;
  return owner;
}

// A token's experts differ, unless there are too few.
int64_t MoeFixture::IdOf(int rank, int64_t slot) const {
  const uint64_t random = internal::Mix((uint64_t{1} + rank) << 40 | slot / workload_.top_k);
  const auto experts = static_cast<uint64_t>(workload_.experts);
  uint64_t step = (random >> 32) % experts;
  while (std::gcd(step, experts) != 1) ++step;
  return static_cast<int64_t>((random % experts + slot % workload_.top_k * step) % experts);
}

// Scaled as a model's are, so that results stay near 1.
Matrix MoeFixture::WeightOf(int64_t expert, bool second) const {
  const auto [m, k, n] = workload_.shape;
  Matrix weight(workload_.dtype, second ? n : k,
                second ? k : (workload_.op == Operator::kMoeFfn ? 2 * n : n));
  const auto depth = static_cast<float>(weight.view().rows + 1);
  Generate(kWeightStreams + (second ? 1 : 0), expert * 2 * k * n, weight.view(),
           3 / std::sqrt(depth));
  return weight;
}

Matrix MoeFixture::InputOf(int rank, int64_t row) const {
  Matrix input(workload_.dtype, 1, workload_.shape.k);
  Generate(rank + 1, row * workload_.shape.k, input.view());
  return input;
}

std::vector<std::vector<MoeFixture::Slot>> MoeFixture::ListSlots() const {
  std::vector<std::vector<Slot>> slots(workload_.experts);
  for (int home = 0; home < workload_.ranks; ++home) {
    for (int64_t slot = 0; slot < workload_.ProductRows(); ++slot)
      slots[IdOf(home, slot)].push_back(
          {home, slot / workload_.top_k, RoutingWeight(home, slot), 0});
  }
  std::vector<int64_t> rows(workload_.ranks);
  for (int64_t expert = 0; expert < workload_.experts; ++expert) {
    for (int64_t& next = rows[OwnerOf(expert)]; Slot & slot : slots[expert]) slot.row = next++;
  }
  return slots;
}

MoeFixture::Problem MoeFixture::Pose(internal::Range homes, bool only_local) const {
  const auto [m, k, n] = workload_.shape;
  int64_t rows = 0;
  for (int64_t i = 0; i < experts_.count; ++i) rows += std::ssize(slots_[experts_.first + i]);
  Problem problem = {{},
                     {},
                     Matrix(workload_.dtype, dispatches() ? homes.size * m : rows, k),
                     Matrix(workload_.dtype, combines() ? homes.size * m : rows,
                            workload_.op == Operator::kMoeFfn ? k : n)};
  Generate(rank_ + 1, 0, problem.in.view());
  for (auto home = static_cast<int>(homes.begin); home < homes.end(); ++home) {
    for (int64_t slot = 0; slot < workload_.ProductRows(); ++slot) {
      const int64_t id = IdOf(home, slot);
      problem.ids.push_back(only_local && OwnerOf(id) != rank_ ? -1 : id);
      problem.weights.push_back(RoutingWeight(home, slot));
    }
  }
  return problem;
}

void MoeFixture::Run(const Problem& problem) {
  const Routes routes = {workload_.experts, std::ssize(problem.ids) / workload_.top_k,
                         workload_.top_k, problem.ids, problem.weights};
  const std::vector<WeightRef> first(first_.begin(), first_.end());
  const std::vector<WeightRef> second(second_.begin(), second_.end());
  const MoeOptions options = {.activations = workload_.activations};
  if (workload_.op == Operator::kMoeFfn)
    return MoeFfn(runtime_.world(), routes, problem.in.view(), {first}, {second},
                  problem.out.view(), Gating::kSwiGlu, options);
  (combines() ? GroupedMatmulAllToAllV : AllToAllVGroupedMatmul)(
      runtime_.world(), routes, problem.in.view(), {first}, problem.out.view(), options);
}

void MoeFixture::RunWireAlone() {
  const auto move = [&](std::vector<size_t> sends, std::vector<size_t> receives,
                        int64_t row_bytes) {
    for (size_t& count : sends) count *= row_bytes;
    for (size_t& count : receives) count *= row_bytes;
    AllToAllV(runtime_.world(), sent_.Reserve<std::byte>(std::reduce(sends.begin(), sends.end())),
              sends, received_.Reserve<std::byte>(std::reduce(receives.begin(), receives.end())),
              receives, DType::kUint8);
  };
  const Format format = workload_.activations.value_or(internal::FormatOf(workload_.dtype));
  if (dispatches()) move(visitors_, guests_, internal::RowBytes(format, workload_.shape.k));
  if (combines()) move(guests_, visitors_, internal::RowBytes(Format::kFp32, own_.out.view().cols));
}

Band MoeFixture::Evaluate(int64_t expert, const std::vector<Slot>& slots) const {
  Matrix inputs(workload_.dtype, std::ssize(slots), workload_.shape.k);
  for (int64_t i = 0; const Slot& slot : slots) {
    const Matrix input =
        dispatches() ? InputOf(slot.home, slot.token) : InputOf(OwnerOf(expert), slot.row);
    CopyMatrix(input.view(), inputs.view().Rows(i++, 1));
  }
  const Matrix first = AsStored(WeightOf(expert, false), Operand::kB, workload_.weights);
  Band result(std::ssize(slots), first.view().cols);
  AddProduct(AsStored(std::move(inputs), Operand::kA, workload_.activations).view(), first.view(),
             runtime_.executor(), result);
  result.allowances.resize(result.sums.size());
  EstimateNoise(result);
  if (workload_.op != Operator::kMoeFfn) return result;
  const Band hidden = Gated(result);
  const Matrix down = AsStored(WeightOf(expert, true), Operand::kB, workload_.weights);
  result = Band(hidden.rows, down.view().cols);
  AddProduct(hidden.view(), down.view(), runtime_.executor(), result);
  result.allowances.resize(result.sums.size());
  EstimateNoise(result);
  CarryNoise(hidden, result);
  const Format rounded = internal::WorthwhileFormat(workload_.activations.value_or(Format::kFp32),
                                                    workload_.WeightFormat(), hidden.cols);
  if (rounded != Format::kFp32) AllowForInt8(hidden, down.view(), result);
  return result;
}

Verdict MoeFixture::Check(internal::FunctionRef<void(double)> progress) const {
  Band expected(own_.out.view().rows, own_.out.view().cols);
  expected.terms = workload_.shape.k;
  expected.allowances.resize(expected.sums.size());
  expected.noise.resize(expected.sums.size());
  for (int64_t expert = 0; expert < workload_.experts; ++expert) {
    std::vector<Slot> slots = slots_[expert];
    std::erase_if(slots, [&](const Slot& slot) {
      return (combines() ? slot.home : OwnerOf(expert)) != rank_;
    });
    if (slots.empty()) continue;
    const Band part = Evaluate(expert, slots);
    for (int64_t from = 0; const Slot& slot : slots) {
      const double weight = combines() ? slot.weight : 1;
      for (int64_t j = 0, to = (combines() ? slot.token : slot.row) * part.cols; j < part.cols;
           ++j, ++from, ++to) {
        expected.sums[to] += weight * part.sums[from];
        expected.allowances[to] += weight * part.allowances[from];
        expected.noise[to] += weight * part.noise[from];
      }
    }
    progress(static_cast<double>(expert + 1) / static_cast<double>(workload_.experts));
  }
  Verdict verdict;
  Compare(expected, own_.out.view(), 0, verdict);
  return verdict;
}

}  // namespace tileweave::cli
