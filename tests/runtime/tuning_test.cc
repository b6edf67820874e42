#include "runtime/job/tuning.h"

#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using internal::ParsePlans;

std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

TEST(Tuning, ACacheReadsBackWholeOrNotAtAll) {
  const internal::TunedPlans plans = {{"a rows=1", {64, 2, 3}}, {"b", {512, 1, 0}}};
  const std::string text = FormatPlans(plans, "this one");
  EXPECT_EQ(ParsePlans(text, "this one"), plans);
  EXPECT_EQ(ParsePlans("\xEF\xBB\xBF" + Replaced(text, "\n", " \r\n\r\n"), "this one"), plans);
  for (size_t length = 0; length + 1 < text.size(); ++length) {
    EXPECT_THROW(ParsePlans(text.substr(0, length), "this one"), Error) << length;
  }
  const auto refused = [&](const char* from, const char* to, const std::string& why) {
    return Raises([&] { ParsePlans(Replaced(text, from, to), "this one"); },
                  ErrorKind::kInvalidArgument, {why});
  };
  EXPECT_TRUE(refused("tuning 1", "tuning 2", "version '2'"));
  EXPECT_TRUE(refused("this one", "another", "made on 'machine another'"));
  EXPECT_TRUE(refused("rows=64", "rows=0", "rows"));
  EXPECT_TRUE(refused("halvings=3", "", "lacks halvings"));
}

}  // namespace
}  // namespace tileweave::test
