#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "runtime/transport/link.h"

namespace tileweave::internal {

// How a fused operator cuts its work into rounds.
struct RoundPlan {
  int64_t rows = 0;       // Of the product, in one round.
  int64_t col_parts = 1;  // Rounds across the columns.
  int64_t halvings =
      0;  // How often the last round is halved, to leave little in flight at the end.

  bool operator==(const RoundPlan&) const = default;
};

// What `tileweave tune` has found, by a description of the call.
using TunedPlans = std::map<std::string, RoundPlan>;

// What decides the rounds. All ranks use rank 0's, since they must cut alike.
struct Tuning {
  TunedPlans plans;
  int threads = 1;
  Link link = {};
};

// TILEWEAVE_TUNING, or a file in the user's cache folder. Empty if there is no such folder.
std::filesystem::path TuningPath();

// The text of the cache. `machine` tells CPUs apart.
std::string FormatPlans(const TunedPlans& plans, std::string_view machine);

// Throws kInvalidArgument if the text is damaged, or is for another machine or format version.
TunedPlans ParsePlans(std::string_view text, std::string_view machine);

// The same for a file.
TunedPlans ReadPlans(const std::filesystem::path& path, std::string_view machine);

// The file's plans; none, with a warning, if it cannot be used.
TunedPlans LoadPlans(const std::filesystem::path& path, std::string_view machine);

}  // namespace tileweave::internal
