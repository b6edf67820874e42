#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "cli/workload.h"
#include "compute/isa.h"
#include "runtime/access.h"

// What the reports of `run` and `bench` have in common.
namespace tileweave::cli {

using Json = nlohmann::ordered_json;

// Of the layout of every --json output. Fields may be added without changing it.
inline constexpr int kJsonVersion = 1;

inline int CountHosts(Runtime& runtime) {
  return internal::Access::StateOf(runtime.world()).workspace().hosts.count();
}

inline Json JobJson(Runtime& runtime) {
  return {{"version", kJsonVersion},
          {"ranks", runtime.world().size()},
          {"hosts", CountHosts(runtime)},
          {"threads", runtime.executor().threads()},
          {"kernels", internal::ActiveIsa().name},
          {"cases", Json::array()}};
}

inline std::string JobHeading(Runtime& runtime) {
  const int threads = runtime.executor().threads();
  const int hosts = CountHosts(runtime);
  const int ranks = runtime.world().size();
  return std::to_string(ranks) + (ranks == 1 ? " rank of " : " ranks of ") +
         std::to_string(threads) + (threads == 1 ? " thread" : " threads") +
         (hosts > 1 ? " on " + std::to_string(hosts) + " hosts, " : ", ") +
         std::string(internal::ActiveIsa().name) + " kernels";
}

inline Json WorkloadJson(const Workload& workload) {
  Json entry = {{"op", Name(workload.op)},
                {"m", workload.shape.m},
                {"k", workload.shape.k},
                {"n", workload.shape.n},
                {"dtype", Name(workload.dtype)}};
  if (workload.weights) entry["weights"] = Name(*workload.weights);
  if (workload.activations) entry["activations"] = Name(*workload.activations);
  if (workload.IsMoe()) entry.update({{"experts", workload.experts}, {"top_k", workload.top_k}});
  return entry;
}

}  // namespace tileweave::cli
