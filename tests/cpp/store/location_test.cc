#include "store/location.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "store/local/local_store.h"
#include "support/errors.h"
#include "support/memory_store.h"
#include "support/temp_dir.h"

namespace shardkeep {
namespace {

namespace fs = std::filesystem;

TEST(Path, StaysInsideOnlyWithPlainComponents) {
  EXPECT_TRUE(StaysInside("d/..a"));
  for (const char* path : {"", "/a", "a/", "a//b", "./a", "a/../b"}) {
    EXPECT_FALSE(StaysInside(path)) << path;
  }
}

TEST(Location, NewParentsLastOnceTheyAreSynced) {
  const auto store = MemoryStore::Create();
  const Location location{store, "a/b/c"};
  MakeDirectories(location);
  SyncAncestors(location);
  store->PowerCut();
  EXPECT_TRUE(store->Stat("a/b/c"));
}

TEST(OpenLocal, ResolvesEverySpellingOfAPath) {
  const TempDir temp;
  const std::string root = temp.path();
  fs::create_directory(root + "/a b");
  fs::create_directory_symlink("a b", root + "/link");
  for (const std::string& url :
       {root + "/a b/new/", root + "/link/./new", "file://" + root + "/a%20b/new",
        fs::relative(root).string() + "/a b/new"}) {
    EXPECT_EQ(OpenLocal(url).Url(), root + "/a b/new") << url;
  }
  EXPECT_EQ(OpenLocal("~/new").Url().find('~'), std::string::npos);
}

TEST(OpenLocal, RefusesWhatIsNotALocalPath) {
  EXPECT_ERROR(OpenLocal("gs://bucket/run"), kInvalid, "gs://");
  EXPECT_ERROR(OpenLocal(""), kInvalid, "not a path");
  EXPECT_ERROR(OpenLocal(std::string("a\0b", 3)), kInvalid, "not a path");
}

TEST(LocalStore, RemoveAllDoesNotFollowLinks) {
  const TempDir temp;
  fs::create_directories(temp.path() / "kept/inside");
  fs::create_directory(temp.path() / "doomed");
  fs::create_directory_symlink("../kept", temp.path() / "doomed/link");
  LocalStore()->RemoveAll((temp.location() / "doomed").path);
  EXPECT_FALSE(fs::exists(temp.path() / "doomed"));
  EXPECT_TRUE(fs::exists(temp.path() / "kept/inside"));
}

}  // namespace
}  // namespace shardkeep
