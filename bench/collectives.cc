// The collectives against Open MPI's.
#include <mpi.h>

#include <cstdio>
#include <cstring>
#include <map>

#include "base/arithmetic.h"
#include "base/check.h"
#include "cli/collective_cases.h"
#include "ops/schedules/sums.h"
#include "session.h"

namespace tileweave::bench {
namespace {

using cli::CollectiveCall;

constexpr std::array<size_t, 11> kSizes = {8,         64,      512,     4 << 10, 16 << 10, 64 << 10,
                                           256 << 10, 1 << 20, 4 << 20, 8 << 20, 32 << 20};

constexpr std::array<size_t, 8> kNetworkSizes = {8,       4 << 10, 64 << 10, 256 << 10,
                                                 1 << 20, 4 << 20, 8 << 20,  64 << 20};

std::function<void()> MpiCall(std::string_view name, const CollectiveCall& c) {
  MPI_Comm all = MPI_COMM_WORLD;
  MPI_Datatype type = MPI_FLOAT;
  const auto count = static_cast<int>(c.count);
  const auto part = static_cast<int>(c.part());
  const int size = c.team.size();
  const int rank = c.team.rank();
  const std::vector<int> counts(size, part);
  std::vector<int> starts(size);
  for (int i = 0; i < size; ++i) starts[i] = i * part;
  const std::map<std::string_view, std::function<void()>> calls = {
      {"all_reduce", [=, &c] { MPI_Allreduce(c.in, c.out, count, type, MPI_SUM, all); }},
      {"reduce", [=, &c] { MPI_Reduce(c.in, c.out, count, type, MPI_SUM, c.root, all); }},
      {"all_gather", [=, &c] { MPI_Allgather(c.in, part, type, c.out, part, type, all); }},
      {"reduce_scatter",
       [=, &c] { MPI_Reduce_scatter_block(c.in, c.out, part, type, MPI_SUM, all); }},
      {"all_to_all", [=, &c] { MPI_Alltoall(c.in, part, type, c.out, part, type, all); }},
      {"all_to_all_v",
       [=, &c] {
         MPI_Alltoallv(c.in, counts.data(), starts.data(), type, c.out, counts.data(),
                       starts.data(), type, all);
       }},
      {"broadcast", [=, &c] { MPI_Bcast(c.out, count, type, c.root, all); }},
      {"gather", [=, &c] { MPI_Gather(c.in, part, type, c.out, part, type, c.root, all); }},
      {"scatter", [=, &c] { MPI_Scatter(c.in, part, type, c.out, part, type, c.root, all); }},
      {"send_receive",
       [=, &c] {
         MPI_Sendrecv(c.in, count, type, (rank + 1) % size, 0, c.out, count, type,
                      (rank + size - 1) % size, 0, all, MPI_STATUS_IGNORE);
       }},
  };
  return calls.at(name);
}

internal::schedules::Sum AllReduceOf(size_t bytes) {
  return {internal::schedules::Sum::Goal::kAll, static_cast<int64_t>(bytes / sizeof(float)),
          DType::kFp32, DType::kFp32, DType::kFp32};
}

void Compare(const Session& session, const cli::CollectiveCase& collective, size_t bytes) {
  Team& team = session.runtime.world();
  const size_t count = bytes / sizeof(float);
  const std::vector<size_t> parts(team.size(), internal::CeilDiv(count, team.size()));
  const auto elements = static_cast<int64_t>(parts[0] * team.size());
  const cli::Matrix in(DType::kFp32, 1, elements);
  const cli::Matrix out(DType::kFp32, 1, elements);
  const cli::Matrix expected(DType::kFp32, 1, elements);
  for (int64_t i = 0; i < elements; ++i) {
    static_cast<float*>(in.data())[i] = static_cast<float>(i % 251 + team.rank());
  }
  CollectiveCall call = {team, in.data(), out.data(), count, DType::kFp32, parts, 0};
  const std::function<void()> mpi = MpiCall(collective.name, call);
  CopyMatrix(in.view(), out.view());
  mpi();
  CopyMatrix(out.view(), expected.view());
  CopyMatrix(in.view(), out.view());
  collective.run(call);
  // MPI may use the output of a rank that gets no result as scratch.
  if (team.rank() == 0 || collective.name != "reduce") {
    CheckSame(std::string(collective.name), out.view(), expected.view());
  }

  const auto next_root = [&] { call.root = (call.root + 1) % team.size(); };
  const internal::TeamState& state = internal::Access::StateOf(team);
  const internal::Hosts& hosts = state.workspace().hosts;
  cli::Json record = {{"op", collective.name}, {"bytes", bytes}, {"hosts", hosts.count()}};
  if (hosts.count() > 1)
    record["predicted"] = Predict({hosts, 0, state.job().tuning().link}, AllReduceOf(bytes));
  session.Measure(record, {{"tileweave", [&] { collective.run(call), next_root(); }},
                           {"mpi", [&] { mpi(), next_root(); }}});
}

}  // namespace

void CompareCollectives(const Session& session) {
  for (const cli::CollectiveCase& collective : cli::CollectiveCases()) {
    const int hosts = cli::CountHosts(session.runtime);
    const std::span<const size_t> sizes = kNetworkSizes;
    for (const size_t bytes : hosts == 1 ? kSizes : sizes.first(sizes.size() - (hosts > 2))) {
      if (session.Wants(fmt::format("{} {} ", collective.name, bytes)))
        Compare(session, collective, bytes);
    }
  }
}

void EstimateClusters(const Session& /*session*/) {
  for (const internal::Link link :
       {internal::Link{1e9 / 8, 200e-6, 10e-6}, {100e9 / 8, 2e-6, 1e-6}}) {
    for (const int count : {16, 64, 1024}) {
      const internal::Hosts hosts(count, [](int member) { return member; });
      for (const size_t bytes : {8, 64 << 10, 8 << 20}) {
        const cli::Json record = {{"gigabits", link.bytes_per_second * 8e-9},
                                  {"latency", link.latency},
                                  {"hosts", count},
                                  {"bytes", bytes},
                                  {"seconds", Predict({hosts, 0, link}, AllReduceOf(bytes))}};
        std::puts(record.dump().c_str());
      }
    }
  }
}

}  // namespace tileweave::bench
