#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "base/error.h"
#include "ocdbt/writer.h"
#include "open/locate.h"
#include "open/open.h"
#include "open/steps.h"
#include "support/errors.h"
#include "support/faulty_store.h"
#include "support/memory_store.h"

namespace shardkeep {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Files = std::map<std::string, std::string>;

constexpr const char* kCommitted = R"({"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": 2})";
constexpr const char* kStarted = R"({"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": null})";
constexpr const char* kOneArray =
    R"json({"tree_metadata": {"('w',)": {"key_metadata": [{"key": "w", "key_type": 2}],
      "value_metadata": {"value_type": "np.ndarray", "skip_deserialize": false}}}})json";

Location Holding(const Files& files, bool is_bucket = false) {
  Location top{MemoryStore::Create({.traits = {.abilities = AbilitiesOf(is_bucket)}}), "top"};
  for (const auto& [path, bytes] : files) {
    MakeDirectories((top / path).Parent());
    top.store->Put((top / path).path, bytes, PutMode::kReplace);
  }
  return top;
}

// A tree whose one array is in the data file `path`.
Files TreePointingAt(const std::string& path) {
  const ZarrArray zarr{.dtype = DType::kUint8, .shape = {4}, .chunk_shape = {4}};
  const auto entries = [&](size_t /*batch*/) {
    return std::vector<ocdbt::Entry>{{"w/c/0", {.length = 4}},
                                     {"w/zarr.json", {.inline_bytes = ZarrMetadata(zarr)}}};
  };
  const ocdbt::EncodedStore store = ocdbt::EncodeStore({{path}, 1, entries}, "d/nodes", 1);
  return {{"_METADATA", kOneArray},
          {"manifest.ocdbt", store.manifest},
          {"d/nodes", store.nodes},
          {"d/data", "1234"}};
}

std::vector<std::string> States(const Location& run) {
  constexpr std::array kNames = {"committed", "unfinished", "empty"};
  std::vector<std::string> lines;
  for (const Step& step : ListSteps(run)) {
    lines.push_back(fmt::format("{} {}", step.name, kNames[static_cast<size_t>(step.state)]));
  }
  return lines;
}

TEST(Steps, Names) {
  const StepName padded = ParseStepName("my_run_0042").value_or(StepName{});
  EXPECT_EQ(std::tie(padded.prefix, padded.number, padded.digits), std::tuple("my_run", 42, 4U));
  for (const char* name : {"", "_1", "a_", "a1", "-1", "1.5", "99999999999999999999",
                           "1.orbax-checkpoint-tmp-0", "1.orbax-checkpoint-tmp_2"}) {
    EXPECT_FALSE(ParseStepName(name)) << name;
  }
}

TEST(Steps, ARunOfManyWriters) {
  const Location run = Holding({{"checkpoint_1", "\x80"},
                                {"2/default/checkpoint", "\x80"},
                                {"3/_SHARDKEEP.copy", ""},
                                {"4/_CHECKPOINT_METADATA", kCommitted},
                                {"5/commit_success.txt", ""},
                                {"6/_CHECKPOINT_METADATA", kCommitted},
                                {"7/_CHECKPOINT_METADATA", kStarted},
                                {"8/notes.txt", ""},
                                {"9/.DS_Store", ""},
                                {"10.orbax-checkpoint-tmp-ab/_SHARDKEEP", ""},
                                {"11/d/0123456789abcdef-0-0", ""}});
  EXPECT_THAT(States(run),
              ElementsAre("checkpoint_1 committed", "2 committed", "3 committed", "4 committed",
                          "5 committed", "6 committed", "7 unfinished", "9 empty",
                          "10.orbax-checkpoint-tmp-ab unfinished", "11 unfinished"));
  const Place newest = NewestStep(run);
  EXPECT_EQ(newest.location.path, "top/6");
  for (const char* name : {"checkpoint_1", " 7 (", " 8 (", " 9 (", " 11 ("}) {
    EXPECT_THAT(newest.warning, testing::HasSubstr(name));
  }
  run.store->Put("top/checkpoint_12", "\x80", PutMode::kUnseen);
  EXPECT_ERROR(NewestStep(run), kNotFound, "checkpoint_12");
}

