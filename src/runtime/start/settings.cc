#include "runtime/start/settings.h"

#include <cmath>

#include "base/check.h"
#include "base/text.h"
#include "runtime/start/launcher_env.h"
#include "runtime/start/socket.h"
#include "runtime/team/team_state.h"

namespace tileweave::internal {
namespace {

std::optional<int> IntegerFromEnv(const char* name, int min, int max) {
  const std::optional<std::string> text = GetEnv(name);
  if (!text) return std::nullopt;
  return static_cast<int>(ParseInteger(name, *text, min, max));
}

void ResolveMembership(const RuntimeOptions& options, Settings& settings) {
  Require(options.rank.has_value() == options.world_size.has_value(),
          "only one of rank and world_size is set; set both, or neither to ask the launcher");
  // A program that numbers its own ranks may be forming any job, so no launcher speaks for it.
  const LaunchInfo launch = options.rank && options.world_size
                                ? LaunchInfo{*options.rank, *options.world_size, "", ""}
                                : ReadLauncherEnvironment();
  settings.rank = launch.rank;
  settings.size = launch.size;
  Require(settings.size >= 1 && settings.size <= kMaxRanks,
          "the world size is {}; it must be from 1 to {}", settings.size, kMaxRanks);
  Require(settings.rank >= 0 && settings.rank < settings.size,
          "the rank is {}; with a world size of {} it must be from 0 to {}", settings.rank,
          settings.size, settings.size - 1);
  settings.job_id = options.job_id.value_or(GetEnv("TILEWEAVE_JOB_ID").value_or(launch.job_id));
  settings.rendezvous =
      options.rendezvous.value_or(GetEnv("TILEWEAVE_RENDEZVOUS").value_or(launch.rendezvous));
  if (settings.size == 1 && settings.rendezvous.empty()) settings.rendezvous = "local://alone";
  Require(!settings.rendezvous.empty(),
          "a job of {} ranks has no rendezvous; set TILEWEAVE_RENDEZVOUS=tcp://host:port to an "
          "address of rank 0's host",
          settings.size);
  Endpoint{settings.rendezvous};
}

void ResolveNetwork(Settings& settings) {
  settings.host_label = GetEnv("TILEWEAVE_HOST").value_or("");
  const std::string wire = ToLower(GetEnv("TILEWEAVE_WIRE").value_or("fp32"));
  Require(wire == "fp32" || wire == "bf16", "TILEWEAVE_WIRE is '{}'; it must be fp32 or bf16",
          Printable(wire));
  settings.wire = wire == "bf16" ? DType::kBf16 : DType::kFp32;
  if (const auto megabits = IntegerFromEnv("TILEWEAVE_LINK_MBITS", 1, 10'000'000))
    settings.link_bytes_per_second = *megabits * 1e6 / 8;
}

}  // namespace

Settings ResolveSettings(const RuntimeOptions& options) {
  Settings settings;
  ResolveMembership(options, settings);

  if (options.heap_bytes) {
    settings.heap_bytes = *options.heap_bytes;
  } else if (const auto text = GetEnv("TILEWEAVE_HEAP")) {
    settings.heap_bytes = ParseBytes("TILEWEAVE_HEAP", *text);
  } else {
    settings.heap_bytes = std::max(settings.heap_bytes, MinHeapBytes(settings.size));
    settings.heap_is_default = true;
  }
  Require(settings.heap_bytes >= MinHeapBytes(settings.size) && settings.heap_bytes <= 1ULL << 50,
          "the heap is {} bytes; {} ranks need from {} to 2^50 bytes each", settings.heap_bytes,
          settings.size, MinHeapBytes(settings.size));

  if (options.timeout) {
    settings.wait.timeout = *options.timeout;
    Require(options.timeout->count() > 0, "the timeout is {} s; it must be positive",
            options.timeout->count());
  } else if (const auto text = GetEnv("TILEWEAVE_TIMEOUT")) {
    settings.wait.timeout = Seconds(ParseSeconds("TILEWEAVE_TIMEOUT", *text));
  }
  settings.wait.interrupted = options.interrupted;

  if (options.threads) {
    settings.threads = *options.threads;
    Require(settings.threads >= 1 && settings.threads <= kMaxThreads,
            "threads is {}; it must be from 1 to {}", settings.threads, kMaxThreads);
  } else {
    settings.threads = IntegerFromEnv("TILEWEAVE_THREADS", 1, kMaxThreads).value_or(0);
  }
  settings.bind = options.bind ? *options.bind : IntegerFromEnv("TILEWEAVE_BIND", 0, 1) != 0;
  ResolveNetwork(settings);
  settings.trace = options.trace.value_or(GetEnv("TILEWEAVE_TRACE").value_or(""));
  return settings;
}

}  // namespace tileweave::internal
