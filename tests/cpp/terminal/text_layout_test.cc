#include "terminal/text_layout.h"

#include <gtest/gtest.h>

#include "base/json.h"
#include "store/local/local_store.h"

namespace shardkeep {
namespace {

TEST(Layout, ColumnsLineUpAroundWideCharacters) {
  Table table("llr");
  table.Add({{"模型"}, {}, {"1"}});
  table.Add({{"naïve"}, {}, {"200"}});
  table.Add({{"x"}});
  EXPECT_EQ(table.Text({}), "模型     1\nnaïve  200\nx\n");
}

TEST(Layout, ParagraphsWrapBetweenWordsOnlyIfThereIsAWidth) {
  EXPECT_EQ(Theme{.width = 10}.Paragraph("- ", "one two three averyverylongword"),
            "- one two\n  three\n  averyverylongword\n");
  EXPECT_EQ(Theme{}.Paragraph("- ", "one two three"), "- one two three\n");
}

TEST(Layout, StrictJsonChangesOnlyWhatIsOutsideStrings) {
  EXPECT_EQ(StrictJson("\xef\xbb\xbf{\"a \\\" NaN\": [NaN, -Infinity, -1E5],\r\n \"b\": Infinity}"),
            R"({"a \" NaN":["NaN","-Infinity",-1E5],"b":"Infinity"})");
  EXPECT_EQ(StrictJson(""), "null");
}

TEST(Layout, ShellWordsAreQuotedWhereTheyMustBe) {
  EXPECT_EQ(ShellWord({LocalStore(), "runs/a-1"}), "/runs/a-1");
  EXPECT_EQ(ShellWord({LocalStore(), "it's $here"}), R"('/it'\''s $here')");
}

}  // namespace
}  // namespace shardkeep
