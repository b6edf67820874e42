#include "runtime/start/meeting_point.h"

#include "base/check.h"
#include "base/text.h"
#include "runtime/start/socket.h"

namespace tileweave::internal {
namespace {

class FixedPoint final : public MeetingPoint {
 public:
  FixedPoint(const std::string& url, std::string job_id)
      : endpoint_(url), job_id_(std::move(job_id)) {}

  std::string url() const override { return endpoint_.url(); }
  std::string job_id() const override { return job_id_; }

  void Open() override {
    AddListener(endpoint_.Listen());
    if (endpoint_.is_local() || url().find("localhost") != std::string::npos) return;
    const std::string bound = UrlOf(listeners()[0]);
    const auto is_loopback = [](const std::string& tcp) {
      return IsLoopback(tcp.substr(tcp.find("//") + 2));
    };
    if (is_loopback(bound) && !is_loopback(url())) {
      Warn(fmt::format("here {} means {}, which other hosts cannot reach; give an IP address",
                       url(), bound));
    }
  }

  UniqueFd TryConnect(std::string& why) override { return endpoint_.TryConnect(why); }

 private:
  Endpoint endpoint_;
  std::string job_id_;
};

class PublishedPoint final : public MeetingPoint {
 public:
  explicit PublishedPoint(Directory& directory) : directory_(directory) {}

  std::string url() const override { return "the process group's store"; }
  std::string job_id() const override { return name_; }

  void Open() override {
    AddListener(Local().Listen());
    directory_.Set("name", name_);
  }

  UniqueFd TryAccept() override {
    if (listeners().size() == 1) {
      if (const auto caller = directory_.TryGet(name_ + "/far")) OpenPort(*caller);
    }
    return MeetingPoint::TryAccept();
  }

  UniqueFd TryConnect(std::string& why) override {
    why = "it has published no address";
    const std::optional<std::string> name = directory_.TryGet("name");
    if (!name) return {};
    const bool known = std::exchange(name_, *name) == *name;
    if (UniqueFd socket = Local().TryConnect(why)) return socket;
    if (!known) directory_.Set(name_ + "/far", OwnAddress());
    const std::optional<std::string> url = directory_.TryGet(name_ + "/url");
    if (!url) return {};
    UniqueFd socket = Endpoint(*url).TryConnect(why);
    if (!socket) why = *url + ": " + why;
    return socket;
  }

 private:
  Endpoint Local() const { return Endpoint("local://" + name_); }

  std::string OwnAddress() const {
    const std::optional<std::string> chosen = GetEnv("TILEWEAVE_ADDRESS");
    return chosen ? *chosen : OwnAddressToward(directory_.host());
  }

  // A host's own name often stands for a loopback address. The caller's then shows the network.
  void OpenPort(const std::string& caller) {
    const std::string own = OwnAddress();
    AddListener(ListenOnFreePort(IsLoopback(own) ? OwnAddressToward(caller) : own));
    directory_.Set(name_ + "/url", UrlOf(listeners().back()));
  }

  Directory& directory_;
  std::string name_ = RandomId();
};

}  // namespace

UniqueFd MeetingPoint::TryAccept() {
  for (const UniqueFd& listener : listeners_) {
    UniqueFd socket = internal::TryAccept(listener);
    if (socket && (!IsUnixSocket(socket) || IsSameUser(socket))) return socket;
  }
  return {};
}

std::unique_ptr<MeetingPoint> FixedMeetingPoint(const std::string& url, std::string job_id) {
  return std::make_unique<FixedPoint>(url, std::move(job_id));
}

std::unique_ptr<MeetingPoint> PublishedMeetingPoint(Directory& directory) {
  return std::make_unique<PublishedPoint>(directory);
}

}  // namespace tileweave::internal
