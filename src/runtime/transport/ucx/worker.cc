#include "runtime/transport/ucx/worker.h"

#include <array>
#include <list>
#include <vector>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/check.h"
#include "base/text.h"
#include "runtime/job/wait_policy.h"
#include "runtime/transport/ucx/library.h"

namespace tileweave::internal {
namespace {

constexpr unsigned kMessageId = 0;
constexpr unsigned kMailId = 1;

void CheckStatus(ucs_status_t status, std::string_view action) {
  if (status != UCS_OK)
    Throw(ErrorKind::kSystem, "UCX cannot {}: {}", action, Ucx().ucs_status_string(status));
}

ucp_context_h OpenContext(int ranks, const Route& route) {
  if (route.interface.empty() && !GetEnv("UCX_NET_DEVICES"))
    Throw(ErrorKind::kSystem, "no interface leads to the other hosts; set UCX_NET_DEVICES");
  ucp_config_t* config = nullptr;
  CheckStatus(Ucx().ucp_config_read(nullptr, nullptr, &config), "read its settings");
  const auto prefer = [&](const std::string& name, const char* value, const char* key = nullptr) {
    if (!GetEnv(("UCX_" + name).c_str()))
      Ucx().ucp_config_modify(config, key != nullptr ? key : name.c_str(), value);
  };
  prefer("TLS", "^sm");  // Ranks that can share memory never come here.
  prefer("NET_DEVICES", route.Devices().c_str());
  if (!route.rdma_ports.empty()) {
    prefer("WARN_INVALID_CONFIG", "n");  // A container may see ports that it cannot open.
  } else {
    // A segment that is longer than its receiver's aborts that process, so all ranks agree on this.
    // UCX's segments of 8 KiB reach a fifth of the speed. Over TCP, a rendezvous pays only for
    // what is lent.
    const std::string segment =
        GetEnv("UCX_TCP_TX_SEG_SIZE").value_or(GetEnv("UCX_TCP_RX_SEG_SIZE").value_or("260K"));
    prefer("TCP_TX_SEG_SIZE", segment.c_str(), "TX_SEG_SIZE");
    prefer("TCP_RX_SEG_SIZE", segment.c_str(), "RX_SEG_SIZE");
    prefer("RNDV_THRESH", "inf");
  }
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
  params.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
  params.estimated_num_eps = ranks;
  ucp_context_h context = nullptr;
  const ucs_status_t status =
      Ucx().ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context);
  Ucx().ucp_config_release(config);
  CheckStatus(status, "start");
  return context;
}

class ActiveMessages final : public UcxWorker {
 public:
  ActiveMessages(Listener& listener, int ranks, const Route& route)
      : listener_(listener),
        key_(route.key),
        context_(OpenContext(ranks, route), ucx_.ucp_cleanup),
        peers_(ranks) {
    ucp_worker_params_t params{};
    params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    CheckStatus(ucx_.ucp_worker_create(context_.get(), &params, &worker), "create a worker");
    worker_.reset(worker);
    CheckStatus(ucx_.ucp_worker_get_efd(worker, &events_), "signal events");

    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                         UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG;
    handler.arg = this;
    for (const unsigned id : {kMessageId, kMailId}) {
      handler.id = id;
      handler.cb = id == kMailId ? &OnMail : &OnMessage;
      CheckStatus(ucx_.ucp_worker_set_am_recv_handler(worker, &handler), "receive messages");
    }
  }

  ~ActiveMessages() override { Close(); }

  void Close() final {
    if (std::exchange(closing_, true)) return;
    for (Peer& peer : peers_) {
      if (peer.endpoint == nullptr) continue;
      ucp_request_param_t params{};
      params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
      params.flags = UCP_EP_CLOSE_FLAG_FORCE;
      void* request = ucx_.ucp_ep_close_nbx(peer.endpoint, &params);
      if (!UCS_PTR_IS_PTR(request)) continue;
      for (const Deadline deadline(Seconds(1));
           ucx_.ucp_request_check_status(request) == UCS_INPROGRESS && !deadline.Expired();)
        Progress();
      ucx_.ucp_request_free(request);
    }
    while (Progress()) {
    }
  }

