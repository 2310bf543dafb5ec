#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "base/json_cursor.h"
#include "formats/orbax/side_files.h"
#include "formats/orbax/structure.h"
#include "support/errors.h"

namespace shardkeep::orbax {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(JsonCursor, RefusesEveryCutAndDeepNesting) {
  const std::string json = R"({"a\"": [1, -2.5e3, true, null, "\\"], "b": {}})";
  EXPECT_EQ(JsonCursor(json).Skip(), json);
  for (size_t size = 0; size < json.size(); ++size) {
    EXPECT_ERROR(JsonCursor(json.substr(0, size)).Skip(), kCorrupt, "cut short");
  }
  EXPECT_ERROR(JsonCursor(std::string(100'000, '[')).Skip(), kCorrupt, "nested");
}

TEST(JsonCursor, TakesAllThatPythonWritesAndNoMore) {
  for (const std::string& json :
       {std::string(5000, '[') + std::string(5000, ']'), std::string(5000, '9'),
        std::string("[NaN, -Infinity, -0.1E+5]")}) {
    EXPECT_TRUE(CheckedJson(json) == json);
  }
  EXPECT_EQ(JsonCursor(R"("\ud83d\ude00\ud800\u00e9\u0041\/\n")").String(), "😀\xed\xa0\x80éA/\n");
  EXPECT_EQ(JsonCursor("-1e999").Number(), -HUGE_VAL);
  EXPECT_EQ(JsonCursor("[1]").Number(), std::nullopt);
  for (const char* json : {"01", "1.", "-NaN", "nul", "[1,]", "{1:2}", R"({"a":1,})", "[}", "1 2",
                           R"("\x")", R"("\u12g4")", "\"\n\"", "\"\xff\""}) {
    EXPECT_ERROR(CheckedJson(json), kCorrupt, "") << json;
  }
}

TEST(SideFiles, StringsAreNamedByJsonPointers) {
  Strings strings;
  ParseStrings(R"({"s": {"t": "x"}, "a/b~": "\u00e9"})", strings);
  EXPECT_THAT(strings, ElementsAre(Pair("a~1b~0", "é"), Pair("s/t", "x")));
}

TEST(SideFiles, ShardingsAreSharedAndChecked) {
  const std::string mesh =
      R"("{\"shape\": [2, 1], \"axis_names\": [\"x\", \"y\"], \"partition_spec\": [null, )"
      R"([\"x\", \"y\"]], \"axis_types\": [\"AxisType.Auto\", \"AxisType.Explicit\"], )"
      R"(\"device_mesh\": {\"mesh\": [[{\"id\": 1}], [{\"id\": 0}]]}}")";
  Shardings shardings;
  ParseShardings(R"({"dw==": )" + mesh + R"(, "old.name": )" + mesh + "}", shardings);
  EXPECT_EQ(shardings.decoded.at("w"), shardings.literal.at("old.name"));
  EXPECT_EQ(*shardings.decoded.at("w"),
            (Sharding{{2, 1}, {"x", "y"}, {"Auto", "Explicit"}, {1, 0}, {{}, {"x", "y"}}}));
  EXPECT_ERROR(ParseShardings(R"({"w": "{\"shape\": [2]}"})", shardings), kCorrupt, "mesh");
}

// Each path, with the indices of lists in brackets.
std::vector<std::string> Outline(const std::vector<std::string>& names) {
  std::vector<Leaf> leaves;
  leaves.reserve(names.size());
  for (const std::string& name : names) leaves.push_back({.path = GuessPath(name)});
  std::vector<std::string> lines;
  for (const Leaf& leaf : Arranged(std::move(leaves))) {
    std::string& line = lines.emplace_back();
    for (const Key& key : leaf.path) {
      line += key.parent().kind == ContainerKind::kList ? "[" + key.text() + "]" : "/" + key.text();
    }
  }
  return lines;
}

TEST(Structure, GuessedPathsAlwaysMakeATree) {
  EXPECT_THAT(Outline({"a.1", "b", "a.0.w"}), ElementsAre("/a[0]/w", "/a[1]", "/b"));
  EXPECT_THAT(Outline({"a.0", "a.2", "b.0", "b.x"}), ElementsAre("/a/0", "/a/2", "/b/0", "/b/x"));
  EXPECT_THAT(Outline({"a", "a.b", "a"}), ElementsAre("/a", "/a.b", "/a#2"));
  EXPECT_THAT(Outline({""}), ElementsAre(""));
  EXPECT_EQ(GuessPath(std::string(1000, '.')).size(), kMaxTreeDepth);
}

}  // namespace
}  // namespace shardkeep::orbax
