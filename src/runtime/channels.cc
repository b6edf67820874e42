#include "runtime/channels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/check.h"
#include "runtime/exclusive_use.h"

namespace tileweave::internal {
namespace {

constexpr uint64_t kRingChunks = 8;
// Two signals: the chunks that the receiver is done with, and the direct reads it was refused.
constexpr size_t kAckBytes = 2 * kCacheLine;
constexpr size_t kRefusalOffset = sizeof(uint64_t);

// Small enough that the receiver copies one chunk while the sender copies the next.
constexpr size_t kMaxChunkBytes = 32 * kKiB;

// A chunk's first cache line is a signal and this. Data that does not fit here follows that line.
struct Envelope {
  uint64_t count;
  uint32_t dtype;
  uint32_t direct;  // If set, `data` is the address of the whole message in the sender's memory.
  std::array<std::byte, kCacheLine - 24> data;
};

// As in Exchange: an envelope and its data each add 1, or the envelope alone adds 2.
constexpr uint64_t kPerChunk = 2;

size_t ChunkBytes(size_t bytes, int members) {
  const size_t fitting = RoundDown((bytes / members - kAckBytes) / kRingChunks, kCacheLine);
  return std::min(fitting, kCacheLine + kMaxChunkBytes);
}

}  // namespace

class Channels::Sender {
 public:
  Sender(Channels& channels, const Transfer<const void>& transfer)
      : channels_(channels),
        transfer_(transfer),
        progress_(channels.sending_[transfer.member]),
        use_(progress_.busy, "another thread is sending to the same rank"),
        left_(transfer.count * SizeOf(transfer.dtype)) {
    ++progress_.messages;
  }

  bool done() const { return done_; }
  uint64_t number() const { return progress_.messages; }

  bool CanStep() const {
    if (done_) return false;
    const uint64_t limit = offered_ ? 1 : kRingChunks;
    if (progress_.chunks - progress_.acknowledged < limit) return true;
    progress_.acknowledged = LoadSignal(Ack());
    return progress_.chunks - progress_.acknowledged < limit;
  }

  void Step() {
    if (std::exchange(offered_, false)) {
      progress_.direct = LoadSignal(Ack() + kRefusalOffset) == 0;
      done_ = progress_.direct;
      return;
    }
    const SymmetricRegion& region = channels_.region_;
    Transport& transport = region.job->transport();
    const Address chunk =
        region.At(transfer_.member, channels_.ChunkOffset(region.rank, progress_.chunks++));
    offered_ = progress_.direct && left_ >= kDirectReadBytes;
    const size_t bytes = offered_ ? 0 : std::min(left_, channels_.chunk_bytes_ - kCacheLine);
    Envelope envelope = {transfer_.count, static_cast<uint32_t>(transfer_.dtype), offered_, {}};
    if (offered_)
      CopyBytes(envelope.data.data(), static_cast<const void*>(&transfer_.data),
                sizeof(transfer_.data));
    const bool separate = bytes > envelope.data.size();
    if (separate) {
      transport.PutSignal({chunk.rank, chunk.offset + kCacheLine}, {next_, bytes}, chunk.offset, 1);
    } else {
      CopyBytes(envelope.data.data(), next_, bytes);
    }
    transport.PutSignal({chunk.rank, chunk.offset + sizeof(uint64_t)},
                        {&envelope, sizeof(envelope)}, chunk.offset, separate ? 1 : kPerChunk);
    next_ += bytes;
    left_ -= bytes;
    done_ = left_ == 0;
  }

 private:
  std::byte* Ack() const {
    return channels_.region_.local() + channels_.AckOffset(transfer_.member);
  }

  Channels& channels_;
  Transfer<const void> transfer_;
  Progress& progress_;
  ExclusiveUse use_;
  size_t left_;
  const std::byte* next_ = static_cast<const std::byte*>(transfer_.data);
  bool offered_ = false;  // The receiver is reading the message from this rank's memory.
  bool done_ = false;
};

class Channels::Receiver {
 public:
  Receiver(Channels& channels, const Transfer<void>& transfer)
      : channels_(channels),
        transfer_(transfer),
        progress_(channels.receiving_[transfer.member]),
        use_(progress_.busy, "another thread is receiving from the same rank"),
        left_(transfer.count * SizeOf(transfer.dtype)) {
    ++progress_.messages;
  }

  bool done() const { return done_; }
  uint64_t number() const { return progress_.messages; }

  bool CanStep() const {
    return !done_ && LoadSignal(Chunk()) >= (progress_.chunks / kRingChunks + 1) * kPerChunk;
  }

