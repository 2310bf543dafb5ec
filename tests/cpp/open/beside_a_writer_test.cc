// Each reader beside each kind of writer. The writer stops before one of its operations, the reader
// starts, and the writer finishes between two of the reader's operations, or when the reader waits.
// It tries places to stop and places to finish in turn. SHARDKEEP_EVERY_PAIR=1 tries every pair.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <future>
#include <mutex>
#include <thread>

#include "load/load.h"
#include "load/read.h"
#include "open/locate.h"
#include "run/removal.h"
#include "run/resume.h"
#include "support/errors.h"
#include "support/faulty_store.h"
#include "support/job.h"
#include "support/memory_store.h"
#include "support/trees.h"
#include "tools/convert/average.h"
#include "tools/inspect/listing.h"
#include "tools/verify/verify.h"

namespace shardkeep {
namespace {

// A disk with a writer on a thread of its own, which stops before its operation number `stop`.
class Stage final : public Clock {
 public:
  Stage(bool is_bucket, bool can_exchange)
      : disk_(MemoryStore::Create({{.abilities = AbilitiesOf(is_bucket), .parallelism = 1},
                                   can_exchange,
                                   Renames::kFolders,
                                   this})) {}
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() override { FinishWriter(); }

  Location root() const { return {disk_, ""}; }

  // Returns whether it has stopped before its end.
  bool StartWriter(const std::function<void(const Location&)>& write, int stop) {
    const auto pause = [this, stop] {
      std::unique_lock lock(mutex_);
      if (writer_operations_++ < stop) return;
      is_stopped_ = true;
      changed_.notify_all();
      changed_.wait(lock, [&] { return may_finish_; });
    };
    writer_ = std::thread([this, write, pause] {
      const auto failure = ErrorOf([&] {
        write({FaultyStore::Create(disk_, {.on_pause = pause}), ""});
      });
      EXPECT_FALSE(failure) << failure->what();
      const std::lock_guard lock(mutex_);
      is_done_ = true;
      changed_.notify_all();
    });
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_stopped_ || is_done_; });
    return !is_done_;
  }

  // The disk for a reader, before whose operation number `finish` the writer finishes.
  Location ForReader(int finish) {
    const auto pause = [this, finish] {
      if (reader_operations_++ == finish) FinishWriter();
    };
    return {FaultyStore::Create(disk_, {.on_pause = pause}), ""};
  }
  int reader_operations() const { return reader_operations_; }

  void Sleep(double /*seconds*/) override { FinishWriter(); }

  void FinishWriter() {
    std::unique_lock lock(mutex_);
    may_finish_ = true;
    changed_.notify_all();
    std::thread writer = std::move(writer_);
    lock.unlock();
    if (writer.joinable()) writer.join();
  }

 private:
  std::shared_ptr<MemoryStore> disk_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int writer_operations_ = 0;
  std::atomic<int> reader_operations_ = 0;
  bool is_stopped_ = false;
  bool may_finish_ = false;
  bool is_done_ = false;
  std::thread writer_;
};

// All versions have the same leaves and files of the same sizes, so nothing else gives a mix away.
TestTree Version(int number, bool has_items = false) {
  TestTree tree;
  tree.contents.has_items = has_items;
  if (has_items) tree.contents.metrics = R"({"loss": )" + std::to_string(9 - number) + "}";
  for (const std::string name : {"a", "b"}) {
    tree.AddArray(has_items ? PathOf({name, "w"}) : PathOf({name}), DType::kInt32, {4},
                  2 * number + (name == "b" ? 1 : 0));
  }
  return tree;
}

std::vector<std::string> ElementsOf(const Checkpoint& checkpoint) {
  std::vector<std::string> elements(checkpoint.leaves.size());
  for (size_t i = 0; i < elements.size(); ++i) {
    CheckNotLost(checkpoint, std::array{i});
    const ZarrArray& zarr = checkpoint.leaves[i].array.zarr;
    elements[i].resize(zarr.bytes());
    const View whole = DenseView(Box::Whole(zarr.shape), AsMutableBytes(elements[i]).data(), 4);
    ReadArrays(checkpoint, std::array{ReadRequest{&checkpoint.leaves[i], {whole}, zarr.dtype}});
  }
  return elements;
}

