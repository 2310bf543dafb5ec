// The public API. tests/packaging has it installed, and read by JAX.

#include "shardkeep/checkpoint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "support/errors.h"
#include "support/temp_dir.h"

namespace shardkeep {
namespace {

using testing::ElementsAre;

class PublicApi : public testing::Test {
 protected:
  PublicApi() {
    writer_.AddArray({"b", "w"}, "int32", {2, 2}, std::as_bytes(std::span(values_)));
    writer_.AddString({"a"}, "text");
    writer_.AddArray({"b", "empty"}, "bfloat16", {0, 3}, {});
  }

  template <typename T>
  std::vector<T> Read(const KeyPath& keys, std::string_view dtype, size_t count) const {
    std::vector<T> out(count);
    CheckpointReader(path_).ReadArray(keys, dtype, std::as_writable_bytes(std::span(out)));
    return out;
  }

  TempDir folder_;
  std::string path_ = (folder_.location() / "saved").Url();
  std::vector<int32_t> values_ = {1, 2, 3, 400};
  CheckpointWriter writer_;
};

TEST_F(PublicApi, ReadsWhatWasWritten) {
  writer_.AddFloat({"a.b"}, 0.5);
  for (const char* compression : {"", "fast", "small", "zstd"}) {
    ++values_[0];
    writer_.Save(path_, {.overwrite = true, .compression = compression, .metadata = R"({"n":1})"});
    EXPECT_EQ(Read<int32_t>({"b", "w"}, "int32", 4), values_);
  }
  const CheckpointReader reader(path_);
  std::vector<KeyPath> keys;
  for (const LeafInfo& leaf : reader.leaves()) keys.push_back(leaf.keys);
  EXPECT_THAT(keys,
              ElementsAre(KeyPath{"a"}, KeyPath{"a.b"}, KeyPath{"b", "empty"}, KeyPath{"b", "w"}));
  EXPECT_THAT(reader.Find({"b", "w"}).shape, ElementsAre(2, 2));
  EXPECT_EQ(reader.Find({"b", "w"}).bytes, 16);
  EXPECT_EQ(reader.metadata(), R"({"n":1})");
  EXPECT_EQ(reader.ReadString({"a"}), "text");
  EXPECT_THAT(Read<float>({"a.b"}, "float32", 1), ElementsAre(0.5));
  EXPECT_THAT(Read<float>({"b", "empty"}, "float32", 0), ElementsAre());
}

TEST_F(PublicApi, SavesAnEmptyTreeAndALoneLeaf) {
  CheckpointWriter writer;
  writer.Save(path_);
  EXPECT_TRUE(VerifyCheckpoint(path_).loads);
  writer.AddInteger({}, 7);
  writer.Save(path_, {.overwrite = true});
  EXPECT_THAT(Read<int64_t>({}, "int64", 1), ElementsAre(7));
}

TEST_F(PublicApi, RefusesWhatCannotBeSaved) {
  EXPECT_ERROR(writer_.AddBool({"a"}, true), kInvalid, "already has the leaf a");
  EXPECT_ERROR(writer_.AddBool({"a", "x"}, true), kInvalid, "already has the leaf a");
  EXPECT_ERROR(writer_.AddBool({"b"}, true), kInvalid, "already has the leaf b.empty");
  EXPECT_ERROR(writer_.AddBool({"\xff"}, true), kInvalid, "UTF-8");
  EXPECT_ERROR(writer_.AddString({"c"}, "\xff"), kInvalid, "UTF-8");
  EXPECT_ERROR(writer_.AddArray({"c"}, "float", {0}, {}), kInvalid, "not a dtype");
  EXPECT_ERROR(writer_.AddArray({"c"}, "int8", {3}, {}), kInvalid, "takes 3 bytes, but 0");
  EXPECT_ERROR(writer_.AddArray({"c"}, "int8", {-1, 0}, {}), kInvalid, "cannot add c");
  EXPECT_ERROR(writer_.AddArray({"c"}, "int8", {1L << 32, 1L << 32}, {}), kInvalid, "cannot add c");
  EXPECT_ERROR(writer_.Save(path_, {.compression = "lz4"}), kInvalid, "fast");
  EXPECT_ERROR(writer_.Save(path_, {.metadata = "{"}), kInvalid, "not JSON");
  EXPECT_ERROR(writer_.Save(path_, {.metadata = "[]"}), kInvalid, "JSON object");
  EXPECT_ERROR(VerifyCheckpoint(path_), kNotFound, "");
  writer_.Save(path_);
  EXPECT_ERROR(writer_.Save(path_), kExists, "already holds a checkpoint");
  EXPECT_EQ(CheckpointReader(path_).leaves().size(), 3);
}

TEST_F(PublicApi, RefusesAReadThatDoesNotFit) {
  writer_.Save(path_);
  EXPECT_ERROR(Read<int32_t>({"b"}, "int32", 4), kNotFound, "has no leaf b");
  EXPECT_ERROR(Read<int32_t>({"b", "w"}, "int32", 3), kMismatch, "as 12 bytes of int32");
  EXPECT_ERROR(Read<float>({"b", "w"}, "float32", 4), kMismatch, "it is int32 (2, 2)");
  EXPECT_ERROR(Read<int8_t>({"b", "w"}, "int8", 4), kMismatch, "400");
  EXPECT_ERROR(Read<float>({"a"}, "float32", 1), kMismatch, "it is a string");
  EXPECT_ERROR(CheckpointReader(path_).ReadString({"b", "w"}), kMismatch, "as a string");
}

TEST_F(PublicApi, ReportsDamage) {
  writer_.Save(path_);
  EXPECT_THAT(VerifyCheckpoint(path_).problems, ElementsAre());
  for (const auto& file : std::filesystem::directory_iterator(path_ + "/d")) {
    if (file.path().string().ends_with("-0-0")) std::fstream(file.path()) << 'x';
  }
  const VerifyResult result = VerifyCheckpoint(path_);
  EXPECT_FALSE(result.loads);
  EXPECT_FALSE(result.problems.empty());
  EXPECT_THAT(result.lost, ElementsAre(KeyPath{"b", "w"}));
  EXPECT_ERROR(Read<int32_t>({"b", "w"}, "int32", 4), kCorrupt, "b.w");
}

}  // namespace
}  // namespace shardkeep
