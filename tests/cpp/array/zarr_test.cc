#include "array/zarr.h"

#include <gtest/gtest.h>

#include "support/errors.h"

namespace shardkeep {
namespace {

constexpr std::string_view kVersion2 =
    R"({"zarr_format":2,"shape":[64,16],"chunks":[8,16],"dtype":"<f4","order":"C","filters":null,)"
    R"("fill_value":null,"compressor":{"id":"zstd","level":1},"dimension_separator":"."})";

constexpr std::string_view kVersion3 =
    R"({"zarr_format":3,"node_type":"array","shape":[64,16],"data_type":"float32",)"
    R"("fill_value":0.0,"chunk_grid":{"name":"regular","configuration":{"chunk_shape":[8,16]}},)"
    R"("chunk_key_encoding":{"name":"default"},"codecs":[{"name":"sharding_indexed",)"
    R"("configuration":{"chunk_shape":[4,16],"codecs":[{"name":"bytes","configuration":)"
    R"({"endian":"little"}},{"name":"zstd","configuration":{"level":3,"checksum":false}}],)"
    R"("index_codecs":[{"name":"bytes","configuration":{"endian":"little"}},{"name":"crc32c"}]}}]})";

ZarrArray ParseEdited(std::string_view text, std::string_view from, std::string_view to) {
  return ParseZarrMetadata(std::string(text).replace(text.find(from), from.size(), to));
}

TEST(Zarr, WritesBackWhatOrbaxWrote) {
  EXPECT_EQ(ZarrMetadata(ParseZarrMetadata(kVersion2)), kVersion2);
  EXPECT_EQ(ZarrMetadata(ParseZarrMetadata(kVersion3)), kVersion3);
  EXPECT_EQ(ParseEdited(kVersion3, "0.0", R"("0x3f800000")").fill,
            ParseEdited(kVersion2, R"(value":null)", R"(value":1)").fill);
}

TEST(Zarr, EveryTypeAndCompressionRoundTrips) {
  for (int i = 0; i <= static_cast<int>(DType::kComplex128); ++i) {
    const auto dtype = static_cast<DType>(i);
    ZarrArray array{.dtype = dtype,
                    .shape = {0, 5},
                    .chunk_shape = {1, 2},
                    .codecs = CodecsFor(static_cast<Compression>(i % 4), dtype),
                    .fill = std::string(ItemSize(dtype), '\1')};
    EXPECT_TRUE(ParseZarrMetadata(ZarrMetadata(array)) == array) << ZarrMetadata(array);
    array.version = 2;
    array.keys_start_with_c = false;
    array.codecs.pop_back();
    EXPECT_TRUE(ParseZarrMetadata(ZarrMetadata(array)) == array) << ZarrMetadata(array);
  }
}

TEST(Zarr, NamesWhatItCannotRead) {
  EXPECT_ERROR(ParseZarrMetadata("[]"), kCorrupt, "zarr_format");
  EXPECT_ERROR(ParseEdited(kVersion2, "<f4", ">f4"), kCorrupt, "byte order");
  EXPECT_ERROR(ParseEdited(kVersion2, R"("C")", R"("F")"), kCorrupt, "order");
  EXPECT_ERROR(ParseEdited(kVersion2, "null", "[{}]"), kCorrupt, "filters");
  EXPECT_ERROR(ParseEdited(kVersion2, "zstd", "bz2"), kCorrupt, "bz2");
  EXPECT_ERROR(ParseEdited(kVersion2, "[8,16]", "[0,16]"), kCorrupt, "(0, 16)");
  EXPECT_ERROR(ParseEdited(kVersion2, "[8,16]", "[8]"), kCorrupt, "(8,)");
  EXPECT_ERROR(ParseEdited(kVersion2, "64", "-64"), kCorrupt, "shape");
  EXPECT_ERROR(ParseEdited(kVersion3, "little", "big"), kCorrupt, "big");
  EXPECT_ERROR(ParseEdited(kVersion3, "[4,16]", "[3,16]"), kCorrupt, "do not divide");
  EXPECT_ERROR(ParseEdited(kVersion3, "0.0", "true"), kCorrupt, "fill_value");
}

TEST(Zarr, EachChunkHasOneKey) {
  const ZarrArray v2 = ParseZarrMetadata(kVersion2);
  const ZarrArray v3 = ParseZarrMetadata(kVersion3);
  EXPECT_EQ(ChunkKey(v2, {3, 0}) + " " + ChunkKey(v3, {3, 0}), "3.0 c/3/0");
  EXPECT_EQ(ChunkKey(v2, {}) + " " + ChunkKey(v3, {}), "0 c");
  EXPECT_EQ(ParseChunkKey(v2, v2.grid(), "3.0"), 3);
  EXPECT_EQ(ParseChunkKey(v3, v3.grid(), "c/7/0"), 7);
  EXPECT_EQ(ParseChunkKey(v3, Grid({}, {}), "c"), 0);
  for (const char* key : {"", "c", "c/3", "c/8/0", "c/03/0", "c/-0/0", "c/3/0/", "3/0", "c.3.0"}) {
    EXPECT_FALSE(ParseChunkKey(v3, v3.grid(), key)) << key;
  }
}

}  // namespace
}  // namespace shardkeep
