#include "bridge/mailroom.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <thread>

#include "support/ranks.h"

namespace tileweave::test {
namespace {

using internal::Mailroom;
using Requests = std::vector<std::shared_ptr<bridge::Request>>;

class Mail : public FabricTest {};

std::vector<int32_t> Contents(int sender, int tag, int number) {
  constexpr std::array<size_t, 4> kLengths = {0, 3, 900, 30'000};
  std::vector<int32_t> values(kLengths[tag % kLengths.size()]);
  std::iota(values.begin(), values.end(), 1000 * sender + 10 * tag + number);
  return values;
}

TEST_P(Mail, MessagesMatchByTagAndKeepTheirOrderWithinOne) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    const Team& team = runtime.world();
    const auto mailroom = std::make_shared<Mailroom>(team);
    std::mt19937 random(team.rank());
    std::vector<std::pair<int, int>> cases(8 * team.size());
    for (int i = 0; i < 8 * team.size(); ++i) cases[i] = {i / 8, i % 8};

    Requests sends;
    std::ranges::shuffle(cases, random);
    for (int number = 0; number < 2; ++number) {
      for (const auto& [to, tag] : cases) {
        const auto data =
            std::make_shared<std::vector<int32_t>>(Contents(team.rank(), tag, number));
        sends.push_back(mailroom->Send({to, data->data(), data->size(), DType::kInt32, tag}, data));
      }
    }
    std::ranges::shuffle(cases, random);
    const auto receive = [&](std::span<const std::pair<int, int>> part) {
      for (const auto& [from, tag] : part) {
        for (int number = 0; number < 2; ++number) {
          std::vector<int32_t> data(Contents(from, tag, number).size());
          mailroom->Receive({from, data.data(), data.size(), DType::kInt32, tag}, nullptr)
              ->Wait({});
          EXPECT_TRUE(data == Contents(from, tag, number));
        }
      }
    };
    std::thread other(receive, std::span(cases).first(10));
    receive(std::span(cases).subspan(10));
    other.join();
    for (const auto& send : sends) send->Wait({});
    team.Barrier();
    mailroom->Stop();
  });
}

TEST_P(Mail, AReceiveFromAnyRankGoesOnDuringACollective) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    const Team& team = runtime.world();
    const auto mailroom = std::make_shared<Mailroom>(team);
    std::vector<int32_t> data = Contents(team.rank(), 3, 0);
    std::shared_ptr<bridge::Request> request;
    if (team.rank() == 0) {
      request = mailroom->Receive({Mailroom::kAnyMember, data.data(), data.size(), DType::kInt32},
                                  nullptr);
    }
    team.Barrier();
    if (team.rank() == 2)
      mailroom->Send({0, data.data(), data.size(), DType::kInt32}, nullptr)->Wait({});
    team.Barrier();
    if (request) {
      request->Wait({});
      EXPECT_EQ(request->source(), 2);
      EXPECT_TRUE(data == Contents(2, 3, 0));
    }
    team.Barrier();
    mailroom->Stop();
  });
}

RUN_ON_EVERY_FABRIC(Mail);

}  // namespace
}  // namespace tileweave::test
