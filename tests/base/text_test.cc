#include "base/text.h"

#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using internal::ParseBytes;

TEST(Text, ParsesSizes) {
  EXPECT_EQ(ParseBytes("x", "4096"), 4096);
  EXPECT_EQ(ParseBytes("x", "8B"), 8);
  EXPECT_EQ(ParseBytes("x", "64k"), 65536);
  EXPECT_EQ(ParseBytes("x", " 256 MiB "), 256 << 20);
  EXPECT_EQ(ParseBytes("x", "1GB"), 1 << 30);
  for (const char* bad : {"", "M", "-1", "1.5G", "12Q", "1 MBs", "99999999T"}) {
    EXPECT_TRUE(
        Raises([&] { ParseBytes("--heap", bad); }, ErrorKind::kInvalidArgument, {"--heap", bad}));
  }
}

TEST(Text, RefusesNumbersOutOfRangeOrWithExtras) {
  EXPECT_EQ(internal::ParseInteger("x", " 7 ", 0, 7), 7);
  for (const char* bad : {"8", "-1", "", "3x", "0x3", "1.0", "99999999999999999999"}) {
    EXPECT_TRUE(Raises([&] { internal::ParseInteger("x", bad, 0, 7); }, ErrorKind::kInvalidArgument,
                       {"from 0 to 7"}));
  }
  for (const char* bad : {"0", "-1", "nan", "inf", "5s"}) {
    EXPECT_TRUE(
        Raises([&] { internal::ParseSeconds("x", bad); }, ErrorKind::kInvalidArgument, {bad}));
  }
}

TEST(Text, Formats) {
  EXPECT_EQ(internal::FormatBytes(1536), "1.5 KiB");
  EXPECT_EQ(internal::FormatRanks(std::vector{3}), "rank 3");
  EXPECT_EQ(internal::FormatRanks(std::vector{1, 2, 5}), "ranks 1, 2 and 5");
  EXPECT_THAT(internal::FormatRanks(std::vector<int>(20)), testing::EndsWith("and 4 more"));
  EXPECT_EQ(internal::Printable("a\033[2Jbcdef", 6), "a?[2Jb...");
}

}  // namespace
}  // namespace tileweave::test
