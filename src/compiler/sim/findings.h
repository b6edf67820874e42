#pragma once

#include <map>
#include <set>

#include "compiler/sim/blank_tiles.h"

namespace tileweave::pto {

using Notes = std::vector<std::pair<Location, std::string>>;

// Thrown after a finding from which the run cannot go on.
struct Halt {};

// Reports each fault once, however often a loop repeats it.
class Findings {
 public:
  // Whether a finding about these ops has not been made yet. Only then is its text worth making.
  bool IsNew(std::string_view kind, Operation* op, Operation* other = nullptr);
  // `kind` is race, deadlock, out-of-bounds, uninitialized, misaligned or unbalanced.
  void Report(std::string_view kind, Operation* op, const std::string& message,
              const Notes& notes = {});
  [[noreturn]] void Stop(std::string_view kind, Operation* op, const std::string& message,
                         const Notes& notes = {});

  // The tag for never-written bytes that `op` reads through `handle`, and the way back.
  uint8_t TagFor(Operation* op, Value handle, const Memory* memory = nullptr);
  void ReportUndefined(uint8_t tag, Operation* sink, std::string_view reaching);

  int count() const { return count_; }

  // Whether the kernel is to blame, by the op, the calls that lead to it, and the fault's causes.
  std::map<SmallVector<const void*>, bool> verdicts;
  BlankTiles blank_tiles;
  bool only_races = false;

 private:
  int count_ = 0;
  std::set<std::tuple<std::string_view, Operation*, Operation*>> seen_;
  using Reader = std::tuple<Operation*, Value, const Memory*>;
  std::vector<Reader> readers_;
};

}  // namespace tileweave::pto
