// The wires between hosts, on loopback, with both ends in one thread.
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <map>
#include <random>
#include <set>

#include "base/bytes.h"
#include "runtime/start/socket.h"
#include "runtime/transport/tcp/tcp_wire.h"
#include "runtime/transport/ucx/ucx_wire.h"
#include "support/processes.h"
#include "support/seccomp.h"

namespace tileweave::test {
namespace {

using internal::Key;
using internal::TcpWire;
using internal::UcxWire;
using internal::Wire;
using Data = std::vector<std::byte>;

// A message's header is its number.
class Inbox : public TcpWire::Listener {
 public:
  std::byte* Place(Wire::Bytes header, size_t bytes, size_t /*filled*/) override {
    Data& room = rooms[static_cast<int>(header[0])];
    room.resize(bytes + 1);
    return room.data();
  }
  void Arrived(Wire::Bytes header, size_t bytes) override {
    order.push_back(static_cast<int>(header[0]));
    rooms[order.back()].resize(bytes);
  }
  void Lost(int peer) override { lost.insert(peer); }
  void Met(int peer) override { met.insert(peer); }
  void Missed(int peer) override { missed.insert(peer); }

  std::map<int, Data> rooms;
  std::vector<int> order;
  std::set<int> lost, met, missed;
};

void Send(Wire& wire, int peer, int number, const Data& data, Wire::Data kind,
          Wire::Done done = nullptr) {
  const auto header = static_cast<std::byte>(number);
  wire.Send(peer, {&header, 1}, data, kind, std::move(done));
}

Data RandomData(size_t bytes, std::mt19937& random) {
  Data data(bytes);
  for (size_t i = 0; i < bytes; i += 61) data[i] = static_cast<std::byte>(random());
  return data;
}

struct TcpRanks {
  explicit TcpRanks(int count) : inboxes(count) {
    for (int rank = 0; rank < count; ++rank) {
      wires.push_back(std::make_unique<TcpWire>(inboxes[rank], rank, "127.0.0.1"));
      contacts.push_back(wires.back()->switchboard().own());
    }
    for (const auto& wire : wires) wire->switchboard().Introduce(contacts);
  }

  void RunUntil(const std::function<bool()>& is_done) const {
    for (const internal::Deadline deadline(internal::Seconds(20)); !is_done();) {
      ASSERT_FALSE(deadline.Expired());
      for (const auto& wire : wires) std::ignore = wire && wire->Progress();
    }
  }

  void Meet() {
    wires[0]->Call(1);
    RunUntil([&] { return inboxes[0].met.contains(1) && inboxes[1].met.contains(0); });
  }