  std::string Address() const override {
    ucp_address_t* address = nullptr;
    size_t bytes = 0;
    CheckStatus(ucx_.ucp_worker_get_address(worker_.get(), &address, &bytes), "tell its address");
    std::string copy(reinterpret_cast<const char*>(address), bytes);
    ucx_.ucp_worker_release_address(worker_.get(), address);
    return copy;
  }

  void Connect(int peer, const std::string& address) override {
    peers_[peer] = {this, peer, nullptr};
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {&OnFailure, &peers_[peer]};
    CheckStatus(ucx_.ucp_ep_create(worker_.get(), &params, &peers_[peer].endpoint),
                fmt::format("reach rank {} (see UCX_NET_DEVICES)", peer));
  }

  void Send(int peer, Bytes header, Bytes data, Data kind) override {
    Transfer& transfer = Begin(peer, header);
    if (kind == Data::kCopied) {
      CopyBytes(transfer.copy.Reserve<std::byte>(data.size()), data.data(), data.size());
      data = {transfer.copy.data(), data.size()};
      backlog_ += transfer.copied = data.size();
    }
    Start(transfer, kMessageId, data, kind == Data::kEager ? UCP_AM_SEND_FLAG_EAGER : 0);
  }

  void Mail(int peer, Bytes header, Bytes data, bool lends, Done done) override {
    Transfer& transfer = Begin(peer, header);
    transfer.done = std::move(done);
    Start(transfer, kMailId, data, lends ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER);
  }

  void Fetch(void* loan, std::span<std::byte> to, Done done) override {
    if (!done) return ucx_.ucp_am_data_release(worker_.get(), loan);
    Transfer& transfer = Begin(0, {});
    transfer.done = std::move(done);
    ucp_request_param_t params = WithCallback(transfer);
    params.cb.recv_am = &OnReceived;
    void* request = ucx_.ucp_am_recv_data_nbx(worker_.get(), loan, to.data(), to.size(), &params);
    if (!UCS_PTR_IS_PTR(request)) OnReceived(nullptr, UCS_PTR_STATUS(request), 0, &transfer);
  }

  size_t backlog() const override { return backlog_; }
  bool Progress() override { return ucx_.ucp_worker_progress(worker_.get()) != 0; }
  int events() const override { return events_; }
  bool Arm() override { return ucx_.ucp_worker_arm(worker_.get()) == UCS_OK; }

 private:
  struct Peer {
    ActiveMessages* owner = nullptr;
    int rank = 0;
    ucp_ep_h endpoint = nullptr;
  };

  struct KeyedHeader {
    Route::Key key;
    std::array<std::byte, kMaxHeaderBytes> header;
  };

  // What UCX may read until a send or a receive has completed.
  struct Transfer {
    ActiveMessages* owner = nullptr;
    std::list<Transfer>::iterator position;
    int peer = 0;
    KeyedHeader keyed{};
    size_t header_bytes = 0;
    Buffer copy;
    size_t copied = 0;
    Done done;
  };

  Transfer& Begin(int peer, Bytes header) {
    if (idle_.empty()) idle_.emplace_back();
    busy_.splice(busy_.begin(), idle_, idle_.begin());
    Transfer& transfer = busy_.front();
    transfer.owner = this;
    transfer.position = busy_.begin();
    transfer.peer = peer;
    transfer.header_bytes = header.size();
    transfer.keyed.key = key_;
    CopyBytes(transfer.keyed.header.data(), header.data(), header.size());
    return transfer;
  }

  void Start(Transfer& transfer, unsigned id, Bytes data, uint32_t flags) {
    ucp_request_param_t params = WithCallback(transfer);
    params.cb.send = &OnSent;
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = flags;
    void* request = ucx_.ucp_am_send_nbx(peers_[transfer.peer].endpoint, id, &transfer.keyed,
                                         sizeof(key_) + transfer.header_bytes, data.data(),
                                         data.size(), &params);
    if (!UCS_PTR_IS_PTR(request)) OnSent(nullptr, UCS_PTR_STATUS(request), &transfer);
  }

