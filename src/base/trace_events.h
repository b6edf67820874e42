#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tileweave::internal {

// Writes the Trace Event Format, which Perfetto and chrome://tracing open. A rank is a process.
class TraceEvents {
 public:
  struct Argument {
    std::string_view name;
    int64_t value;
  };

  // `unit` is what a viewer shows: "ms" or "ns". `timing` says how times that were not measured
  // came about.
  explicit TraceEvents(std::string_view unit, std::string_view timing = {});

  void NameRank(int64_t rank, std::string_view name) { Name("process_name", rank, 0, name); }
  void NameTrack(int64_t rank, int track, std::string_view name) {
    Name("thread_name", rank, track, name);
  }
  // In microseconds.
  void AddSpan(int64_t rank, int track, std::string_view category, std::string_view name,
               double start, double duration, std::optional<Argument> argument = std::nullopt);

  std::string Finish() &&;

 private:
  void Name(std::string_view what, int64_t rank, int track, std::string_view name);

  std::string json_;
};

}  // namespace tileweave::internal
