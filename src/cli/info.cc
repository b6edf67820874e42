#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "runtime/machine/available_memory.h"
#include "runtime/machine/topology.h"
#include "runtime/transport/shm/segment.h"
#include "runtime/transport/ucx/ucx_wire.h"

namespace tileweave::cli {
namespace {

// Empty if a heap can be made here.
std::string ProbeSharedMemory() {
  try {
    internal::Segment(4096).Commit();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

Json Collect() {
  const internal::Topology topology;
  const internal::CpuSet cpus = topology.CurrentCpus();
  const internal::Isa& isa = internal::ActiveIsa();
  Json info = {
      {"version", kJsonVersion},
      {"tileweave", TILEWEAVE_VERSION},
      {"cpu", internal::Trim(topology.CpuModel())},
      {"cpus", internal::FormatCpus(cpus)},
      {"cores", topology.CountCores(cpus)},
      {"l2_bytes", internal::L2CacheBytes()},
      {"kernels", isa.name},
      {"micro_tile", {internal::kMicroRows, isa.gemm->panel_cols}},
      {"bf16_dot", isa.gemm->dot[0] != nullptr},
      {"available_bytes", internal::AvailableMemory()},
  };
  for (const internal::Isa& other : internal::SupportedIsas()) {
    info["supported_kernels"].push_back(other.name);
  }
  for (const internal::NumaNode& node : topology.NumaNodes()) {
    info["numa_nodes"].push_back(
        {{"id", node.id}, {"cpus", internal::FormatCpus(node.cpus)}, {"bytes", node.bytes}});
  }
  const std::string problem = ProbeSharedMemory();
  info["transports"].push_back({{"name", "shm"}, {"available", problem.empty()}});
  if (!problem.empty()) info["transports"][0]["problem"] = problem;
  Json& ucx = info["transports"].emplace_back(Json{{"name", "ucx"}, {"available", true}});
  try {
    ucx["version"] = internal::UcxWire::Version();
  } catch (const Error& error) {
    ucx["available"] = false;
    ucx["problem"] = error.what();
  }
  info["transports"].push_back({{"name", "tcp"}, {"available", true}});
  return info;
}

void PrintText(const Json& info) {
  const auto text = [](const Json& value) {
    return value.is_string() ? value.get<std::string>() : value.dump();
  };
  const auto size = [](const Json& value) { return internal::FormatBytes(value.get<double>()); };
  fmt::print("Tileweave   {}\n", text(info["tileweave"]));
  fmt::print("CPU         {}, {} of L2 per core\n", text(info["cpu"]), size(info["l2_bytes"]));
  fmt::print("Allowed     CPUs {} (cores: {}), {} of memory available\n", text(info["cpus"]),
             text(info["cores"]), size(info["available_bytes"]));
  fmt::print("Kernels     {}, in tiles of {} x {}; BF16 {}\n", text(info["kernels"]),
             text(info["micro_tile"][0]), text(info["micro_tile"][1]),
             info["bf16_dot"] == true ? "uses dot-product instructions" : "is widened to FP32");
  fmt::print("Supported   {}\n",
             fmt::join(info["supported_kernels"].get<std::vector<std::string>>(), ", "));
  for (const Json& node : info["numa_nodes"]) {
    fmt::print("NUMA node   {}: CPUs {}, {}\n", text(node["id"]), text(node["cpus"]),
               size(node["bytes"]));
  }
  const Json& shm = info["transports"][0];
  const Json& ucx = info["transports"][1];
  fmt::print("Transports  shared memory{}; TCP; {}\n",
             shm.contains("problem") ? " is unavailable: " + text(shm["problem"]) : "",
             ucx.contains("problem") ? "no RDMA: " + text(ucx["problem"])
                                     : "RDMA through UCX " + text(ucx["version"]));
}

}  // namespace

int Info(bool json) {
  const Json info = Collect();
  json ? fmt::print("{}\n", info.dump(2)) : PrintText(info);
  return 0;
}

}  // namespace tileweave::cli