  void Step() {
    const SymmetricRegion& region = channels_.region_;
    const auto& envelope = *reinterpret_cast<const Envelope*>(Chunk() + sizeof(uint64_t));
    const auto dtype = static_cast<DType>(envelope.dtype);
    if (envelope.count != transfer_.count || dtype != transfer_.dtype) {
      Throw(ErrorKind::kMismatch,
            "receive #{}: the ranks disagree: rank {} sent count={}, dtype={}; rank {} expected "
            "count={}, dtype={}",
            number(), region.members[transfer_.member], envelope.count, Name(dtype),
            region.members[region.rank], transfer_.count, Name(transfer_.dtype));
    }
    const size_t bytes = envelope.direct != 0 ? ReadDirectly(envelope) : CopyOut(envelope);
    ++progress_.chunks;
    region.job->transport().AtomicAdd(region.At(transfer_.member, channels_.AckOffset(region.rank)),
                                      1, nullptr);
    next_ += bytes;
    left_ -= bytes;
    done_ = left_ == 0;
  }

 private:
  // These two return how many bytes they have received.
  size_t CopyOut(const Envelope& envelope) const {
    const size_t bytes = std::min(left_, channels_.chunk_bytes_ - kCacheLine);
    CopyBytes(next_, bytes > envelope.data.size() ? Chunk() + kCacheLine : envelope.data.data(),
              bytes);
    return bytes;
  }

  size_t ReadDirectly(const Envelope& envelope) const {
    const SymmetricRegion& region = channels_.region_;
    const void* from = nullptr;
    CopyBytes(static_cast<void*>(&from), envelope.data.data(), sizeof(from));
    if (region.job->ReadDirectly(region.members[transfer_.member], from, next_, left_))
      return left_;
    region.job->transport().AtomicAdd(
        region.At(transfer_.member, channels_.AckOffset(region.rank) + kRefusalOffset), 1, nullptr);
    region.Quiet(transfer_.member);  // The refusal must be there before the acknowledgement.
    return 0;
  }

  std::byte* Chunk() const {
    return channels_.region_.local() + channels_.ChunkOffset(transfer_.member, progress_.chunks);
  }

  Channels& channels_;
  Transfer<void> transfer_;
  Progress& progress_;
  ExclusiveUse use_;
  size_t left_;
  std::byte* next_ = static_cast<std::byte*>(transfer_.data);
  bool done_ = false;
};

size_t Channels::MinBytes(int members) {
  return members * (kAckBytes + kRingChunks * 4 * kCacheLine);
}

void Channels::Prepare(std::byte* memory, size_t bytes, int members) {
  std::memset(memory, 0, members * kAckBytes);
  for (size_t chunk = 0; chunk < members * kRingChunks; ++chunk) {
    std::memset(memory + members * kAckBytes + chunk * ChunkBytes(bytes, members), 0, kCacheLine);
  }
}

Channels::Channels(const SymmetricRegion& region, size_t offset, size_t bytes)
    : region_(region),
      offset_(offset),
      chunk_bytes_(ChunkBytes(bytes, region.size())),
      sending_(region.size()),
      receiving_(region.size()) {}

size_t Channels::AckOffset(int receiver) const { return offset_ + receiver * kAckBytes; }

size_t Channels::ChunkOffset(int sender, uint64_t chunk) const {
  return AckOffset(region_.size()) + (sender * kRingChunks + chunk % kRingChunks) * chunk_bytes_;
}

void Channels::Run(const std::optional<Transfer<const void>>& send,
                   const std::optional<Transfer<void>>& receive) {
  std::optional<Sender> sender;
  std::optional<Receiver> receiver;
  if (send) sender.emplace(*this, *send);
  if (receive) receiver.emplace(*this, *receive);
  const auto can_send = [&] { return sender && sender->CanStep(); };
  const auto can_receive = [&] { return receiver && receiver->CanStep(); };
  const auto pending = [&] {
    Pending lacking;
    if (send && sender && !sender->done()) {
      lacking.activity = fmt::format("send #{}", sender->number());
      lacking.ranks.push_back(region_.members[send->member]);
    }
    if (receive && receiver && !receiver->done()) {
      lacking.activity = fmt::format("receive #{}", receiver->number());
      const int rank = region_.members[receive->member];
      if (lacking.ranks != std::vector{rank}) lacking.ranks.push_back(rank);
    }
    return lacking;
  };
  while ((sender && !sender->done()) || (receiver && !receiver->done())) {
    region_.job->Wait([&] { return can_send() || can_receive(); }, pending);
    if (sender && can_send()) sender->Step();
    if (receiver && can_receive()) receiver->Step();
  }
  // As at the end of a collective call.
  if (send) region_.Quiet(send->member);
  if (receive) region_.Quiet(receive->member);
}

}  // namespace tileweave::internal
