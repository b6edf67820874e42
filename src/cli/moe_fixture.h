#pragma once

#include <cstdint>
#include <vector>

#include "base/function_ref.h"
#include "cli/band.h"
#include "cli/workload.h"

namespace tileweave::cli {

// One rank's operands for a MoE workload, with evenly random routes, and the ways to run it. Any
// rank can make any other's, so a check needs no communication.
class MoeFixture {
 public:
  static double BytesNeeded(const Workload& workload);

  MoeFixture(const Workload& workload, Runtime& runtime);

  void RunFused() { Run(own_); }

  // The same work for this rank's experts, as if all the tokens were at home here.
  void RunGemmAlone() { Run(local_); }

  // Moves the same bytes, and does nothing else.
  void RunWireAlone();

  // Compares every element of RunFused's result with float64.
  Verdict Check(internal::FunctionRef<void(double)> progress) const;

 private:
  struct Problem {
    std::vector<int64_t> ids;
    std::vector<float> weights;
    Matrix in;
    Matrix out;
  };

  // One slot of the rank `home`, and its position among the rows of its expert's rank.
  struct Slot {
    int home;
    int64_t token;
    float weight;
    int64_t row;
  };

  bool dispatches() const { return workload_.op != Operator::kGroupedMatmulAllToAllV; }
  bool combines() const { return workload_.op != Operator::kAllToAllVGroupedMatmul; }
  int OwnerOf(int64_t expert) const;
  int64_t IdOf(int rank, int64_t slot) const;
  Matrix WeightOf(int64_t expert, bool second) const;
  Matrix InputOf(int rank, int64_t row) const;

  std::vector<std::vector<Slot>> ListSlots() const;
  Problem Pose(internal::Range homes, bool only_local) const;
  void Run(const Problem& problem);
  Band Evaluate(int64_t expert, const std::vector<Slot>& slots) const;

  Workload workload_;
  Runtime& runtime_;
  int rank_;
  RowShard experts_;
  std::vector<std::vector<Slot>> slots_;  // By expert.
  Problem own_;
  Problem local_;
  std::vector<PackedWeight> first_;
  std::vector<PackedWeight> second_;
  std::vector<size_t> visitors_;  // To each rank, and guests from each.
  std::vector<size_t> guests_;
  internal::Buffer sent_;
  internal::Buffer received_;
};

}  // namespace tileweave::cli
