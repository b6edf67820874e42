#include "runtime/transport/ucx/ucx_wire.h"

#include <fmt/format.h>

#include <algorithm>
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

void CheckStatus(ucs_status_t status, std::string_view action) {
  if (status != UCS_OK)
    Throw(ErrorKind::kSystem, "UCX cannot {}: {}", action, Ucx().ucs_status_string(status));
}

ucp_context_h OpenContext(int ranks, const std::vector<std::string>& devices) {
  ucp_config_t* config = nullptr;
  CheckStatus(Ucx().ucp_config_read(nullptr, nullptr, &config), "read its settings");
  Ucx().ucp_config_modify(config, "NET_DEVICES", fmt::to_string(fmt::join(devices, ",")).c_str());
  // Ranks that can share memory never come here.
  if (!GetEnv("UCX_TLS")) Ucx().ucp_config_modify(config, "TLS", "^sm");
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

class ActiveMessages final : public UcxWire {
 public:
  ActiveMessages(Listener& listener, int ranks, const Key& key,
                 const std::vector<std::string>& devices)
      : listener_(listener),
        key_(key),
        context_(OpenContext(ranks, devices), ucx_.ucp_cleanup),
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
    handler.id = kMessageId;
    handler.cb = &OnMessage;
    CheckStatus(ucx_.ucp_worker_set_am_recv_handler(worker, &handler), "receive messages");
  }

  // UCX 1.13 aborts if an RDMA connection is closed before it is made. Then the worker stays.
  ~ActiveMessages() override {
    closing_ = true;
    for (Peer& peer : peers_) {
      if (!peer.has_answered) continue;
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
    if (std::ranges::all_of(peers_, [](const Peer& p) { return !p.endpoint || p.has_answered; }))
      return;
    std::ignore = worker_.release();
    std::ignore = context_.release();
  }

  std::string Address() const override {
    ucp_address_t* address = nullptr;
    size_t bytes = 0;
    CheckStatus(ucx_.ucp_worker_get_address(worker_.get(), &address, &bytes), "tell its address");
    std::string copy(reinterpret_cast<const char*>(address), bytes);
    ucx_.ucp_worker_release_address(worker_.get(), address);
    return copy;
  }

  bool Connect(int peer, const Key& key, const std::string& address) override {
    peers_[peer] = {this, peer, key};
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {&OnFailure, &peers_[peer]};
    return ucx_.ucp_ep_create(worker_.get(), &params, &peers_[peer].endpoint) == UCS_OK;
  }

  void Send(int peer, Bytes header, Bytes data, Data kind, Done done) override {
    Transfer& transfer = Begin(header, std::move(done));
    transfer.peer = peer;
    transfer.keyed.key = peers_[peer].key;
    if (kind == Data::kCopied) {
      CopyBytes(transfer.copy.Reserve<std::byte>(data.size()), data.data(), data.size());
      data = {transfer.copy.data(), data.size()};
      backlog_ += transfer.copied = data.size();
    }
    ucp_request_param_t params = WithCallback(transfer);
    params.cb.send = &OnSent;
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = kind == Data::kEager ? UCP_AM_SEND_FLAG_EAGER : 0;
    void* request =
        ucx_.ucp_am_send_nbx(peers_[peer].endpoint, kMessageId, &transfer.keyed,
                             sizeof(Key) + header.size(), data.data(), data.size(), &params);
    if (!UCS_PTR_IS_PTR(request)) OnSent(nullptr, UCS_PTR_STATUS(request), &transfer);
  }

  size_t backlog() const override { return backlog_; }
  bool Progress() final { return ucx_.ucp_worker_progress(worker_.get()) != 0; }
  int Arm() override { return ucx_.ucp_worker_arm(worker_.get()) == UCS_OK ? events_ : -1; }

 private:
  struct Peer {
    ActiveMessages* owner = nullptr;
    int rank = 0;
    Key key{};
    ucp_ep_h endpoint = nullptr;
    bool has_answered = false;  // A send has ended.
  };

  struct KeyedHeader {
    Key key;
    std::array<std::byte, kMaxHeaderBytes> header;
  };

  // What UCX may read until a send or a receive has completed.
  struct Transfer {
    ActiveMessages* owner = nullptr;
    std::list<Transfer>::iterator position;
    int peer = 0;
    KeyedHeader keyed{};
    size_t header_bytes = 0;
    size_t fetched = 0;
    Buffer copy;
    size_t copied = 0;
    Done done;
  };

  Transfer& Begin(Bytes header, Done done) {
    if (idle_.empty()) idle_.emplace_back();
    busy_.splice(busy_.begin(), idle_, idle_.begin());
    Transfer& transfer = busy_.front();
    transfer.owner = this;
    transfer.position = busy_.begin();
    transfer.header_bytes = header.size();
    transfer.done = std::move(done);
    CopyBytes(transfer.keyed.header.data(), header.data(), header.size());
    return transfer;
  }

  void Fetch(Bytes header, void* offer, std::span<std::byte> to) {
    Transfer& transfer = Begin(header, nullptr);
    transfer.fetched = to.size();
    ucp_request_param_t params = WithCallback(transfer);
    params.cb.recv_am = &OnFetched;
    void* request = ucx_.ucp_am_recv_data_nbx(worker_.get(), offer, to.data(), to.size(), &params);
    if (!UCS_PTR_IS_PTR(request)) OnFetched(nullptr, UCS_PTR_STATUS(request), 0, &transfer);
  }

  void Finish(void* request, Transfer& transfer) {
    constexpr size_t kMostIdle = 32;
    constexpr size_t kMostKeptBytes = size_t{256} << 10;
    if (const Done done = std::exchange(transfer.done, nullptr); done && !closing_) done();
    if (request != nullptr) ucx_.ucp_request_free(request);
    backlog_ -= std::exchange(transfer.copied, 0);
    idle_.splice(idle_.begin(), busy_, transfer.position);
    if (idle_.size() > kMostIdle || transfer.copy.size() > kMostKeptBytes) idle_.pop_front();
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
    Peer& peer = transfer.owner->peers_[transfer.peer];
    peer.has_answered |= !transfer.owner->closing_;
    if (status != UCS_OK) OnFailure(&peer, nullptr, status);
    transfer.owner->Finish(request, transfer);
  }

  // It fails only with its sender, whose loss is reported otherwise.
  static void OnFetched(void* request, ucs_status_t status, size_t /*bytes*/, void* argument) {
    Transfer& transfer = *static_cast<Transfer*>(argument);
    ActiveMessages& self = *transfer.owner;
    if (status == UCS_OK && !self.closing_)
      self.listener_.Arrived({transfer.keyed.header.data(), transfer.header_bytes},
                             transfer.fetched);
    self.Finish(request, transfer);
  }

  static ucs_status_t OnMessage(void* argument, const void* keyed, size_t keyed_bytes, void* data,
                                size_t bytes, const ucp_am_recv_param_t* how) {
    auto& self = *static_cast<ActiveMessages*>(argument);
    Key key;
    if (self.closing_ || keyed_bytes < sizeof(key) || keyed_bytes > sizeof(KeyedHeader))
      return UCS_OK;
    CopyBytes(key.data(), keyed, sizeof(key));
    if (!IsSameKey(key, self.key_)) return UCS_OK;
    const Bytes header(static_cast<const std::byte*>(keyed) + sizeof(key),
                       keyed_bytes - sizeof(key));
    std::byte* place = self.listener_.Place(header, bytes, 0);
    if (place == nullptr) return UCS_OK;
    if ((how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
      self.Fetch(header, data, {place, bytes});
    } else {
      CopyBytes(place, data, bytes);
      self.listener_.Arrived(header, bytes);
    }
    return UCS_OK;
  }

  const UcxLibrary& ucx_ = Ucx();
  Listener& listener_;
  Key key_;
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

std::string UcxWire::Version() { return Ucx().ucp_get_version_string(); }

std::unique_ptr<UcxWire> UcxWire::Open(Listener& listener, int ranks, const Key& key,
                                       const std::vector<std::string>& devices) {
  return std::make_unique<ActiveMessages>(listener, ranks, key, devices);
}

}  // namespace tileweave::internal
