// Times one suite and prints a line of JSON for each case. bench/run starts it.
#include <mpi.h>

#include <cstdio>
#include <map>
#include <string>

#include "base/text.h"
#include "session.h"

int main(int argc, char** argv) {
  using tileweave::bench::Session;
  const std::map<std::string, void (*)(const Session&)> suites = {
      {"fused", &tileweave::bench::CompareFused},
      {"fusion", &tileweave::bench::CompareFusion},
      {"formats", &tileweave::bench::CompareQuantized},
      {"moe_overlap", &tileweave::bench::CompareMoeOverlap},
      {"collectives", &tileweave::bench::CompareCollectives},
      {"overlap", &tileweave::bench::CompareOverlap},
      {"estimate", &tileweave::bench::EstimateClusters},
      {"threads", &tileweave::bench::CompareThreads},
      {"bf16", &tileweave::bench::CompareBf16},
      {"ggml", &tileweave::bench::CompareGgml},
      {"unpacked", &tileweave::bench::CompareUnpacked},
  };
  if (argc < 4 || argc > 5 || !suites.contains(argv[1])) {
    std::fputs("usage: tileweave_compare SUITE SECONDS FILTER [GGML]; use bench/run instead\n",
               stderr);
    return 2;
  }
  MPI_Init(nullptr, nullptr);
  try {
    tileweave::Runtime runtime;
    suites.at(argv[1])({runtime, tileweave::internal::ParseSeconds("SECONDS", argv[2]), argv[3],
                        argc > 4 ? argv[4] : ""});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
  return 0;
}
