#include "compiler/sim/findings.h"

#include "compiler/sim/memory.h"

namespace tileweave::pto {
namespace {

constexpr int kMaxReported = 20;
constexpr size_t kFirstTag = kNeverWritten + 1;

}  // namespace

bool Findings::IsNew(std::string_view kind, Operation* op, Operation* other) {
  return seen_.emplace(kind, std::min(op, other, std::less()), std::max(op, other, std::less()))
      .second;
}

void Findings::Report(std::string_view kind, Operation* op, const std::string& message,
                      const Notes& notes) {
  if (only_races && kind != "race") return;
  if (++count_ > kMaxReported &&
      (kind == "race" || kind == "uninitialized" || kind == "unbalanced"))
    return;
  mlir::InFlightDiagnostic error = mlir::emitError(op->getLoc()) << kind << ": " << message;
  for (const auto& [location, note] : notes) error.attachNote(location) << note;
}

void Findings::Stop(std::string_view kind, Operation* op, const std::string& message,
                    const Notes& notes) {
  Report(kind, op, message, notes);
  throw Halt();
}

uint8_t Findings::TagFor(Operation* op, Value handle, const Memory* memory) {
  const Reader reader = {op, handle, memory != nullptr && memory->global ? memory : nullptr};
  // Ranks share a tag, since there are few.
  const size_t index =
      llvm::find_if(readers_,
                    [&](const Reader& other) {
                      return std::get<0>(other) == op && std::get<1>(other) == handle;
                    }) -
      readers_.begin();
  // The last tag stands for all further readers.
  if (index + kFirstTag >= UINT8_MAX) return UINT8_MAX;
  if (index == readers_.size()) readers_.push_back(reader);
  return index + kFirstTag;
}

void Findings::ReportUndefined(uint8_t tag, Operation* sink, std::string_view reaching) {
  const auto [reader, handle, argument] = tag >= kFirstTag && tag - kFirstTag < readers_.size()
                                              ? readers_[tag - kFirstTag]
                                              : Reader(sink, Value(), nullptr);
  if (!IsNew("uninitialized", reader, sink)) return;
  Notes notes;
  if (reader != sink)
    notes.emplace_back(sink->getLoc(), fmt::format("it reaches {} here", reaching));
  Report("uninitialized", reader,
         fmt::format("{} reads {}{} that nothing has written, and the value reaches {}{}{}",
                     reader->getName().getStringRef(), handle ? "elements of " : "memory",
                     handle ? Mention(handle) : "", reaching,
                     reader != sink ? fmt::format(" at line {}", LineOf(sink)) : "",
                     argument != nullptr && !argument->given
                         ? fmt::format("; {} has no array, so it starts unwritten", argument->name)
                         : ""),
         notes);
}

}  // namespace tileweave::pto
