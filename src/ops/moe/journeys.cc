#include "ops/moe/journeys.h"

#include <algorithm>

#include "base/parallel.h"
#include "compute/convert.h"
#include "compute/formats/quantize.h"
#include "compute/isa.h"

namespace tileweave::internal {
namespace {

// The rows that are worth a thread.
int64_t GrainOf(int64_t cols) { return CeilDiv<int64_t>(32768, cols + 1); }

std::vector<int64_t> VisitorStarts(const Call& call, const Routing& routing) {
  std::vector<int64_t> starts(call.size() + 1);
  for (int member = 0; member < call.size(); ++member)
    starts[member + 1] =
        starts[member] + (member == call.rank() ? 0 : std::ssize(routing.Visitors(member)));
  return starts;
}

}  // namespace

TravellingRows::TravellingRows(const Call& call, const Routing& routing, Format format,
                               int64_t cols)
    : routing_(routing),
      starts_(VisitorStarts(call, routing)),
      visitors_(format, starts_.back(), cols),
      guests_(format, routing.guests(), cols) {}

PartExchange TravellingRows::Exchange(Call& call, bool homeward) const {
  const int64_t width = guests_.row_bytes();
  std::vector<Range> visitors(call.size());
  std::vector<Range> guests(call.size());
  for (int member = 0; member < call.size(); ++member) {
    const Range rows = routing_.GuestsFrom(member);
    visitors[member] = {starts_[member] * width, (starts_[member + 1] - starts_[member]) * width};
    guests[member] = {rows.begin * width, rows.size * width};
  }
  const auto longest = static_cast<size_t>(routing_.most_visitors() * width);
  if (homeward) return {call, {guests_.data(), visitors_.data(), guests, visitors, longest}};
  return {call, {visitors_.data(), guests_.data(), visitors, guests, longest}};
}

Outbound::Outbound(Call& call, const Routing& routing, const Activations& tokens,
                   Executor& executor)
    : tokens_(tokens),
      own_guests_(routing.GuestsFrom(call.rank())),
      own_tokens_(routing.Visitors(call.rank())),
      rows_(call, routing, tokens.format(), tokens.cols()),
      exchange_(rows_.Exchange(call, /*homeward=*/false)) {
  for (int member = 0; member < call.size(); ++member) {
    if (member == call.rank()) continue;
    const std::span visitors = routing.Visitors(member);
    ParallelFor(executor, std::ssize(visitors), GrainOf(tokens.cols()), [&](Range part) {
      for (int64_t i = part.begin; i < part.end(); ++i)
        CopyRows(tokens.Rows(visitors[i], 1), rows_.Visitor(member, i));
    });
  }
  exchange_.Release();
}

Activations Outbound::Guest(int64_t guest) const {
  if (!own_guests_.Contains(guest)) return rows_.guests().Rows(guest, 1);
  return tokens_.Rows(own_tokens_[guest - own_guests_.begin], 1);
}

Homebound::Homebound(Call& call, const Routing& routing, int64_t cols, DType wire,
                     Executor& executor)
    : call_(call),
      routing_(routing),
      executor_(executor),
      rows_(call, routing, FormatOf(wire), cols),
      wide_(Format::kFp32, wire == DType::kFp32 ? 0 : routing.guests(), cols),
      sums_((wire == DType::kFp32 ? rows_.guests() : wide_.view()).floats()),
      exchange_(rows_.Exchange(call, /*homeward=*/true)) {
  ParallelFor(executor, sums_.rows, GrainOf(cols), [&](Range part) {
    std::fill_n(static_cast<float*>(sums_.At(part.begin, 0)), part.size * cols, 0.0F);
  });
}

void Homebound::Add(int64_t row, int64_t col, const ConstMatrixView& values,
                    const float* bias) const {
  const auto [guest, weight] = routing_.rows()[row];
  ActiveIsa().vector->add_scaled(static_cast<const float*>(values.data), bias, weight, values.cols,
                                 static_cast<float*>(sums_.At(guest, col)));
}

void Homebound::Prefetch(int64_t row, Range cols) const {
  const auto* sums = static_cast<const std::byte*>(sums_.data) +
                     routing_.rows()[row].guest * sums_.cols * sizeof(float);
  for (size_t at = cols.begin * sizeof(float); at < cols.end() * sizeof(float); at += kCacheLine)
    __builtin_prefetch(sums + at, 1, 2);
}

void Homebound::Depart() {
  for (int member = 0; member < call_.size() && wide_.view().rows() > 0; ++member) {
    const Range guests = routing_.GuestsFrom(member);
    if (member == call_.rank()) continue;
    CopyInParallel(&executor_, sums_.Rows(guests.begin, guests.size),
                   rows_.guests().Rows(guests.begin, guests.size));
  }
  exchange_.Release();
}

void Homebound::Finish(const MatrixView& out) {
  exchange_.Finish();
  const int64_t own_guests = routing_.GuestsFrom(call_.rank()).begin;
  ParallelFor(executor_, out.rows, GrainOf(out.cols), [&](Range tokens) {
    std::vector<float> total(out.cols);
    std::vector<float> part(out.cols);
    const auto view = [&](std::vector<float>& row) {
      return MatrixView::RowMajor(row.data(), DType::kFp32, 1, out.cols);
    };
    for (int64_t token = tokens.begin; token < tokens.end(); ++token) {
      std::ranges::fill(total, 0.0F);
      for (int member = 0; member < call_.size(); ++member) {
        const std::span visitors = routing_.Visitors(member);
        const int64_t index = std::ranges::lower_bound(visitors, token) - visitors.begin();
        if (index == std::ssize(visitors) || visitors[index] != token) continue;
        Convert(member == call_.rank() ? sums_.Rows(own_guests + index, 1)
                                       : rows_.Visitor(member, index).floats(),
                view(part));
        ActiveIsa().vector->add_scaled(part.data(), nullptr, 1, out.cols, total.data());
      }
      Convert(view(total), out.Rows(token, 1));
    }
  });
}

}  // namespace tileweave::internal