  void Finish(void* request, Transfer& transfer, ucs_status_t status) {
    constexpr size_t kMostIdle = 32;
    if (const Done done = std::exchange(transfer.done, nullptr); done && !closing_)
      done(status == UCS_OK);
    if (request != nullptr) ucx_.ucp_request_free(request);
    backlog_ -= std::exchange(transfer.copied, 0);
    idle_.splice(idle_.begin(), busy_, transfer.position);
    if (idle_.size() > kMostIdle) idle_.pop_back();
  }

  static ucp_request_param_t WithCallback(Transfer& transfer) {
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.user_data = &transfer;
    return params;
  }

  static void OnFailure(void* argument, ucp_ep_h /*endpoint*/, ucs_status_t /*status*/) {
    const Peer& peer = *static_cast<Peer*>(argument);
    if (!peer.owner->closing_) peer.owner->listener_.Lost(peer.rank);
  }

  static void OnSent(void* request, ucs_status_t status, void* argument) {
    Transfer& transfer = *static_cast<Transfer*>(argument);
    if (status != UCS_OK) OnFailure(&transfer.owner->peers_[transfer.peer], nullptr, status);
    transfer.owner->Finish(request, transfer, status);
  }

  // A receive fails only with its endpoint, which OnFailure reports.
  static void OnReceived(void* request, ucs_status_t status, size_t /*bytes*/, void* argument) {
    Transfer& transfer = *static_cast<Transfer*>(argument);
    transfer.owner->Finish(request, transfer, status);
  }

  // Takes as long for any wrong key.
  bool HasKey(Bytes keyed) const {
    Route::Key key;
    if (keyed.size() < sizeof(key)) return false;
    CopyBytes(key.data(), keyed.data(), sizeof(key));
    return ((key[0] ^ key_[0]) | (key[1] ^ key_[1])) == 0;
  }

  static ucs_status_t OnMessage(void* argument, const void* header_data, size_t header_bytes,
                                void* data, size_t bytes, const ucp_am_recv_param_t* how) {
    auto& self = *static_cast<ActiveMessages*>(argument);
    const Bytes keyed(static_cast<const std::byte*>(header_data), header_bytes);
    if (self.closing_ || header_bytes > sizeof(KeyedHeader) || !self.HasKey(keyed)) return UCS_OK;
    const Bytes header = keyed.subspan(sizeof(Route::Key));
    std::byte* place = self.listener_.Place(header, bytes);
    if (place == nullptr) return UCS_OK;
    if ((how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
      CopyBytes(place, data, bytes);
      self.listener_.Arrived(header, bytes);
      return UCS_OK;
    }
    self.Fetch(data, {place, bytes},
               [&self, bytes, copy = std::vector(header.begin(), header.end())](bool arrived) {
                 if (arrived) self.listener_.Arrived(copy, bytes);
               });
    return UCS_OK;
  }

  static ucs_status_t OnMail(void* argument, const void* header_data, size_t header_bytes,
                             void* data, size_t bytes, const ucp_am_recv_param_t* how) {
    auto& self = *static_cast<ActiveMessages*>(argument);
    const Bytes keyed(static_cast<const std::byte*>(header_data), header_bytes);
    if (self.closing_ || !self.HasKey(keyed)) return UCS_OK;
    const bool is_lent = (how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
    self.listener_.Mailed(keyed.subspan(sizeof(Route::Key)),
                          is_lent ? nullptr : static_cast<const std::byte*>(data), bytes,
                          is_lent ? data : nullptr);
    return is_lent ? UCS_INPROGRESS : UCS_OK;
  }

  const UcxLibrary& ucx_ = Ucx();
  Listener& listener_;
  Route::Key key_;
  std::unique_ptr<ucp_context, void (*)(ucp_context_h)> context_;
  std::vector<Peer> peers_;
  std::list<Transfer> busy_;
  std::list<Transfer> idle_;
  size_t backlog_ = 0;
  bool closing_ = false;
  int events_ = -1;
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucx_.ucp_worker_destroy};
};

}  // namespace

std::string UcxWorker::Version() { return Ucx().ucp_get_version_string(); }

std::unique_ptr<UcxWorker> UcxWorker::Open(Listener& listener, int ranks, const Route& route) {
  return std::make_unique<ActiveMessages>(listener, ranks, route);
}

}  // namespace tileweave::internal