void ExpectOneVersion(const std::vector<std::string>& elements) {
  const auto is = [&](int number) {
    std::vector<std::string> expected = Version(number).elements;
    expected.resize(elements.size());  // An item has only the first.
    return elements == expected;
  };
  EXPECT_FALSE(elements.empty());
  EXPECT_TRUE(is(1) || is(2));
}

using Action = std::function<void(const Location&)>;

// A change from version 1 to version 2 of what `path` leads to.
struct Writer {
  std::string name;
  std::string path;
  Action prepare;
  Action write;
  bool is_bucket = false;
  bool can_exchange = true;
};

void PrintTo(const Writer& writer, std::ostream* out) { *out << writer.name; }

Action Overwriting(int number, bool has_items) {
  return [=](const Location& root) {
    SaveTree(root / "c", Version(number, has_items), {.overwrite = true});
  };
}

Action Exporting(int number, bool is_sharded) {
  return [=](const Location& root) {
    const Location source{MemoryStore::Create(), "source"};
    SaveTree(source, Version(number));
    Convert(source, root / "out/m.safetensors",
            {.max_shard_bytes = is_sharded ? std::optional<uint64_t>(1) : std::nullopt,
             .overwrite = true});
  };
}

// Step 0 stays, as one that `keep_every` holds would, so a reader can fall back too far.
Action Training(int number, bool keeps_first) {
  return [=](const Location& root) {
    if (number == 1 && keeps_first) SaveTree(root / "run/0", Version(0, true));
    SaveTree(root / "run" / std::to_string(number), Version(number, true));
    if (number == 2) DeleteStep(root / "run/1");
  };
}

std::vector<Writer> Trainers() {
  return {{"KeepOne", "run", Training(1, false), Training(2, false)},
          {"KeepFirst", "run", Training(1, true), Training(2, true)},
          {"KeepOneInBucket", "run", Training(1, false), Training(2, false), true},
          {"KeepFirstInBucket", "run", Training(1, true), Training(2, true), true}};
}

std::vector<Writer> Writers() {
  const std::string model = "out/m.safetensors";
  std::vector<Writer> writers = {
      {"Exchange", "c", Overwriting(1, false), Overwriting(2, false)},
      {"ExchangeOfItem", "c/a", Overwriting(1, true), Overwriting(2, true)},
      {"InPlace", "c", Overwriting(1, true), Overwriting(2, true), false, false},
      {"InPlaceOfItem", "c/a", Overwriting(1, true), Overwriting(2, true), false, false},
      {"Bucket", "c", Overwriting(1, false), Overwriting(2, false), true},
      {"File", model, Exporting(1, false), Exporting(2, false)},
      {"Shards", model, Exporting(1, true), Exporting(2, true)},
      {"ShardsByFolder", "out", Exporting(1, true), Exporting(2, true)},
      {"ShardsToFile", model, Exporting(1, true), Exporting(2, false)},
      {"FileToShardsByFolder", "out", Exporting(1, false), Exporting(2, true)},
      {"FileInBucket", model, Exporting(1, false), Exporting(2, false), true},
      {"ShardsInBucket", model, Exporting(1, true), Exporting(2, true), true}};
  for (Writer& trainer : Trainers()) writers.push_back(std::move(trainer));
  return writers;
}

// Slow readers take only every `stride`th place, unless every pair is asked for.
void Interleave(const Writer& writer, const Action& read, int stride = 3) {
  const CapturedLog log;
  bool is_writer_over = false;
  // Returns whether the reader got as far as `finish`.
  const auto run = [&](int stop, int finish) {
    SCOPED_TRACE(testing::Message() << "stopped at " << stop << ", finished at " << finish);
    Stage stage(writer.is_bucket, writer.can_exchange);
    writer.prepare(stage.root());
    is_writer_over = !stage.StartWriter(writer.write, stop);
    const std::optional<Error> error =
        ErrorOf([&] { read(stage.ForReader(finish) / writer.path); });
    EXPECT_FALSE(error) << error->what();
    return stage.reader_operations() > finish && !testing::Test::HasFailure();
  };
  const bool tries_every_pair = std::getenv("SHARDKEEP_EVERY_PAIR") != nullptr;
  if (tries_every_pair) stride = 1;
  for (int stop = 0; !is_writer_over && !testing::Test::HasFailure(); stop += stride) {
    run(stop, INT32_MAX);
    if (stop > 0 && !tries_every_pair) continue;
    for (int finish = 0; run(stop, finish);) finish += stride;
  }
  EXPECT_EQ(log.text(), "");
}