TEST(Steps, InABucket) {
  const Location run = Holding({{"1/_CHECKPOINT_METADATA", kCommitted},
                                {"1/default/_METADATA", ""},
                                {"2/_CHECKPOINT_METADATA", kStarted},
                                {"2/default/_METADATA", ""},
                                {"3/_CHECKPOINT_METADATA", kCommitted},
                                {"3/default/_SHARDKEEP", ""},
                                {"4/_SHARDKEEP", ""}},
                               /*is_bucket=*/true);
  EXPECT_THAT(States(run),
              ElementsAre("1 committed", "2 unfinished", "3 unfinished", "4 committed"));
}

TEST(Identify, EachKindOfPlace) {
  const Location top = Holding({{"run/1/state/_METADATA", ""}, {"model.msgpack", ""}});
  EXPECT_EQ(Identify(top), PlaceKind::kNothing);
  EXPECT_EQ(Identify(top / "absent"), PlaceKind::kNothing);
  EXPECT_EQ(Identify(top / "run"), PlaceKind::kRun);
  EXPECT_EQ(Identify(top / "run/1"), PlaceKind::kStep);
  EXPECT_EQ(Identify(top / "run/1/state"), PlaceKind::kTree);
  EXPECT_EQ(Identify(top / "model.msgpack"), PlaceKind::kFile);
}

TEST(Open, RefusesDataOutsideTheCheckpoint) {
  EXPECT_EQ(OpenCheckpoint(Holding(TreePointingAt("d/data"))).leaves.at(0).lost, "");
  for (const char* path : {"../top/d/data", "/top/d/data"}) {
    const Checkpoint checkpoint = OpenCheckpoint(Holding(TreePointingAt(path)));
    EXPECT_THAT(checkpoint.leaves.at(0).lost, HasSubstr("outside the checkpoint"));
    EXPECT_TRUE(checkpoint.files.empty());
  }
}

TEST(Open, AFailureOfTheStorageIsNeverTakenForDamage) {
  Files files = {{"1/_CHECKPOINT_METADATA", kCommitted}, {"1/config/metadata", "{}"}};
  for (const auto& [path, bytes] : TreePointingAt("d/gone")) files["1/state/" + path] = bytes;
  const Location run = Holding(files);
  for (int64_t at = 0;; ++at) {
    const auto store = FaultyStore::Create(run.store, {Fault::kFailBefore, at});
    const std::optional<Error> error = ErrorOf([&] { OpenCheckpoint({store, run.path}); });
    if (!store->tripped()) break;
    EXPECT_TRUE(error && error->code() == ErrorCode::kStorage) << store->victim();
  }
}

TEST(Open, RefusesEndlessZeros) {
  const ZarrArray zarr{.shape = {int64_t{1} << 45}, .chunk_shape = {1}};
  const Location top = Holding({{"_METADATA", kOneArray}, {"w/zarr.json", ZarrMetadata(zarr)}});
  EXPECT_THAT(OpenCheckpoint(top).leaves.at(0).lost, HasSubstr("limit"));
}

TEST(Open, RefusesMsgpackThatPromisesTooMuch) {
  for (const std::string& bytes :
       {std::string(100'000, '\x91'), "\xdd\xff\xff\xff\xff"s, "\x81\xdb\xff\xff\xff\xff"s,
        "\xc9\xff\xff\xff\xff\x01\x93\xdd\xff\xff\xff\xff"s,
        "\xc7\x14\x01\x93\x91\xcf\x7f\xff\xff\xff\xff\xff\xff\xff\xa4int8\xc4\x00"s}) {
    EXPECT_ERROR(OpenCheckpoint(Holding({{"checkpoint_1", bytes}})), kCorrupt, "checkpoint_1");
  }
}

TEST(Open, FlaxArraysStayInTheirFile) {
  const std::string bytes = "\x81\xa1w\xc7\x0d\x01\x93\x91\x03\xa4int8\xc4\x03xyz"s;
  const Checkpoint checkpoint = OpenCheckpoint(Holding({{"checkpoint_1", bytes}}));
  EXPECT_THAT(checkpoint.leaves.at(0).array.chunks,
              ElementsAre(ChunkRef{.offset = bytes.size() - 3, .length = 3}));
  EXPECT_EQ(checkpoint.files.at(0).in_memory, nullptr);
}

}  // namespace
}  // namespace shardkeep
