#include "runtime/job/trace.h"

#include <cstdio>

#include "base/bytes.h"
#include "base/output_file.h"
#include "runtime/job/timeline.h"

namespace tileweave::internal {

void Trace::Append(const Span& span) {
  const std::lock_guard lock(mutex_);
  if (spans_.size() < kMaxSpans) spans_.push_back(span);
}

void Trace::Add(Span::Kind kind, std::string_view name, int64_t begin) {
  Span span = {.kind = kind, .begin = begin, .end = Now()};
  name.copy(span.name.data(), span.name.size() - 1);
  Append(span);
}

void Trace::AddTransfer(int sender, int64_t begin, size_t bytes) {
  const int64_t now = Now();
  Append({Span::Kind::kTransfer, sender, std::min(begin, now), now, static_cast<int64_t>(bytes)});
}

void Trace::Finish(const std::vector<int>& hosts, Seconds patience) {
  const std::lock_guard lock(mutex_);
  const std::unique_ptr<Bootstrap> channel = std::move(channel_);
  if (!channel) return;
  try {
    const std::string mine(reinterpret_cast<const char*>(spans_.data()),
                           spans_.size() * sizeof(Span));
    Timeline timeline;
    for (const std::optional<std::string>& bytes : channel->Collect(mine, patience)) {
      Timeline::Rank& rank = timeline.ranks.emplace_back();
      rank.host = hosts[timeline.ranks.size() - 1];
      rank.missing = !bytes;
      if (!bytes) continue;
      rank.spans.resize(bytes->size() / sizeof(Span));
      CopyBytes(rank.spans.data(), bytes->data(), rank.spans.size() * sizeof(Span));
    }
    if (channel->rank() != 0) return;
    WriteFile(path_, timeline.ToJson());
    fmt::print(stderr, "tileweave: wrote the trace {}\n{}", path_, timeline.Summary());
  } catch (const std::exception& error) {
    Warn(fmt::format("the trace is lost: {}", error.what()));
  }
}

}  // namespace tileweave::internal
