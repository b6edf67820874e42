#include "runtime/team/carrier.h"

#include <algorithm>
#include <utility>

namespace tileweave::internal {

Carrier::Carrier(const SymmetricRegion& region, size_t channel)
    : region_(region),
      channel_(region.offset + channel),
      sending_(region.size()),
      receiving_(region.size()) {}

Carrier::~Carrier() {
  if (region_.job->usable()) region_.job->transport().Discard(channel_, UINT64_MAX);
}

void Carrier::Prepare(const SymmetricRegion& region, size_t channel) {
  region.job->transport().Discard(region.offset + channel, UINT64_MAX);
}

void Carrier::ForEachPiece(Direction& direction, int member, Series series, size_t bytes,
                           Post post) const {
  if (std::exchange(direction.series, series.number) != series.number) {
    direction.receipts.done = direction.pieces = 0;
    direction.receipts.doubted = false;
  }
  const size_t piece = region_.job->tuning().link.PieceBytes(bytes);
  for (size_t offset = 0; offset == 0 || offset < bytes; offset += piece) {
    post({region_.members[member], channel_, series.number, direction.pieces++, series.label},
         offset, std::min(piece, bytes - offset));
  }
}

void Carrier::Send(int member, Series series, std::span<const std::byte> data) {
  Direction& direction = sending_[member];
  ForEachPiece(direction, member, series, data.size(),
               [&](const Slip& slip, size_t offset, size_t bytes) {
                 region_.job->transport().Send(slip, data.subspan(offset, bytes),
                                               data.size() > Link::kEagerBytes, direction.receipts);
               });
}

void Carrier::Receive(int member, Series series, std::span<std::byte> to) {
  Direction& direction = receiving_[member];
  ForEachPiece(
      direction, member, series, to.size(), [&](const Slip& slip, size_t offset, size_t bytes) {
        region_.job->transport().Receive(slip, to.subspan(offset, bytes), direction.receipts);
      });
}

void Carrier::Cancel(uint64_t series) { region_.job->transport().Discard(channel_, series + 1); }

}  // namespace tileweave::internal
