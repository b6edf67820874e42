#include "runtime/job/notice_board.h"

#include <algorithm>
#include <array>
#include <bitset>

#include "base/check.h"
#include "base/text.h"
#include "runtime/start/settings.h"

namespace tileweave::internal {
namespace {

struct EndNote {
  bool failed = false;
  ErrorKind kind = ErrorKind::kPeerFailed;
  std::array<char, 1000> message{};
};

struct WaitNote {
  std::bitset<kMaxRanks> ranks;
  std::array<char, 120> activity{};
};

// In a rank's slot, each note follows a signal.
constexpr size_t kEndOffset = 0;
constexpr size_t kWaitOffset = sizeof(uint64_t) + RoundUp(sizeof(EndNote), kCacheLine);
constexpr size_t kSlotBytes =
    RoundUp(kWaitOffset + sizeof(uint64_t) + sizeof(WaitNote), kCacheLine);

constexpr int kMaxLinksShown = 6;

}  // namespace

size_t NoticeBoard::Bytes(int ranks) { return ranks * kSlotBytes; }

template <typename Note>
void NoticeBoard::Post(size_t offset, const Note& note, std::span<const int> readers) {
  const size_t signal = transport_.rank() * kSlotBytes + offset;
  for (const int rank : readers) {
    transport_.PutSignal({rank, signal + sizeof(uint64_t)}, {&note, sizeof(note)}, signal, 1);
  }
}

template <typename Note>
const Note* NoticeBoard::Read(int rank, size_t offset) const {
  std::byte* signal = transport_.PeerPointer(transport_.rank()) + rank * kSlotBytes + offset;
  return LoadSignal(signal) != 0 ? reinterpret_cast<const Note*>(signal + sizeof(uint64_t))
                                 : nullptr;
}

void NoticeBoard::PostEnd(const std::optional<Error>& error, std::span<const int> readers) {
  EndNote note;
  if (error) {
    note = {true, error->kind(), {}};
    std::string_view(error->what()).copy(note.message.data(), note.message.size() - 1);
  }
  Post(kEndOffset, note, readers);
}

bool NoticeBoard::HasEnded(int rank) const { return Read<EndNote>(rank, kEndOffset) != nullptr; }

std::optional<Error> NoticeBoard::FirstFailure() const {
  for (int rank = 0; rank < transport_.size(); ++rank) {
    const auto* note = Read<EndNote>(rank, kEndOffset);
    if (note != nullptr && note->failed) return Error(note->kind, note->message.data());
  }
  return std::nullopt;
}

void NoticeBoard::PostWait(const Pending& pending) {
  WaitNote note;
  for (const int rank : pending.ranks) note.ranks.set(rank);
  pending.activity.copy(note.activity.data(), note.activity.size() - 1);
  Post(kWaitOffset, note, transport_.AllRanks());
}

bool NoticeBoard::AnyWaitPosted() const {
  for (int rank = 0; rank < transport_.size(); ++rank) {
    if (Read<WaitNote>(rank, kWaitOffset) != nullptr) return true;
  }
  return false;
}

std::string NoticeBoard::ExplainStall(const Pending& own) const {
  std::vector<int> reached = own.ranks;
  std::vector<int> silent;
  std::string links;
  int shown = 0;
  for (size_t i = 0; i < reached.size(); ++i) {
    const int rank = reached[i];
    if (rank == transport_.rank()) continue;
    const auto* note = Read<WaitNote>(rank, kWaitOffset);
    if (note == nullptr) {
      silent.push_back(rank);
      continue;
    }
    std::vector<int> awaited;
    for (int other = 0; other < transport_.size(); ++other) {
      if (!note->ranks[other]) continue;
      awaited.push_back(other);
      if (std::ranges::count(reached, other) == 0) reached.push_back(other);
    }
    if (++shown > kMaxLinksShown) continue;
    links += fmt::format("; rank {} waits for {} in {}", rank, FormatRanks(awaited),
                         note->activity.data());
  }
  if (silent.empty()) return "; this is a deadlock" + links;
  return fmt::format("; {} {} stopped, or busy outside Tileweave's waits{}", FormatRanks(silent),
                     silent.size() == 1 ? "is" : "are", links);
}

}  // namespace tileweave::internal
