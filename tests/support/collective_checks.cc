#include "support/collective_checks.h"

#include <algorithm>
#include <array>
#include <vector>

namespace tileweave::test {
namespace {

using Values = std::vector<uint32_t>;
constexpr DType kType = DType::kUint32;

class Check {
 public:
  Check(Team& team, size_t count, uint32_t seed)
      : team_(team),
        rank_(team.rank()),
        size_(team.size()),
        count_(count),
        seed_(seed),
        root_(static_cast<int>(seed / 2 % size_)),
        in_place_(seed % 2 == 1) {}

  std::string Run(Collective collective) {
    switch (collective) {
      case Collective::kAllReduce:
      case Collective::kReduce:
        return Reduction(collective == Collective::kAllReduce);
      case Collective::kReduceScatter:
      case Collective::kScatter:
        return Scattering(collective == Collective::kReduceScatter);
      case Collective::kAllGather:
      case Collective::kGather:
        return Gathering(collective == Collective::kAllGather);
      case Collective::kBroadcast:
        return Broadcasting();
      case Collective::kAllToAll:
      case Collective::kAllToAllV:
        return Transposing(collective == Collective::kAllToAllV);
      case Collective::kSendReceive:
        return Shifting();
      case Collective::kSendToRoot:
        return Sending();
    }
    return "no such collective";
  }

 private:
  // Appends what `rank` has at positions `first` to `first` + `count` of its input.
  void Append(Values& values, int rank, size_t first, size_t count) const {
    for (size_t i = first; i < first + count; ++i)
      values.push_back((seed_ * 64 + rank) * 2654435761U + i * (2 * rank + 1));
  }

  Values Input(int rank, size_t first, size_t count) const {
    Values values;
    values.reserve(count);
    Append(values, rank, first, count);
    return values;
  }

  Values Sum(size_t first) const {
    Values sum(count_);
    for (int rank = 0; rank < size_; ++rank) {
      const Values part = Input(rank, first, count_);
      for (size_t i = 0; i < count_; ++i) sum[i] += part[i];
    }
    return sum;
  }

  static std::string Compare(const uint32_t* result, const Values& expected) {
    for (size_t i = 0; i < expected.size(); ++i) {
      if (result[i] != expected[i]) return "element " + std::to_string(i) + " is wrong";
    }
    return "";
  }

  std::string Reduction(bool all) {
    const bool wanted = all || rank_ == root_;
    Values in = Input(rank_, 0, count_);
    Values separate(wanted ? count_ : 0);
    uint32_t* out = in_place_ ? in.data() : separate.data();
    all ? AllReduce(team_, in.data(), out, count_, kType)
        : Reduce(team_, in.data(), out, count_, kType, root_);
    return wanted ? Compare(out, Sum(0)) : Compare(in.data(), Input(rank_, 0, count_));
  }

  std::string Scattering(bool summed) {
    Values in = Input(rank_, 0, summed || rank_ == root_ ? size_ * count_ : 0);
    Values separate(count_);
    uint32_t* out = in_place_ && !in.empty() ? &in[rank_ * count_] : separate.data();
    summed ? ReduceScatter(team_, in.data(), out, count_, kType)
           : Scatter(team_, in.data(), out, count_, kType, root_);
    return Compare(out, summed ? Sum(rank_ * count_) : Input(root_, rank_ * count_, count_));
  }

  std::string Gathering(bool all) {
    const bool wanted = all || rank_ == root_;
    const Values own = Input(rank_, 0, count_);
    Values out(wanted ? size_ * count_ : 0);
    const uint32_t* in = own.data();
    if (in_place_ && !out.empty()) in = std::ranges::copy(own, &out[rank_ * count_]).out - count_;
    all ? AllGather(team_, in, out.data(), count_, kType)
        : Gather(team_, in, out.data(), count_, kType, root_);
    Values expected;
    for (int rank = 0; wanted && rank < size_; ++rank) Append(expected, rank, 0, count_);
    return Compare(out.data(), expected);
  }

  std::string Broadcasting() {
    Values data = Input(rank_, 0, count_);
    Broadcast(team_, data.data(), count_, kType, root_);
    return Compare(data.data(), Input(root_, 0, count_));
  }

  std::string Transposing(bool ragged) {
    const auto length = [&](int from, int to) {
      const std::array<size_t, 5> choices = {0, 1, count_ / 3, count_, 2 * count_};
      return ragged ? choices[(seed_ + 3 * from + from * to + to) % 5] : count_;
    };
    Values in;
    Values expected;
    std::vector<size_t> in_counts;
    std::vector<size_t> out_counts;
    for (int peer = 0; peer < size_; ++peer) {
      Append(in, rank_, peer * count_, in_counts.emplace_back(length(rank_, peer)));
      Append(expected, peer, rank_ * count_, out_counts.emplace_back(length(peer, rank_)));
    }
    Values separate(expected.size());
    // One rank alone works in place.
    uint32_t* out = in_place_ && !ragged && rank_ == root_ ? in.data() : separate.data();
    ragged ? AllToAllV(team_, in.data(), in_counts, out, out_counts, kType)
           : AllToAll(team_, in.data(), out, count_, kType);
    return Compare(out, expected);
  }

  std::string Shifting() {
    const int from = (rank_ + size_ - root_) % size_;
    const Values in = Input(rank_, 0, count_ + rank_);
    Values out(count_ + from);
    SendReceive(team_, in.data(), in.size(), (rank_ + root_) % size_, out.data(), out.size(), from,
                kType);
    return Compare(out.data(), Input(from, 0, out.size()));
  }

  std::string Sending() {
    Values data = Input(rank_, 0, count_);
    if (rank_ != root_) Send(team_, data.data(), count_, kType, root_);
    std::string faults;
    for (int from = 0; rank_ == root_ && from < size_; ++from) {
      if (from == root_) continue;
      Receive(team_, data.data(), count_, kType, from);
      faults += Compare(data.data(), Input(from, 0, count_));
    }
    return faults;
  }

  Team& team_;
  int rank_;
  int size_;
  size_t count_;
  uint32_t seed_;
  int root_;
  bool in_place_;
};

}  // namespace

std::string CheckCollective(Team& team, Collective collective, size_t count, uint32_t seed) {
  const std::string fault = Check(team, count, seed).Run(collective);
  if (fault.empty()) return "";
  return "collective " + std::to_string(static_cast<int>(collective)) + ", count " +
         std::to_string(count) + ", seed " + std::to_string(seed) + ": " + fault;
}

}  // namespace tileweave::test
