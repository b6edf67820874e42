#include "cli/shapes_file.h"

#include <gmock/gmock.h>

#include "support/temp_folder.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

std::vector<cli::Shape> Read(const std::string& content) {
  return cli::ReadShapes(TempFolder().Write("shapes.csv", content));
}

TEST(ShapesFile, ReadsFilesAsPeopleSaveThem) {
  std::string utf16 = "\xFF\xFE";
  for (const char c : std::string("M\tK\tN\r\n1\t4096\t3\r\n4\t5\t6")) utf16 += {c, '\0'};
  const std::vector<std::string> forms = {
      "M,K,N\n1,4096,3\n4,5,6\n",
      "1,4096,3\n4,5,6",
      "\xEF\xBB\xBFm;k;n\r\n1;4096;3\r\n4;5;6\r\n",
      "M K  N\r1 4096\t3\r4 5 6\r",
      utf16,
      "Shapes, for the model\n,,\n\n\"M\", \"K\" ,N,\n1,4096,3,\n,,,\n# 7,8,9\n 4 , 5 , 6\n\n",
      "M K N of each layer\n1,4096,3\n4,5,6\n",
      "sep=;\nN;layer;M;K\n3;\"a; \"\"b\"\"\nc\";1;4.096\n6;d;4,0;5\n",
      ",M,K,N\n0,1.0,\"4,096\",3\n1,4,5,6.00\n",
      "M,K,N\n1,4096,3\nM,K,N\n4,5,6\n",
      "# N K M\n3.000e+00 4.0960e+03 1E+00\n6 5 4\n",
      "```csv\n# a \"quote\n#,M,K,N\n1,1,4096,3\n2,4,5,6\n```\n",
      "name,M,K,N\nq,1,4096,3\nsum,4,5,6\nTotal,5,4101,9\n",
      "M,K,N,layer\n1,4096,3,total_proj\n1,,,Attention Total\n4,5,6,b\n,,,**GRAND TOTAL:**\n",
      "name;M;K;N\na;1;4096;3\nb;4;5;6\nSumme;5;4.101;9\nAverage;3;2051;5\n",
      "name,M,K,N\na,1,4096,3\nb,4,5,6\n,5,4101,9\n",
      "1,4096,3\n4,5,6\nTotal,4101,9\n",
  };
  for (const std::string& form : forms) {
    EXPECT_EQ(Read(form), (std::vector<cli::Shape>{{1, 4096, 3}, {4, 5, 6}})) << form;
  }
}

TEST(ShapesFile, SaysWhichTotalItSkipsAndKeepsShapesThatOnlyAddUp) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(Read("name,M,K,N\na,1,2,3\nTotal,1,2,3\n").size(), 1);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("shapes.csv:3: skipping"));
  EXPECT_EQ(Read("M,K,N\n1,1,1\n2,2,2\n3,3,3\n").size(), 3);
  EXPECT_EQ(Read("size,M,K,N\nsmall,1,1,1\nmedium,2,2,2\nlarge,3,3,3\n").size(), 3);
}

TEST(ShapesFile, Utf16KeepsCharactersBeyondTheBasicPlane) {
  const std::u16string text = u"\uFEFFM,K,N\n1,\U0001F600,3\n";
  const std::string bytes(reinterpret_cast<const char*>(text.data()), 2 * text.size());
  EXPECT_TRUE(Raises([&] { Read(bytes); }, ErrorKind::kInvalidArgument, {"K is '\U0001F600'"}));
  EXPECT_TRUE(Raises([&] { Read(bytes.substr(0, 20)); }, ErrorKind::kInvalidArgument,
                     {"damaged at byte 18"}));
}

TEST(ShapesFile, NamesTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "has no shapes"},
      {"M,K,N\n", "no shapes"},
      {"M,K,N\n1,2,3\n\n4,x,6\n", "shapes.csv:4: K is 'x'"},
      {"M,K,N\n1,2,3\n#N/A,2,3\n", "M is '#N/A'"},
      {"M,K,N\n1,4.1E+03,3\n", "K is '4.1E+03'"},
      {"M,K,N\n1,2\n", ":2: N is ''"},
      {"M,K,N\n1,-2,3\n", "K is '-2'"},
      {"M,K,N\n1,2.5,3\n", "K is '2.5'"},
      {"M,K,N\n1,4,096,3\n", "4 values, but 3 columns"},
      {"M;K;N\n1;4.000;3\n", "could mean 4 or 4000"},
      {"M,K,N\n1,2,99999999999\n", "from 0 to 2147483647"},
      {"rows,cols,depth\n1,2,3\n", ":1: this is neither"},
      {"1,2\n1,2,3\n", ":1: this is neither"},
      {"M,K,N,m\n1,2,3,4\n", "once each"},
      {"1,2,3\nM,N,K\n4,5,6\n", "before the header"},
      {std::string("PK\3\4\0\0", 6), "not a text file"},
      {std::string((1 << 20) + 1, '\n'), "limit of 1 MiB"},
  };
  for (const auto& one : cases) {
    EXPECT_TRUE(Raises([&] { Read(one.first); }, ErrorKind::kInvalidArgument, {one.second}));
  }
}

TEST(ShapesFile, RandomTextGivesShapesOrAnError) {
  const std::vector<std::string> tokens = {"M,K,N\n", "1,2,3\n", "m",  ",",  ";",       "\t",
                                           " ",       "\"",      "\n", "\r", "#",       "7",
                                           "000",     ".",       "-",  "+",  "\xFF\xFE"};
  std::mt19937_64 random(1);
  int accepted = 0;
  for (int i = 0; i < 2000; ++i) {
    std::string text;
    while (random() % 8 != 0) text += Pick(tokens, random);
    try {
      EXPECT_FALSE(Read(text).empty());
      ++accepted;
    } catch (const Error& error) {
      EXPECT_TRUE(Matches(error, ErrorKind::kInvalidArgument, {"shapes.csv"}));
    }
  }
  EXPECT_GT(accepted, 20);
}

}  // namespace
}  // namespace tileweave::test