class BesideAWriter : public testing::TestWithParam<Writer> {};
class BesideATrainer : public testing::TestWithParam<Writer> {};
INSTANTIATE_TEST_SUITE_P(, BesideAWriter, testing::ValuesIn(Writers()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, BesideATrainer, testing::ValuesIn(Trainers()),
                         testing::PrintToStringParamName());

TEST_P(BesideAWriter, ALoadGetsOneVersion) {
  Interleave(
      GetParam(),
      [](const Location& location) {
        std::vector<std::string> elements;
        ReadCheckpoint(location, [&](const Checkpoint& checkpoint) {
          EXPECT_TRUE(checkpoint.problems.empty()) << checkpoint.problems[0].message;
          elements = ElementsOf(checkpoint);
        });
        ExpectOneVersion(elements);
      },
      /*stride=*/1);
}

TEST_P(BesideAWriter, VerifyFindsNothingWrong) {
  Interleave(GetParam(), [](const Location& location) {
    const Verification found = Verify(location, {});
    EXPECT_FALSE(found.AnyStepNeedsAttention());
    EXPECT_TRUE(found.problems.empty()) << found.problems[0].message;
    EXPECT_FALSE(found.location.path.ends_with("/0"));
  });
}

TEST_P(BesideAWriter, ConvertWritesOneVersion) {
  Interleave(GetParam(), [](const Location& location) {
    const Location out{MemoryStore::Create(), "copy.safetensors"};
    Convert(location, out, {.max_shard_bytes = 1});
    ExpectOneVersion(LoadTree(out).elements);
  });
}

TEST_P(BesideATrainer, TheListingEndsWithAStepThatWasTheNewest) {
  Interleave(GetParam(), [](const Location& run) {
    int64_t newest = -1;
    for (const StepSummary& summary : SummarizeRun(run).steps) {
      EXPECT_FALSE(summary.has_problems);
      if (summary.step.state == StepState::kCommitted) newest = summary.step.number;
    }
    EXPECT_GE(newest, 1);
  });
}

TEST_P(BesideATrainer, TheBestStepWasTheBest) {
  Interleave(GetParam(), [](const Location& run) {
    EXPECT_GE(RunDirectory(run, {}).Best({.metric = "loss"}), 1);
  });
}

TEST_P(BesideATrainer, AnAverageTakesTheLastStep) {
  Interleave(GetParam(), [](const Location& run) {
    const Location out{MemoryStore::Create(), "mean"};
    AverageOptions options;
    options.last = 1;
    Average({run}, out, options);
    ExpectOneVersion(LoadTree(out).elements);
  });
}

std::optional<int64_t> ResumeFrom(const Location& location, Group group,
                                  std::vector<std::string>& elements) {
  RunDirectory run(location, {});
  return ResumeNewest(run, group, /*may_move=*/true, [&](const Location& step) {
    const std::optional<Error> error = ErrorOf([&] {
      ReadCheckpoint(step, [&](const Checkpoint& each) { elements = ElementsOf(each); });
    });
    return error ? std::optional<std::string>(error->what()) : std::nullopt;
  });
}

TEST_P(BesideATrainer, AResumeNeitherStartsAfreshNorFindsDamage) {
  Interleave(
      GetParam(),
      [](const Location& run) {
        std::vector<std::string> elements;
        const std::optional<int64_t> step = ResumeFrom(run, {}, elements);
        ASSERT_GE(step, 1);
        EXPECT_EQ(elements, Version(static_cast<int>(step.value_or(0))).elements);
      },
      /*stride=*/1);
}

TEST(BesideAnotherJob, TheProcessesOfAResumeLoadTheSameSaveOfAStep) {
  for (int overtaken = 0; overtaken < 2; ++overtaken) {
    const Location run{MemoryStore::Create(), "run"};
    SaveTree(run / "1", Version(1, true));
    std::array<std::vector<std::string>, 2> elements;
    std::promise<void> overwritten;
    const std::shared_future<void> is_overwritten = overwritten.get_future();
    const JobResult job = RunJob(2, [&](Group group) {
      RunDirectory directory(run, {});
      bool is_first = group.rank() == overtaken;
      ResumeNewest(directory, group, /*may_move=*/false, [&](const Location& step) {
        if (group.rank() != overtaken) is_overwritten.wait();
        elements.at(group.rank()) = LoadTree(step).elements;
        if (std::exchange(is_first, false)) {
          SaveTree(step, Version(2, true), {.overwrite = true});
          overwritten.set_value();
        }
        return std::nullopt;
      });
    });
    for (const auto& error : job.errors) EXPECT_FALSE(error) << error->what();
    EXPECT_EQ(elements[0], Version(2).elements);
    EXPECT_EQ(elements[1], Version(2).elements);
  }
}

TEST(BesideAnotherJob, AStepThatWasSavedAgainIsNotSetAside) {
  const CapturedLog log;
  for (int finish = 0;; ++finish) {
    SCOPED_TRACE(finish);
    Stage stage(/*is_bucket=*/false, /*can_exchange=*/true);
    const Location run = stage.root() / "run";
    for (const int step : {0, 1}) SaveTree(run / std::to_string(step), Version(step, true));
    run.store->RemoveAll("run/1/a/d");
    const auto save_again = [](const Location& root) {
      DeleteStep(root / "run/1");
      SaveTree(root / "run/1", Version(2, true));
    };
    stage.StartWriter(save_again, 0);
    std::vector<std::string> elements;
    const std::optional<int64_t> step = ResumeFrom(stage.ForReader(finish) / "run", {}, elements);
    EXPECT_EQ(elements, Version(step == 1 ? 2 : 0).elements);
    stage.FinishWriter();
    EXPECT_EQ(LoadTree(run / "1").elements, Version(2).elements);
    if (stage.reader_operations() <= finish) break;
  }
}

TEST(BesideAnotherJob, ASaveIntoAnEmptyFolderIsAbsentOrWholeButNeverDamaged) {
  for (const bool is_bucket : {false, true}) {
    const auto make_folder = [](const Location& root) { MakeDirectories(root / "c"); };
    Interleave({"", "c", make_folder, Overwriting(2, false), is_bucket}, [](const Location& place) {
      const std::optional<Error> error =
          ErrorOf([&] { EXPECT_EQ(Verify(place, {}).state, Health::kHealthy); });
      EXPECT_TRUE(!error || error->code() == ErrorCode::kNotFound) << error->what();
    });
  }
}

TEST(BesideAnotherJob, AStepThatIsBeingDeletedIsWholeOrAbsentButNeverDamaged) {
  for (Writer trainer : Trainers()) {
    trainer.write = [](const Location& root) { DeleteStep(root / "run/1"); };
    for (const char* path : {"run/1", "run/1/a"}) {
      SCOPED_TRACE(trainer.name + " " + path);
      trainer.path = path;
      Interleave(trainer, [](const Location& place) {
        const std::optional<Error> error = ErrorOf([&] {
          const Verification found = Verify(place, {});
          EXPECT_TRUE(found.problems.empty()) << found.problems[0].message;
          EXPECT_EQ(found.leaves, place.path == "run/1" ? 2 : 1);
        });
        EXPECT_TRUE(!error || error->code() == ErrorCode::kNotFound) << error->what();
      });
    }
  }
}

TEST(BesideAnotherJob, AReaderThatCannotStartAgainSaysThatItsCheckpointWasReplaced) {
  const Location root{MemoryStore::Create(), ""};
  for (const auto& [path, first, second] :
       {std::tuple("c", Overwriting(1, false), Overwriting(2, false)),
        std::tuple("out", Exporting(1, true), Exporting(2, true))}) {
    first(root);
    const Checkpoint opened = OpenCheckpoint(root / path);
    second(root);
    EXPECT_ERROR(ReadOpened(opened, [&] { ElementsOf(opened); }), kNotFound, "was replaced");
  }
}

}  // namespace
}  // namespace shardkeep
