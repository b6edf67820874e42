// What keeps those who are no ranks of a job away from its UCX workers. All is on loopback.
#include <poll.h>
#include <sys/socket.h>

#include <filesystem>

#include "runtime/start/rendezvous.h"
#include "runtime/start/socket.h"
#include "runtime/transport/ucx/ports.h"
#include "runtime/transport/ucx/worker.h"
#include "support/ranks.h"

namespace tileweave::test {
namespace {

using internal::Route;
using internal::UcxWorker;

class Inbox final : public UcxWorker::Listener {
 public:
  std::byte* Place(UcxWorker::Bytes header, size_t /*bytes*/) override {
    headers.push_back(static_cast<int>(header[0]));
    return &data;
  }
  void Arrived(UcxWorker::Bytes /*header*/, size_t /*bytes*/) override {}
  void Mailed(UcxWorker::Bytes header, const std::byte*, size_t bytes, void*) override {
    Arrived(header, bytes);
  }
  void Lost(int /*peer*/) override {}

  std::vector<int> headers;
  std::byte data{};
};

// Those of this process.
std::vector<std::string> ListeningUrls() {
  std::vector<std::string> urls;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const internal::UniqueFd fd(dup(std::stoi(entry.path().filename())));
    int listens = 0;
    socklen_t size = sizeof(listens);
    getsockopt(fd.get(), SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
    if (listens != 0 && !IsUnixSocket(fd)) urls.push_back(UrlOf(fd));
  }
  return urls;
}

TEST(Ucx, AMessageWithAnotherKeyIsDropped) {
  EXPECT_TRUE(Process([] {
                Inbox inbox;
                const auto receiver = UcxWorker::Open(inbox, 2, {{7, 9}, "lo"});
                int number = 0;
                for (const Route::Key key : {Route::Key{7, 8}, {6, 9}, {7, 9}}) {
                  Inbox unused;
                  const auto sender = UcxWorker::Open(unused, 2, {key, "lo"});
                  const auto byte = static_cast<std::byte>(++number);
                  sender->Connect(0, receiver->Address());
                  sender->Send(0, {&byte, 1}, {&byte, 1}, UcxWorker::Data::kCopied);
                  AwaitCondition([&] {
                    while (receiver->Progress() || sender->Progress()) {
                    }
                    return sender->backlog() == 0;
                  });
                  while (receiver->Progress()) {
                  }
                }
                EXPECT_THAT(inbox.headers, testing::ElementsAre(3));
                EXPECT_EQ(inbox.data, std::byte{3});
              }).Succeeds());
}

TEST(Ucx, EachJobHasAKeyOfItsOwn) {
  const Shared<std::array<std::array<Route::Key, 2>, 2>> keys;
  for (auto& of_job : *keys) {
    const JobOptions job(2);
    const auto body = [&](int rank) {
      const auto bootstrap = OpenRendezvous(internal::ResolveSettings(job(rank)));
      bootstrap->AllGather("");
      of_job[rank] = AgreeOnRoute(*bootstrap).key;
    };
    Process zero([&] { body(0); });
    EXPECT_TRUE(Process([&] { body(1); }).Succeeds());
    EXPECT_TRUE(zero.Succeeds());
    EXPECT_EQ(of_job[0], of_job[1]);
  }
  for (const int word : {0, 1}) EXPECT_NE((*keys)[0][0][word], (*keys)[1][0][word]);
}

TEST(Ucx, ListensOnOneInterfaceAndThenEndsConnectionsOfOthers) {
  const Shared<std::array<char, 64>> url;
  const Shared<std::atomic<int>> step;
  const JobOptions job(1);
  Process rank([&] {
    unsetenv("UCX_NET_DEVICES");
    Inbox inbox;
    std::unique_ptr<UcxWorker> worker;
    internal::UcxPorts ports([&] {
      worker = UcxWorker::Open(inbox, 1, {{1, 2}, "lo"});
      return worker->Address();
    });
    ASSERT_THAT(ListeningUrls(), testing::ElementsAre(testing::StartsWith("tcp://127.0.0.1:")));
    ListeningUrls()[0].copy(url->data(), url->size() - 1);
    *step = 1;
    AwaitCondition([&] { return *step == 2; });
    ports.Close(*OpenRendezvous(internal::ResolveSettings(job(0))));
    *step = 3;
    AwaitCondition([&] { return *step == 4; });
  });
  AwaitCondition([&] { return *step == 1; });
  std::string why;
  const internal::UniqueFd early = internal::Endpoint(url->data()).TryConnect(why);
  ASSERT_TRUE(early) << why;
  *step = 2;
  AwaitCondition([&] { return *step == 3; });
  pollfd ended = {early.get(), POLLRDHUP, 0};
  EXPECT_EQ(poll(&ended, 1, 10'000), 1);
  EXPECT_FALSE(internal::Endpoint(url->data()).TryConnect(why));
  *step = 4;
  EXPECT_TRUE(rank.Succeeds());
}

TEST(Ucx, ARunningJobListensNowhere) {
  RunRanks(Fabric::kUcxMixed, 3, [](Runtime& runtime) {
    EXPECT_THAT(ListeningUrls(), testing::IsEmpty());
    std::vector<int> ones(100'000, 1);
    AllReduce(runtime.world(), ones.data(), ones.data(), ones.size(), DType::kInt32);
    EXPECT_THAT(ones, testing::Each(3));
  });
}

}  // namespace
}  // namespace tileweave::test
