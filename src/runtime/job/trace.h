#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/job/wait_policy.h"
#include "runtime/start/bootstrap.h"

namespace tileweave::internal {

struct Span {
  enum class Kind : int32_t { kCall, kCompute, kWait, kTransfer };

  Kind kind = Kind::kCall;
  int32_t sender = 0;  // Of a transfer, which its receiver records.
  // Nanoseconds since the job began, on a clock that all ranks share to within the link's latency.
  int64_t begin = 0;
  int64_t end = 0;
  int64_t bytes = 0;
  std::array<char, 32> name{};
};

// One rank's spans. Thread-safe.
class Trace {
 public:
  // Later ones are dropped.
  static constexpr size_t kMaxSpans = 500'000;

  // `path` matters only on rank 0.
  Trace(std::string path, Clock::time_point origin) : path_(std::move(path)), origin_(origin) {}

  int64_t Now() const { return std::chrono::nanoseconds(Clock::now() - origin_).count(); }

  // These end now.
  void Add(Span::Kind kind, std::string_view name, int64_t begin);
  void AddTransfer(int sender, int64_t begin, size_t bytes);

  // Keeps the channel of start-up, which unlike the transport still works after a failure.
  void SetChannel(std::unique_ptr<Bootstrap> channel) { channel_ = std::move(channel); }

  // Hands the spans to rank 0, which waits for them at most for `patience`, writes the file and
  // prints a summary. `hosts` has each rank's. Only the first call has effect. Does not throw.
  void Finish(const std::vector<int>& hosts, Seconds patience);

 private:
  void Append(const Span& span);

  std::string path_;
  Clock::time_point origin_;
  std::mutex mutex_;
  std::vector<Span> spans_;
  std::unique_ptr<Bootstrap> channel_;
};

// A span for the lifetime of this object. Without a trace it costs two tests of a pointer.
class TraceScope {
 public:
  TraceScope(Trace* trace, Span::Kind kind, std::string_view name)
      : trace_(trace), kind_(kind), name_(name), begin_(trace != nullptr ? trace->Now() : 0) {}
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;
  ~TraceScope() {
    if (trace_ != nullptr) trace_->Add(kind_, name_, begin_);
  }

 private:
  Trace* trace_;
  Span::Kind kind_;
  std::string_view name_;
  int64_t begin_;
};

}  // namespace tileweave::internal
