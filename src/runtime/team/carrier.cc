#include "runtime/team/carrier.h"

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

Slip Carrier::Next(Direction& direction, int member, Series series, Receipt& receipt) const {
  if (direction.series != series.number) direction = {series.number, 0};
  receipt.done = receipt.doubted = false;
  return {region_.members[member], channel_, series.number, direction.messages++, series.label};
}

void Carrier::Send(int member, Series series, std::span<const std::byte> data, Receipt& receipt) {
  region_.job->transport().Send(Next(sending_[member], member, series, receipt), data, receipt);
}

void Carrier::Receive(int member, Series series, std::span<std::byte> to, Receipt& receipt) {
  region_.job->transport().Receive(Next(receiving_[member], member, series, receipt), to, receipt);
}

void Carrier::Cancel(uint64_t series) { region_.job->transport().Discard(channel_, series + 1); }

}  // namespace tileweave::internal
