#include "runtime/team/channels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/check.h"

namespace tileweave::internal {
namespace {

constexpr uint64_t kRingChunks = 8;
// Two signals: the chunks that the receiver is done with, and the direct reads it was refused.
constexpr size_t kAckBytes = 2 * kCacheLine;
constexpr size_t kRefusalOffset = sizeof(uint64_t);

// Small enough that the receiver copies one chunk while the sender copies the next.
constexpr size_t kMaxChunkBytes = 32 * kKiB;
// On a network each chunk costs system calls, and what is longer than one goes by carrier.
constexpr size_t kMaxNetworkChunkBytes = 64 * kKiB;

// A chunk's first cache line is a signal, this label, and the data if it fits.
struct Envelope {
  uint64_t count;
  int32_t tag;
  DType dtype;
  uint8_t subtype;
  uint16_t direct;  // If set, the data is the address of the whole message in the sender's memory.
};

Envelope EnvelopeOf(const std::byte* chunk) {
  Envelope envelope;
  std::memcpy(&envelope, chunk + sizeof(uint64_t), sizeof(envelope));
  return envelope;
}

size_t DataOffset(size_t bytes) {
  constexpr size_t kUsed = sizeof(uint64_t) + sizeof(Envelope);
  return bytes <= kCacheLine - kUsed ? kUsed : kCacheLine;
}

size_t ChunkBytes(const SymmetricRegion& region, size_t bytes) {
  const size_t fitting = RoundDown((bytes / region.size() - kAckBytes) / kRingChunks, kCacheLine);
  return std::min(fitting,
                  kCacheLine + (region.hosts.count() > 1 ? kMaxNetworkChunkBytes : kMaxChunkBytes));
}

}  // namespace

Channels::Sender::Sender(Channels& channels, const Transfer<const void>& transfer)
    : channels_(channels),
      transfer_(transfer),
      progress_(channels.sending_[transfer.member]),
      use_(progress_.busy, "another thread is sending to the same rank"),
      left_(transfer.count * SizeOf(transfer.dtype)) {
  ++progress_.messages;
}

bool Channels::Sender::CanStep() const {
  if (done_) return false;
  if (mailed_) return progress_.mail.done;
  const uint64_t limit = offered_ ? 1 : kRingChunks;
  if (progress_.chunks - progress_.acknowledged < limit) return true;
  progress_.acknowledged = LoadSignal(Ack());
  return progress_.chunks - progress_.acknowledged < limit;
}

void Channels::Sender::Step() {
  if (mailed_) {
    done_ = true;
    return;
  }
  if (std::exchange(offered_, false)) {
    progress_.direct = LoadSignal(Ack() + kRefusalOffset) == 0;
    done_ = progress_.direct;
    return;
  }
  const SymmetricRegion& region = channels_.region_;
  Transport& transport = region.job->transport();
  const Address chunk =
      region.At(transfer_.member, channels_.ChunkOffset(region.rank, progress_.chunks++));
  offered_ = progress_.direct && left_ >= kDirectReadBytes &&
             region.PeerPointer(transfer_.member) != nullptr;
  mailed_ = channels_.IsMailed(transfer_.member, left_);
  const size_t bytes =
      offered_ || mailed_ ? 0 : std::min(left_, channels_.chunk_bytes_ - kCacheLine);
  const auto label = std::bit_cast<Label>(
      Envelope{transfer_.count, transfer_.tag, transfer_.dtype, transfer_.subtype, offered_});
  const Payload payload =
      offered_ ? Payload{static_cast<const void*>(&transfer_.data), sizeof(transfer_.data), label}
               : Payload{next_, bytes, label};
  transport.PutSignal({chunk.rank, chunk.offset + DataOffset(payload.bytes)}, payload, chunk.offset,
                      1);
  if (mailed_)
    channels_.carrier_.Send(transfer_.member, {number()}, {next_, left_}, progress_.mail);
  next_ += bytes;
  left_ -= bytes;
  done_ = left_ == 0;
}

std::byte* Channels::Sender::Ack() const {
  return channels_.region_.local() + channels_.AckOffset(transfer_.member);
}

Channels::Receiver::Receiver(Channels& channels, const Transfer<void>& transfer)
    : channels_(channels),
      transfer_(transfer),
      progress_(channels.receiving_[transfer.member]),
      use_(progress_.busy, "another thread is receiving from the same rank"),
      left_(transfer.count * SizeOf(transfer.dtype)) {
  ++progress_.messages;
  // Now, since the data is right behind its envelope.
  if (channels.IsMailed(transfer.member, left_))
    channels.carrier_.Receive(transfer.member, {number()}, {next_, left_}, progress_.mail);
}

bool Channels::Receiver::CanStep() const {
  return !done_ &&
         (mailed_ ? progress_.mail.done.load() : channels_.Arrived(transfer_.member) != nullptr);
}

void Channels::Receiver::Step() {
  if (mailed_) {
    done_ = true;
    return;
  }
  const SymmetricRegion& region = channels_.region_;
  const std::byte* chunk = channels_.Arrived(transfer_.member);
  const Envelope envelope = EnvelopeOf(chunk);
  CheckExpected([&] { return fmt::format("receive #{}", number()); },
                {region.members[transfer_.member], nullptr, envelope.count, envelope.dtype, 0,
                 envelope.subtype},
                {region.members[region.rank], nullptr, transfer_.count, transfer_.dtype, 0,
                 transfer_.subtype});
  mailed_ = channels_.IsMailed(transfer_.member, left_);
  const size_t bytes = mailed_ ? 0 : envelope.direct != 0 ? ReadDirectly(chunk) : CopyOut(chunk);
  ++progress_.chunks;
  // Over a network an acknowledgement costs as much as a short message, so several go together.
  const uint64_t batch = region.PeerPointer(transfer_.member) != nullptr ? 1 : kRingChunks / 2;
  if (progress_.chunks % batch == 0) {
    region.job->transport().AtomicAdd(region.At(transfer_.member, channels_.AckOffset(region.rank)),
                                      batch, nullptr);
  }
  next_ += bytes;
  left_ -= bytes;
  done_ = left_ == 0;
}

size_t Channels::Receiver::CopyOut(const std::byte* chunk) const {
  const size_t bytes = std::min(left_, channels_.chunk_bytes_ - kCacheLine);
  CopyBytes(next_, chunk + DataOffset(bytes), bytes);
  return bytes;
}

size_t Channels::Receiver::ReadDirectly(const std::byte* chunk) const {
  const SymmetricRegion& region = channels_.region_;
  const void* from = nullptr;
  CopyBytes(static_cast<void*>(&from), chunk + DataOffset(sizeof(from)), sizeof(from));
  if (region.job->ReadDirectly(region.members[transfer_.member], from, next_, left_)) return left_;
  region.job->transport().AtomicAdd(
      region.At(transfer_.member, channels_.AckOffset(region.rank) + kRefusalOffset), 1, nullptr);
  region.Quiet(transfer_.member);  // The refusal must be there before the acknowledgement.
  return 0;
}

void CheckExpected(FunctionRef<std::string()> activity, const Channels::Transfer<void>& sent,
                   const Channels::Transfer<void>& expected) {
  const bool alike = sent.count == expected.count && sent.dtype == expected.dtype;
  if (alike && sent.subtype == expected.subtype) return;
  Throw(ErrorKind::kMismatch,
        "{}: the ranks disagree: rank {} sent count={}, dtype={}; rank {} expected count={}, "
        "dtype={}{}",
        activity(), sent.member, sent.count, Name(sent.dtype), expected.member, expected.count,
        Name(expected.dtype), alike ? "; but their tensors have different types" : "");
}

size_t Channels::MinBytes(int members) {
  return members * (kAckBytes + kRingChunks * 2 * kCacheLine);
}

void Channels::Prepare(const SymmetricRegion& region, size_t offset, size_t bytes) {
  std::byte* memory = region.local() + offset;
  const size_t members = region.members.size();
  Carrier::Prepare(region, offset);
  std::memset(memory, 0, members * kAckBytes);
  for (size_t chunk = 0; chunk < members * kRingChunks; ++chunk) {
    std::memset(memory + members * kAckBytes + chunk * ChunkBytes(region, bytes), 0, kCacheLine);
  }
}

Channels::Channels(const SymmetricRegion& region, size_t offset, size_t bytes)
    : region_(region),
      offset_(offset),
      chunk_bytes_(ChunkBytes(region, bytes)),
      sending_(region.size()),
      receiving_(region.size()) {}

bool Channels::IsMailed(int member, size_t bytes) const {
  return bytes > chunk_bytes_ - kCacheLine && region_.PeerPointer(member) == nullptr;
}

size_t Channels::AckOffset(int receiver) const { return offset_ + receiver * kAckBytes; }

size_t Channels::ChunkOffset(int sender, uint64_t chunk) const {
  return AckOffset(region_.size()) + (sender * kRingChunks + chunk % kRingChunks) * chunk_bytes_;
}

const std::byte* Channels::Arrived(int sender) const {
  const uint64_t index = receiving_[sender].chunks;
  std::byte* chunk = region_.local() + ChunkOffset(sender, index);
  return LoadSignal(chunk) > index / kRingChunks ? chunk : nullptr;
}

std::optional<Channels::Transfer<void>> Channels::Peek(int member) const {
  const std::byte* chunk = Arrived(member);
  if (chunk == nullptr) return std::nullopt;
  const Envelope envelope = EnvelopeOf(chunk);
  return Transfer<void>{member,         nullptr,      envelope.count,
                        envelope.dtype, envelope.tag, envelope.subtype};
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
  if (send) region_.Flush(send->member);
  if (receive) region_.Flush(receive->member);
}

}  // namespace tileweave::internal
