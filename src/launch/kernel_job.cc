#include "launch/kernel_job.h"

#include "base/element.h"
#include "launch/tile_services.h"
#include "runtime/access.h"
#include "runtime/team/call.h"

namespace tileweave::internal {
namespace {

constexpr int kRankWord = 2, kFirstWindowWord = 4;

int64_t WidthOf(const TileRef& tile) { return Bytes(static_cast<Element>(tile.element)); }

TileRef DenseLike(const TileRef& tile, std::vector<std::byte>& storage) {
  storage.resize(tile.rows * tile.cols * WidthOf(tile));
  return {storage.data(), tile.element, tile.rows, tile.cols, tile.cols, 1};
}

// Calls visit(offset in the tile, offset in its dense copy, bytes) for each run without gaps.
template <typename Visit>
void ForEachStretch(const TileRef& tile, const Visit& visit) {
  const int64_t width = WidthOf(tile), count = tile.rows * tile.cols;
  const int64_t run = tile.col_stride != 1 ? 1 : tile.row_stride == tile.cols ? count : tile.cols;
  for (int64_t at = 0; at < count; at += run)
    visit((at / tile.cols * tile.row_stride + at % tile.cols * tile.col_stride) * width, at * width,
          run * width);
}

}  // namespace

KernelJob::KernelJob(const Team& team) : team_(team), context_(kFirstWindowWord) {
  context_[kRankWord] = int64_t{team.size()} << 32 | team.rank();
  for (int64_t rank = 0; rank < team.size(); ++rank) context_.push_back(rank << kHopShift);
}

void KernelJob::Begin(const SharedLaunch& launch, std::string_view refusal) {
  Call::Run(
      Access::StateOf(team()), launch.name,
      {{"symmetric bytes", launch.bytes},
       {"signals", launch.signals},
       {"hash of types, constants and symmetric shapes", launch.identity}},
      [&] { Require(refusal.empty(), "{}", refusal); }, [](Call& call) { call.Synchronize(); });
  if (launch.bytes > static_cast<int64_t>(buffer_ ? buffer_->size() : 0)) {
    buffer_.reset();
    buffer_.emplace(team(), launch.bytes);
  }
  if (2 * launch.signals > std::ssize(starts_)) {
    signals_.reset();
    starts_.clear();
    first_signal_ = used_signals_ = 0;
    starts_.resize(signals_.emplace(team(), 2 * launch.signals).size());
  }
  if (!signals_) return;
  for (size_t i = first_signal_; i < first_signal_ + used_signals_; ++i)
    starts_[i] = signals_->Load(i);
  first_signal_ = starts_.size() / 2 - first_signal_;
  used_signals_ = launch.signals;
}

void KernelJob::Abort(const std::exception& error) const {
  if (team().usable()) Access::StateOf(team()).job().Abort({ErrorKind::kSystem, error.what()});
}

std::pair<int, std::byte*> KernelJob::Locate(std::byte* address) const {
  const int64_t hop = reinterpret_cast<intptr_t>(address) >> kHopShift;
  return {team().rank() + hop, address - hop * (int64_t{1} << kHopShift)};
}

// To a kernel, the signals are 32-bit words from address 0 on.
size_t KernelJob::SignalIndex(std::byte* local) const {
  return first_signal_ + reinterpret_cast<uintptr_t>(local) / sizeof(int32_t);
}

// A kernel that gets here has asked Begin for its memory and its signals.
// NOLINTBEGIN(bugprone-unchecked-optional-access)
bool KernelJob::HasArrived(std::byte* signal, int64_t least) const {
  return static_cast<int64_t>(signals_->Load(SignalIndex(signal)) - starts_[SignalIndex(signal)]) >=
         least;
}

void KernelJob::Wait(std::byte* signal, int64_t least) const {
  signals_->WaitUntil(SignalIndex(signal), starts_[SignalIndex(signal)] + least);
}

std::optional<int> Courier::Reach(TileRef& tile) const {
  const auto [rank, local] = job_.Locate(tile.data);
  if (local == tile.data) return std::nullopt;
  auto* mapped = static_cast<std::byte*>(job_.buffer_->PeerPointer(rank));
  tile.data = mapped != nullptr ? mapped + (local - job_.memory()) : local;
  return mapped != nullptr ? std::nullopt : std::optional(rank);
}

void Courier::Copy(TileRef from, TileRef to) {
  if (to.rows == 0 || to.cols == 0) return;
  const std::optional<int> source = Reach(from), target = Reach(to);
  if (!source && !target) return CopyTile(from, to);
  Flush();
  // A block's accesses to one place keep their order.
  if (unconfirmed_) job_.team().Quiet();
  unconfirmed_ = false;
  std::vector<std::byte> fetched;
  if (source) {
    const TileRef dense = DenseLike(from, fetched);
    ForEachStretch(from, [&](int64_t far, int64_t near, int64_t bytes) {
      job_.buffer_->Get(*source, from.data + far - job_.memory(), dense.data + near, bytes);
    });
    from = dense;
  }
  if (!target) return CopyTile(from, to);
  CopyTile(from, DenseLike(to, held_));
  held_rank_ = *target;
  held_offset_ = to.data - job_.memory();
  ForEachStretch(to, [&](int64_t far, int64_t near, int64_t bytes) {
    if (bytes == std::ssize(held_)) return;
    job_.buffer_->Put(held_rank_, held_offset_ + far, held_.data() + near, bytes);
    unconfirmed_ = true;
  });
  if (unconfirmed_) held_.clear();
}

void Courier::Flush() {
  if (held_.empty()) return;
  job_.buffer_->Put(held_rank_, held_offset_, held_.data(), held_.size());
  held_.clear();
  unconfirmed_ = true;
}

void Courier::Notify(std::byte* signal, int64_t amount) {
  const auto [rank, local] = job_.Locate(signal);
  if (rank != held_rank_) Flush();
  if (unconfirmed_) job_.team().Quiet();
  unconfirmed_ = false;
  if (held_.empty()) return job_.signals_->Add(rank, job_.SignalIndex(local), amount);
  job_.buffer_->PutWithSignal(rank, held_offset_, held_.data(), held_.size(), *job_.signals_,
                              job_.SignalIndex(local), amount);
  held_.clear();
}
// NOLINTEND(bugprone-unchecked-optional-access)

}  // namespace tileweave::internal
