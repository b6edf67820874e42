#include "base/trace_events.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace tileweave::internal {
namespace {

// Names come from users, and may have been cut in the middle of a character.
std::string Quoted(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

TraceEvents::TraceEvents(std::string_view unit, std::string_view timing)
    : json_(fmt::format(R"({{"tileweaveVersion":1,"displayTimeUnit":{},)", Quoted(unit))) {
  if (!timing.empty()) json_ += fmt::format(R"("otherData":{{"timing":{}}},)", Quoted(timing));
  json_ += R"("traceEvents":[)";
}

void TraceEvents::Name(std::string_view what, int64_t rank, int track, std::string_view name) {
  json_ += '\n';
  json_ += fmt::format(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}},)", what,
                       rank, track, Quoted(name));
}

void TraceEvents::AddSpan(int64_t rank, int track, std::string_view category, std::string_view name,
                          double start, double duration, std::optional<Argument> argument) {
  json_ += '\n';
  json_ += fmt::format(R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{},"dur":{})",
                       category, Quoted(name), rank, track, start, duration);
  if (argument) json_ += fmt::format(R"(,"args":{{"{}":{}}})", argument->name, argument->value);
  json_ += "},";
}

std::string TraceEvents::Finish() && {
  if (json_.ends_with(',')) json_.pop_back();
  return std::move(json_) + "\n]}\n";
}

}  // namespace tileweave::internal
