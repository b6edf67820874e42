#include "runtime/job/timeline.h"

#include <gmock/gmock.h>

namespace tileweave::test {
namespace {

using internal::Span;
using internal::Timeline;
using enum Span::Kind;

TEST(Timeline, TheHiddenShareCountsOverlappingTransfersOnce) {
  // Data is on the link from 0 to 100. Rank 0 computes for 80 of that, and rank 1 for 20.
  const Timeline timeline = {{
      {0,
       false,
       {{kTransfer, 1, 0, 60}, {kTransfer, 1, 10, 100}, {kCompute, 0, 20, 300}, {kWait, 0, 0, 20}}},
      {1, false, {{kTransfer, 0, 40, 50}, {kCompute, 0, 0, 20}, {kWait, 0, 20, 30}}},
      {1, true, {}},
  }};
  EXPECT_EQ(timeline.HiddenShare(), 0.5);
  EXPECT_EQ(timeline.SlowestRank(), 1);
  EXPECT_THAT(timeline.Summary(), testing::AllOf(testing::HasSubstr("50%"),
                                                 testing::HasSubstr("nothing came from rank 2")));
}

}  // namespace
}  // namespace tileweave::test
