#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/job/trace.h"

namespace tileweave::internal {

// The spans of all ranks.
struct Timeline {
  struct Rank {
    int host = 0;
    bool missing = false;
    std::vector<Span> spans;
  };

  // In the Trace Event Format, which Perfetto and chrome://tracing open.
  std::string ToJson() const;

  // A few lines for people.
  std::string Summary() const;

  // Of the time for which data was on its way to or from a rank's host, the share for which that
  // rank was computing; over all ranks. Nothing if no data crossed a link.
  std::optional<double> HiddenShare() const;

  // The rank that waited least, and so is the one that the others waited for.
  int SlowestRank() const;

  std::vector<Rank> ranks;
};

}  // namespace tileweave::internal
