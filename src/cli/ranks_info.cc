// `tileweave info --ranks`: where a job's ranks run, and what joins them.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <map>
#include <set>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "runtime/machine/topology.h"
#include "runtime/transport/network/route.h"
#include "tileweave/collectives.h"

namespace tileweave::cli {
namespace {

Json DescribeRank(Runtime& runtime) {
  const internal::TeamState& team = internal::Access::StateOf(runtime.world());
  const internal::Topology topology;
  const internal::CpuSet cpus = topology.CurrentCpus();
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  Json nodes = Json::array();
  for (const internal::NumaNode& node : topology.NumaNodes()) {
    if (std::ranges::find_first_of(cpus, node.cpus) != cpus.end()) nodes.push_back(node.id);
  }
  return {{"rank", team.rank()},
          {"host", team.workspace().hosts.Of(team.rank())},
          {"name", internal::Printable(name.data())},
          {"cpus", internal::FormatCpus(cpus)},
          {"cores", topology.CountCores(cpus)},
          {"numa_nodes", nodes},
          {"threads", runtime.executor().threads()},
          {"crowded", team.job().is_crowded()},
          {"kernels", internal::ActiveIsa().name},
          {"network", team.job().transport().Network()},
          {"rdma_ports", internal::RdmaPorts()}};
}

Json GatherJson(Team& team, const Json& own) {
  std::string text = own.dump();
  uint64_t longest = text.size();
  AllReduce(team, &longest, &longest, 1, DType::kUint64, ReduceOp::kMax);
  text.resize(longest, ' ');
  std::string all(longest * team.size(), ' ');
  AllGather(team, text.data(), all.data(), longest, DType::kUint8);
  Json list;
  for (size_t at = 0; at < all.size(); at += longest)
    list.push_back(Json::parse(all.substr(at, longest)));
  return list;
}

std::vector<std::string> Advise(const Json& report) {
  const Json& ranks = report["ranks"];
  std::vector<std::string> advice;
  const auto note = [&](internal::FunctionRef<bool(const Json&)> applies, std::string_view text) {
    std::vector<int> which;
    for (const Json& rank : ranks) {
      if (applies(rank)) which.push_back(rank["rank"]);
    }
    if (!which.empty()) advice.push_back(fmt::format("{}: {}", internal::FormatRanks(which), text));
  };
  note([](const Json& rank) { return rank["crowded"] == true; },
       "there are more threads than CPUs. Start fewer ranks there, or fewer threads in each");
  note([](const Json& rank) { return rank["numa_nodes"].size() > 1; },
       "the cores lie on several NUMA nodes. Start one rank for each node");
  note([](const Json& rank) { return rank["threads"] < rank["cores"] && rank["crowded"] == false; },
       "some cores have no thread. Raise TILEWEAVE_THREADS or the CPU quota");
  note([&](const Json& rank) { return rank["threads"] != ranks[0]["threads"]; },
       "the number of threads is not rank 0's, and all wait for the slowest. Give each as many");
  note(
      [&](const Json& rank) { return rank["kernels"] != ranks[0]["kernels"]; },
      "the kernels are not rank 0's, so the speed and the last bits may differ. See TILEWEAVE_ISA");
  if (!report.contains("link")) return advice;
  const auto lacks_rdma = [](const Json& rank) { return rank["rdma_ports"].empty(); };
  if (!std::ranges::all_of(ranks, lacks_rdma))
    note(lacks_rdma, "there is no active RDMA port, so all ranks use TCP");
  if (internal::GetEnv("TILEWEAVE_LINK_MBITS"))
    advice.emplace_back("the link's speed is TILEWEAVE_LINK_MBITS. Unset that to have it measured");
  if (report["link"]["bytes_per_second"] < 5e8)
    advice.emplace_back(
        "the link is under 4 Gbit/s. UCX_NET_DEVICES chooses another interface, and "
        "TILEWEAVE_WIRE=bf16 halves the partial sums, at some cost in accuracy");
  return advice;
}

void PrintRanks(const Json& report) {
  std::map<int, int> members;
  for (const Json& rank : report["ranks"]) ++members[rank["host"]];
  constexpr std::string_view kRow = "{:>4}  {:<20} {:<12} {:<6} {:>7}  {}\n";
  fmt::print(kRow, "Rank", "Host", "CPUs", "NUMA", "Threads", "Transport");
  for (const Json& rank : report["ranks"]) {
    std::vector<std::string> ways(members[rank["host"]] > 1 ? 1 : 0, "shared memory");
    if (members.size() > 1) ways.push_back(rank["network"]);
    fmt::print(kRow, rank["rank"].get<int>(),
               fmt::format("{} ({})", rank["host"].get<int>(), rank["name"].get<std::string>()),
               rank["cpus"].get<std::string>(),
               fmt::to_string(fmt::join(rank["numa_nodes"].get<std::vector<int>>(), ",")),
               rank["threads"].get<int>(), fmt::to_string(fmt::join(ways, ", ")));
  }
  if (report.contains("link"))
    fmt::print("\nLink from rank 0: {:.3g} Gbit/s, and {:.0f} us one way\n",
               report["link"]["bytes_per_second"].get<double>() * 8e-9,
               report["link"]["latency"].get<double>() * 1e6);
  fmt::print("\n{}", report["advice"].empty() ? "Nothing to change.\n" : "");
  for (const Json& line : report["advice"]) fmt::print("- {}.\n", line.get<std::string>());
}

}  // namespace

int RanksInfo(const JobFlags& job) {
  job.Check();
  const auto body = [&](int rank) {
    Runtime runtime(job.options);
    Json report = {{"version", kJsonVersion},
                   {"ranks", GatherJson(runtime.world(), DescribeRank(runtime))}};
    const internal::Link& link = internal::Access::StateOf(runtime.world()).job().tuning().link;
    if (CountHosts(runtime) > 1)
      report["link"] = {{"bytes_per_second", link.bytes_per_second},
                        {"latency", link.latency},
                        {"message_seconds", link.message_seconds}};
    report["advice"] = Advise(report);
    if (rank == 0) job.json ? fmt::print("{}\n", report.dump(2)) : PrintRanks(report);
    return 0;
  };
  return job.Start(body) ? 0 : 1;
}

}  // namespace tileweave::cli
