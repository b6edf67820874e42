#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/job/wait_policy.h"
#include "runtime/start/bootstrap.h"
#include "runtime/transport/network/route.h"
#include "runtime/transport/tcp/tcp_wire.h"
#include "runtime/transport/ucx/ucx_wire.h"

namespace tileweave::internal {

// The wires to the other ranks, and what has become of those. Not thread-safe.
//
// Two ranks meet over TCP, and then use RDMA if they can. The end of that connection is how one
// learns of the other's death, so it tells all that it has met, which do the same. For the news to
// reach everyone, each rank meets about log R others at start-up.
class Peers final : TcpWire::Listener {
 public:
  enum class Fate : uint8_t {
    kUnknown,
    kMet,
    kMissed,  // It was gone when this rank first called, and may have left in good order.
    kLost,
  };

  // Collective. `hosts` has a number for each rank's host, and must outlive this.
  Peers(Wire::Listener& listener, Bootstrap& bootstrap, const Route& route,
        const std::vector<int>& hosts);

  // Those in use, for people to read.
  std::string Devices() const;
  Fate FateOf(int peer) const { return peers_[peer].fate; }
  bool IsOver(int peer) const { return FateOf(peer) >= Fate::kMissed; }
  const std::optional<Error>& fault() const { return fault_; }

  // Those to meet at start-up.
  std::vector<int> Neighbours() const;
  void Call(int peer);
  void AvoidPacing() { tcp_.AvoidPacing(); }

  // Missed, and for so long that news of its death would have come.
  bool HasLeft(int peer) const;

  // Closes the port if no rank is left that could call.
  void CloseIfComplete();

  // See Transport::Withdraw. Those ranks will not spread this one's end as a death.
  std::vector<int> SayFarewell(bool to_all);

  // See Wire. Headers of 8 bytes are its own.
  void Send(int peer, Wire::Bytes header, Wire::Bytes data, Wire::Data kind, Wire::Done done);
  size_t backlog() const;
  bool Progress();
  std::optional<std::array<int, 2>> Arm();

 private:
  struct Peer {
    Fate fate = Fate::kUnknown;
    bool has_said_farewell = false;
    Clock::time_point missed;
    Key key{};
    std::string rdma_address;  // Until it has been tried.
    Wire* wire = nullptr;
  };

  struct News {
    int32_t rank;
    int32_t is_dead;  // Otherwise its farewell.
  };

  void Guard(FunctionRef<void()> action);
  Wire& ChooseWire(int peer);
  void Tell(int peer, News news);

  std::byte* Place(Wire::Bytes header, size_t bytes, size_t filled) override;
  void Arrived(Wire::Bytes header, size_t bytes) override;
  void Lost(int peer) override;
  void Met(int peer) override;
  void Missed(int peer) override;

  Wire::Listener& listener_;
  int rank_;
  const std::vector<int>& hosts_;
  Route route_;
  std::vector<Peer> peers_;
  std::vector<int> dead_;  // Lost since the last Progress, perhaps after a farewell.
  bool uses_tcp_ = false;
  bool uses_rdma_ = false;
  bool may_close_ = false;
  bool has_met_more_ = false;
  std::optional<Error> fault_;
  std::byte nowhere_{};
  TcpWire tcp_;
  std::unique_ptr<UcxWire> rdma_;
};

}  // namespace tileweave::internal