  std::vector<Inbox> inboxes;
  std::vector<internal::Switchboard::Contact> contacts;
  std::vector<std::unique_ptr<TcpWire>> wires;
};

// All call each other at once, and one pipe serves several sockets.
void ExchangeRandomMessages() {
  constexpr int kRanks = 3;
  constexpr int kMessages = 90;
  std::mt19937 random(7);
  TcpRanks ranks(kRanks);
  std::vector<Data> sent(kMessages);
  int done = 0;
  const auto target = [](int number) { return (number + 1 + number / kRanks % 2) % kRanks; };
  for (int number = 0; number < kMessages; ++number) {
    const auto kind = static_cast<Wire::Data>(random() % 3);
    sent[number] = RandomData(random() % (size_t{1} << random() % 24), random);
    Wire& wire = *ranks.wires[number % kRanks];
    Data copy = sent[number];
    Send(wire, target(number), number, kind == Wire::Data::kCopied ? copy : sent[number], kind,
         [&] { ++done; });
    std::ranges::fill(copy, std::byte{1});
    if (number % 7 == 6) wire.Progress();
  }
  ranks.RunUntil([&] {
    size_t arrived = 0;
    for (const Inbox& inbox : ranks.inboxes) arrived += inbox.order.size();
    return arrived == kMessages && done == kMessages;
  });
  for (int number = 0; number < kMessages; ++number)
    EXPECT_TRUE(ranks.inboxes[target(number)].rooms[number] == sent[number]) << number;
  for (const auto& wire : ranks.wires) EXPECT_EQ(wire->backlog(), 0);
}

TEST(Tcp, MessagesOfAllKindsAndLengthsArriveWhole) { ExchangeRandomMessages(); }

TEST(Tcp, TheyAreCopiedWhereTheSystemRefusesPages) {
  for (const int call : {SYS_vmsplice, SYS_splice, SYS_pipe2}) {
    EXPECT_TRUE(Process([&] {
                  RefuseSystemCalls({call}, EPERM);
                  ExchangeRandomMessages();
                }).Succeeds());
  }
}

TEST(Tcp, AShortMessagePassesALongOne) {
  TcpRanks ranks(2);
  ranks.Meet();
  const Data data(size_t{32} << 20);
  Send(*ranks.wires[0], 1, 1, data, Wire::Data::kLent);
  Send(*ranks.wires[0], 1, 2, {}, Wire::Data::kCopied);
  ranks.RunUntil([&] { return ranks.inboxes[1].order.size() == 2; });
  EXPECT_THAT(ranks.inboxes[1].order, testing::ElementsAre(2, 1));
}

TEST(Tcp, PagesThatAFailedSenderHasChangedNeverArrive) {
  TcpRanks ranks(2);
  ranks.Meet();
  Data data(20'000, std::byte{1});
  Send(*ranks.wires[0], 1, 1, data, Wire::Data::kLent);
  ranks.wires[0].reset();
  std::ranges::fill(data, std::byte{2});
  ranks.RunUntil([&] { return ranks.inboxes[1].lost.contains(0); });
  EXPECT_THAT(ranks.inboxes[1].order, testing::IsEmpty());
}

TEST(Tcp, PagesThatAreReadLateArriveIfTheirSenderStillWaits) {
  TcpRanks ranks(2);
  ranks.Meet();
  const Data data(20'000, std::byte{1});
  Send(*ranks.wires[0], 1, 1, data, Wire::Data::kLent);
  SleepFor(0.3);
  ranks.RunUntil([&] { return !ranks.inboxes[1].order.empty(); });
  EXPECT_TRUE(ranks.inboxes[1].rooms[1] == data);
}

TEST(Tcp, LendingToARankThatIsGoneRaisesNoSignal) {
  EXPECT_TRUE(Process([] {
                signal(SIGPIPE, SIG_DFL);
                TcpRanks ranks(2);
                ranks.Meet();
                ranks.wires[1].reset();
                const Data data(size_t{8} << 20);
                bool done = false;
                Send(*ranks.wires[0], 1, 1, data, Wire::Data::kLent, [&] { done = true; });
                ranks.RunUntil([&] { return done && ranks.inboxes[0].lost.contains(1); });
              }).Succeeds());
}

TEST(Tcp, ARankThatWasGoneBeforeTheCallIsMissedAndNotLost) {
  TcpRanks ranks(3);
  ranks.wires[1].reset();
  ranks.wires[0]->Call(1);
  ranks.wires[2]->Call(0);
  ranks.wires[2]->Progress();
  ranks.wires[2].reset();
  ranks.RunUntil([&] { return ranks.inboxes[0].missed.size() == 2; });
  EXPECT_THAT(ranks.inboxes[0].lost, testing::IsEmpty());
}

TEST(Tcp, ACallerWithoutTheKeyHearsNothingAndHoldsNobodyUp) {
  TcpRanks ranks(2);
  EXPECT_NE(ranks.contacts[0].key, ranks.contacts[1].key);
  const internal::Endpoint port(ranks.contacts[0].url);
  std::string why;
  const internal::UniqueFd silent = port.TryConnect(why);
  const internal::UniqueFd wrong = port.TryConnect(why);
  const std::string greeting =
      internal::Encode(ranks.contacts[1].key) + internal::Encode(int64_t{1});
  ASSERT_EQ(send(wrong.get(), greeting.data(), greeting.size(), 0), std::ssize(greeting));
  char answer = 0;
  ranks.RunUntil([&] { return recv(wrong.get(), &answer, 1, 0) >= 0; });
  EXPECT_EQ(recv(wrong.get(), &answer, 1, 0), 0);
  EXPECT_FALSE(ranks.wires[0]->Knows(1));
  ranks.Meet();
}

TEST(Ucx, AMessageWithAnotherKeyIsDropped) {
  EXPECT_TRUE(Process([] {
                Inbox inbox;
                const auto receiver = UcxWire::Open(inbox, 2, {7, 9}, {"lo"});
                int number = 0;
                for (const Key key : {Key{7, 8}, {6, 9}, {7, 9}}) {
                  Inbox unused;
                  const auto sender = UcxWire::Open(unused, 2, {1, 1}, {"lo"});
                  ASSERT_TRUE(sender->Connect(0, key, receiver->Address()));
                  Send(*sender, 0, ++number, {std::byte{5}}, Wire::Data::kCopied);
                  AwaitCondition([&] {
                    while (receiver->Progress() || sender->Progress()) {
                    }
                    return sender->backlog() == 0;
                  });
                  while (receiver->Progress()) {
                  }
                }
                EXPECT_THAT(inbox.order, testing::ElementsAre(3));
                EXPECT_THAT(inbox.rooms[3], testing::ElementsAre(std::byte{5}));
              }).Succeeds());
}

}  // namespace
}  // namespace tileweave::test
