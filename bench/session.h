#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/report.h"
#include "cli/timing.h"
#include "tileweave/runtime.h"

namespace tileweave::bench {

struct Variant {
  std::string name;
  std::function<void()> call;
};

struct Session {
  Runtime& runtime;
  double seconds;      // For each case.
  std::string filter;  // Only cases whose label contains this are run.
  std::string ggml;    // The folder of its libraries.

  bool Wants(const std::string& label) const { return label.find(filter) != std::string::npos; }

  // Times the variants interleaved, and prints `record` with their samples as a line of JSON.
  void Measure(cli::Json record, const std::vector<Variant>& variants) const;
};

// A variant that runs about `flops` of independent multiply-adds on registers.
// Adds the exact amount to the record.
Variant PeakVariant(double flops, cli::Json& record);

// Throws unless `result` is `expected`, but for rounding. Both are dense.
void CheckSame(const std::string& what, const ConstMatrixView& result,
               const ConstMatrixView& expected);

// The suites. The first six need 2 or more ranks under mpirun; the others, one process.
void CompareFused(const Session& session);
void CompareFusion(const Session& session);
void CompareQuantized(const Session& session);
void CompareMoeOverlap(const Session& session);
void CompareCollectives(const Session& session);
void CompareOverlap(const Session& session);
void EstimateClusters(const Session& session);
void CompareThreads(const Session& session);
void CompareBf16(const Session& session);
void CompareUnpacked(const Session& session);
void CompareGgml(const Session& session);

}  // namespace tileweave::bench
