#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/crc32c.h"
#include "base/json.h"
#include "base/text.h"
#include "base/zstd.h"
#include "support/errors.h"

namespace shardkeep {
namespace {

TEST(ByteReader, ReadsWhatWasWritten) {
  ByteWriter writer;
  writer.U32(0x01020304);
  writer.Varint(UINT64_MAX);
  writer.SignedVarint(INT64_MIN);
  writer.String("text");
  EXPECT_TRUE(writer.view().starts_with("\4\3\2\1"));
  ByteReader reader(writer.view());
  EXPECT_EQ(reader.U32(), 0x01020304);
  EXPECT_EQ(reader.Varint(), UINT64_MAX);
  EXPECT_EQ(reader.SignedVarint(), INT64_MIN);
  EXPECT_ERROR(reader.ExpectEnd(), kCorrupt, "5 stray bytes");
  EXPECT_EQ(reader.String(), "text");
  EXPECT_ERROR(reader.U8(), kCorrupt, "ends early");
}

TEST(ByteReader, BoundsNumbers) {
  EXPECT_ERROR(ByteReader(std::string(10, '\xff')).Varint(), kCorrupt, "64 bits");
  EXPECT_ERROR(ByteReader("\x7f..").Count(), kCorrupt, "limit");
}

TEST(Crc32c, MatchesTheStandardAndContinues) {
  EXPECT_EQ(Crc32c("123456789"), 0xe3069283);
  EXPECT_EQ(Crc32c(AsBytes("6789"), Crc32c("12345")), 0xe3069283);
  EXPECT_EQ(Crc32c(""), 0);
}

TEST(Crc32c, MatchesTheDefinitionAtEveryLengthAndAlignment) {
  std::string text(600, '\0');
  for (size_t i = 0; i < text.size(); ++i) text[i] = static_cast<char>(i * 167 + i / 7);
  for (size_t start = 0; start < 9; ++start) {
    uint32_t state = ~0U;
    for (size_t end = start; end < text.size(); ++end) {
      ASSERT_EQ(Crc32c(std::string_view(text).substr(start, end - start)), ~state);
      state ^= static_cast<uint8_t>(text[end]);
      for (int bit = 0; bit < 8; ++bit) state = (state >> 1) ^ (state % 2 * 0x82f63b78);
    }
  }
}

TEST(Zstd, RoundTripsWithinALimit) {
  const std::string raw(100'000, 'a');
  const std::string stored = ZstdCompress(raw);
  EXPECT_TRUE(ZstdDecompress(stored, raw.size()) == raw);
  EXPECT_ERROR(ZstdDecompress(stored, raw.size() - 1), kCorrupt, "limit");
  EXPECT_ERROR(ZstdDecompress(stored.substr(0, stored.size() - 1), kMiB), kCorrupt, "cut short");
}

TEST(Json, ReadsWhatPythonWrites) {
  const Json value = ParseJson(
      "\xef\xbb\xbf"
      R"({"a": [NaN, -Infinity, Infinity, -1], "NaN": "\" NaN ["})");
  EXPECT_TRUE(std::isnan(value["a"][0].get<double>()));
  EXPECT_EQ(value["a"][1].get<double>(), -INFINITY);
  EXPECT_EQ(value["a"][2].get<double>(), INFINITY);
  EXPECT_EQ(value["NaN"].get<std::string>(), "\" NaN [");
}

TEST(Json, RefusesBadSyntaxAndDeepNesting) {
  for (const char* text : {"", "{", "{NaN: 1}", "NaNa", "1e999", "\"\\", "\"\xff\""}) {
    EXPECT_ERROR(ParseJson(text), kCorrupt, "not valid JSON") << text;
  }
  EXPECT_ERROR(ParseJson(std::string("{}\0x", 4)), kCorrupt, "zero");
  EXPECT_ERROR(ParseJson(std::string(kMaxJsonDepth + 1, '[')), kCorrupt, "nested");
}

TEST(Json, QuotesAnyBytes) {
  EXPECT_EQ(JsonQuoted("a.b"), R"("a.b")");
  EXPECT_EQ(JsonQuoted("\"\n\xff"), R"("\"\n\ufffd")");
}

TEST(Text, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Printable("é\x1b\xff\xe2\x80\xa8"), "é\\x1b\\xff\\u2028");
  EXPECT_TRUE(IsUtf8("é€"));
  for (const char* text : {"\xc0\x80", "\xed\xa0\x80", "\xe2\x82"}) EXPECT_FALSE(IsUtf8(text));
}

TEST(Text, ReadsWellInMessages) {
  EXPECT_EQ(HumanBytes(17), "17 B");
  EXPECT_EQ(HumanBytes(3 * kMiB / 2), "1.5 MiB");
  EXPECT_EQ(Counted(1, "leaf", "leaves"), "1 leaf");
  EXPECT_EQ(Abridged({"a", "b", "c"}, 2), "a, b and 1 more");
  EXPECT_EQ(LikelyMeant("kitten", {"sitting", "dog", "mitten"}, 3), (std::vector<size_t>{2, 0}));
}

}  // namespace
}  // namespace shardkeep
