// The stores that crash tests rely on.

#include <gtest/gtest.h>

#include <cerrno>
#include <set>

#include "support/errors.h"
#include "support/faulty_store.h"
#include "support/memory_store.h"

namespace shardkeep {
namespace {

using Outcomes = std::set<std::string>;

std::string FilesOf(Store& store) {
  std::string text;
  for (const FileInfo& file : store.Walk("")) {
    text += file.name + "=" + store.Get(file.name, kMiB) + ";";
  }
  return text;
}

// Every state that a power cut after `work` leaves, over many seeds.
Outcomes AfterPowerCuts(const std::function<void(const std::shared_ptr<Store>&)>& work,
                        const MemoryStoreOptions& options = {}) {
  Outcomes outcomes;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const auto store = MemoryStore::Create(options);
    work(store);
    store->PowerCut(seed);
    outcomes.insert(FilesOf(*store));
  }
  return outcomes;
}

void WriteSyncedFolder(Store& store, const std::string& name, std::string_view contents) {
  store.MakeDirectory(name);
  store.Put(name + "/f", contents, PutMode::kUnseen);
  store.SyncDirectory(name);
}

TEST(MemoryStore, SeedZeroKeepsOnlyWhatWasSynced) {
  const auto store = MemoryStore::Create();
  store->Put("kept", "1", PutMode::kUnseen);
  store->OpenWriter("unfinished", 0)->Append(AsBytes("2"));
  store->SyncDirectory("");
  store->Put("unnamed", "3", PutMode::kExclusive);
  store->Remove("kept");
  store->PowerCut();
  EXPECT_EQ(FilesOf(*store), "kept=1;unfinished=;");
}

TEST(MemoryStore, UnsyncedNamesSurviveInAnyOrder) {
  const Outcomes outcomes = AfterPowerCuts([](const auto& store) {
    store->Put("a", "1", PutMode::kUnseen);
    store->Put("b", "2", PutMode::kUnseen);
  });
  EXPECT_EQ(outcomes, (Outcomes{"", "a=1;", "b=2;", "a=1;b=2;"}));
}

TEST(MemoryStore, UnsyncedContentsTear) {
  const Outcomes outcomes = AfterPowerCuts([](const auto& store) {
    store->OpenWriter("a", 0)->Append(AsBytes("x"));
    store->SyncDirectory("");
  });
  EXPECT_EQ(outcomes, (Outcomes{"a=;", "a=x;", std::string("a=\0;", 4)}));
}

TEST(MemoryStore, RenameAndExchangeAreAtomic) {
  const Outcomes outcomes = AfterPowerCuts([](const auto& store) {
    WriteSyncedFolder(*store, "a", "1");
    WriteSyncedFolder(*store, "b", "2");
    store->SyncDirectory("");
    store->Exchange("a", "b");
    store->Rename("b", "c");
  });
  EXPECT_EQ(outcomes, (Outcomes{"a/f=1;b/f=2;", "a/f=2;b/f=1;", "a/f=2;c/f=1;"}));
}

TEST(MemoryStore, ARenameOutOfAnUnsyncedDirectoryLastsOnceItsTargetIsSynced) {
  const Outcomes outcomes = AfterPowerCuts([](const auto& store) {
    store->MakeDirectory("drafts");
    WriteSyncedFolder(*store, "drafts/a", "1");
    store->Rename("drafts/a", "a");
    store->SyncDirectory("");
  });
  EXPECT_EQ(outcomes, Outcomes{"a/f=1;"});
}

TEST(MemoryStore, ABucketKeepsExactlyWhatWasFinished) {
  const auto work = [](const auto& store) {
    store->Put("d/a", "1", PutMode::kUnseen);
    store->OpenWriter("d/b", 0)->Append(AsBytes("2"));
    EXPECT_FALSE(store->CanExchange("d"));
  };
  EXPECT_EQ(AfterPowerCuts(work, {.traits = {.abilities = kBucketAbilities}}), Outcomes{"d/a=1;"});
}

TEST(FaultyStore, EachFaultStrikesItsOperations) {
  const auto run = [](Fault fault) {
    const auto disk = MemoryStore::Create();
    const auto store = FaultyStore::Create(disk, {fault, 1});
    std::string errors;
    const auto attempt = [&](const std::function<void()>& action) {
      const auto error = ErrorOf(action);
      errors += !error ? '.' : (error->error_number() == ENOSPC ? 'S' : 'E');
    };
    for (const char* name : {"a", "b", "c"}) {
      attempt([&] { store->Put(name, "", PutMode::kUnseen); });
    }
    attempt([&] { store->Remove("a"); });
    return errors + " " + FilesOf(*disk) + " " + store->victim();
  };
  EXPECT_EQ(run(Fault::kNone), ".... b=;c=; ");
  EXPECT_EQ(run(Fault::kDie), ".EEE a=; Put b");
  EXPECT_EQ(run(Fault::kFailBefore), ".E.. c=; Put b");
  EXPECT_EQ(run(Fault::kFailAfter), ".E.. b=;c=; Put b");
  EXPECT_EQ(run(Fault::kNoSpace), ".SS.  Put b");
}

TEST(FaultyStore, CountsTheCallsOfReadersAndWriters) {
  const auto store = FaultyStore::Create(MemoryStore::Create(), {Fault::kDie, 4});
  const auto writer = store->OpenWriter("a", 0);
  writer->Append(AsBytes("x"));
  writer->Finish();
  const auto reader = store->OpenReader("a");
  std::string byte = " ";
  EXPECT_ERROR(reader->ReadInto(0, AsMutableBytes(byte)), kStorage, "memory://a");
  EXPECT_EQ(store->operations(), 5);
  EXPECT_EQ(store->syncs(), 1);
}

TEST(FaultyStore, EverySkippedSyncShowsAfterAPowerCut) {
  for (int64_t skipped = 0; skipped <= 3; ++skipped) {
    const Outcomes outcomes = AfterPowerCuts([&](const auto& disk) {
      const auto store = FaultyStore::Create(disk, {Fault::kSkipSync, skipped});
      const auto writer = store->OpenWriter("a", 0);
      writer->Append(AsBytes("1"));
      writer->Finish();
      store->Put("b", "2", PutMode::kExclusive);
      store->SyncDirectory("");
    });
    EXPECT_EQ(outcomes == Outcomes{"a=1;b=2;"}, skipped == 3) << skipped;
  }
}

}  // namespace
}  // namespace shardkeep
