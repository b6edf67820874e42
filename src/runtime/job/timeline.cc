#include "runtime/job/timeline.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "base/trace_events.h"

namespace tileweave::internal {
namespace {

using Intervals = std::vector<std::pair<int64_t, int64_t>>;

// The time that at least one of them covers.
int64_t Covered(Intervals intervals) {
  std::ranges::sort(intervals);
  int64_t total = 0;
  int64_t reached = INT64_MIN;
  for (const auto& [begin, end] : intervals) {
    total += std::max(end, reached) - std::max(begin, reached);
    reached = std::max(reached, end);
  }
  return total;
}

Intervals IntervalsOf(const Timeline::Rank& rank, Span::Kind kind) {
  Intervals intervals;
  for (const Span& span : rank.spans) {
    if (span.kind == kind) intervals.emplace_back(span.begin, span.end);
  }
  return intervals;
}

double Milliseconds(const Timeline::Rank& rank, Span::Kind kind) {
  return static_cast<double>(Covered(IntervalsOf(rank, kind))) / 1e6;
}

}  // namespace

std::string Timeline::ToJson() const {
  constexpr std::array kCategories = {"call", "compute", "wait", "transfer"};
  TraceEvents events("ms");
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    events.NameRank(rank, fmt::format("rank {}, on the host of rank {}", rank, ranks[rank].host));
    events.NameTrack(rank, 0, "calls");
    // A transfer that was queued is drawn from when its turn came.
    std::map<int, int64_t> link_free;
    for (const Span& span : ranks[rank].spans) {
      int track = 0;
      int64_t begin = span.begin;
      std::string_view name(span.name.begin(), std::ranges::find(span.name, '\0'));
      std::optional<TraceEvents::Argument> bytes;
      if (span.kind == Span::Kind::kTransfer) {
        track = span.sender + 1;
        if (!link_free.contains(track))
          events.NameTrack(rank, track, fmt::format("from rank {}", span.sender));
        begin = std::max(begin, std::exchange(link_free[track], span.end));
        name = "transfer";
        bytes = {"bytes", static_cast<int64_t>(span.bytes)};
      }
      events.AddSpan(rank, track, kCategories.at(static_cast<size_t>(span.kind)), name,
                     static_cast<double>(begin) / 1e3, static_cast<double>(span.end - begin) / 1e3,
                     bytes);
    }
  }
  return std::move(events).Finish();
}

std::optional<double> Timeline::HiddenShare() const {
  std::map<int, Intervals> by_host;
  for (const Rank& rank : ranks) {
    for (const Span& span : rank.spans) {
      if (span.kind != Span::Kind::kTransfer) continue;
      for (const int host : {rank.host, ranks.at(span.sender).host})
        by_host[host].emplace_back(span.begin, span.end);
    }
  }
  int64_t total = 0;
  int64_t hidden = 0;
  for (const Rank& rank : ranks) {
    if (rank.missing) continue;
    const Intervals compute = IntervalsOf(rank, Span::Kind::kCompute);
    Intervals either = by_host[rank.host];
    const int64_t transfers = Covered(either);
    either.insert(either.end(), compute.begin(), compute.end());
    total += transfers;
    hidden += transfers + Covered(compute) - Covered(either);
  }
  if (total == 0) return std::nullopt;
  return static_cast<double>(hidden) / static_cast<double>(total);
}

int Timeline::SlowestRank() const {
  const auto waited = [](const Rank& rank) {
    return std::pair(rank.missing, Milliseconds(rank, Span::Kind::kWait));
  };
  return static_cast<int>(std::ranges::min_element(ranks, {}, waited) - ranks.begin());
}

std::string Timeline::Summary() const {
  const std::optional<double> hidden = HiddenShare();
  std::string text =
      hidden ? fmt::format("  communication hidden behind computation: {:.0f}%\n", 100 * *hidden)
             : "  no message of 1 KiB or more crossed a network\n";
  const Rank& slowest = ranks[SlowestRank()];
  double longest = 0;
  std::vector<int> missing;
  bool full = false;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    longest = std::max(longest, Milliseconds(ranks[rank], Span::Kind::kWait));
    full |= ranks[rank].spans.size() == Trace::kMaxSpans;
    if (ranks[rank].missing) missing.push_back(static_cast<int>(rank));
  }
  text += fmt::format(
      "  slowest rank: {}, which computed for {:.1f} ms and waited for {:.1f} ms; the most that a "
      "rank waited was {:.1f} ms\n",
      SlowestRank(), Milliseconds(slowest, Span::Kind::kCompute),
      Milliseconds(slowest, Span::Kind::kWait), longest);
  if (!missing.empty()) text += fmt::format("  nothing came from {}\n", FormatRanks(missing));
  if (full)
    text += fmt::format("  only the first {} spans of a rank were kept\n", Trace::kMaxSpans);
  return text;
}

}  // namespace tileweave::internal
