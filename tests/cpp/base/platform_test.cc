// ctest runs these twice: with Linux's calls, and with the fallbacks.

#include "base/platform.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <future>

#include "base/buffer.h"
#include "store/local/local_file.h"
#include "store/writer_id.h"
#include "support/temp_dir.h"

namespace shardkeep {
namespace {

TEST(Platform, FollowsTheSwitch) {
  const char* value = std::getenv("SHARDKEEP_PORTABLE");
  EXPECT_EQ(UsesLinuxCalls(), value == nullptr || std::string_view(value) != "1");
  EXPECT_EQ(KindOfMount("/") != MountKind::kAny, UsesLinuxCalls());
}

TEST(Platform, PagesFitTheAlignmentsOfTheCore) {
  EXPECT_EQ(SystemPageBytes() % kPageBytes, 0);
  EXPECT_EQ(kHugePageBytes % SystemPageBytes(), 0);
  EXPECT_EQ(Buffer(1).size(), SystemPageBytes());
  // From scripts/large_pages.sh, which must not fail in silence.
  if (const char* asked = std::getenv("EXPECTED_PAGE_BYTES")) {
    EXPECT_EQ(SystemPageBytes(), std::stoul(asked));
  }
}

TEST(Platform, KnowsTheMachine) {
  EXPECT_GE(AllowedCores(), 1);
  EXPECT_GE(AllowedMemoryBytes(), 64 * kMiB);
  EXPECT_TRUE(MayBeMainThread());
  EXPECT_EQ(std::async(std::launch::async, MayBeMainThread).get(), !UsesLinuxCalls());
}

TEST(Platform, TellsLiveWritersFromDeadOnes) {
  std::string text;
  {
    const WriterId id;
    text = id.text();
    EXPECT_EQ(IsWriterAlive(text), true);
  }
  EXPECT_EQ(IsWriterAlive(text), false);
}

TEST(Platform, AForkedChildGetsMemoryThatItShouldInherit) {
  const Buffer buffer(kMiB);
  const MutableBytes range(buffer.data(), buffer.size());
  InheritOnFork(range, false);
  ASSERT_TRUE(InheritOnFork(range, true));
  range[0] = std::byte{7};
  const pid_t child = fork();
  if (child == 0) _exit(static_cast<int>(range[0]));
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 7);
}

TEST(Platform, NeverRenamesOverAFile) {
  const TempDir temp;
  const std::string a = temp.path() / "a";
  const std::string b = temp.path() / "b";
  std::ofstream(a) << "a";
  std::ofstream(b) << "b";
  EXPECT_FALSE(RenameIfFree(a, b));
  EXPECT_EQ(errno, UsesLinuxCalls() ? EEXIST : ENOSYS);
  EXPECT_EQ(ReadLocalFile(a, 1) + ReadLocalFile(b, 1), "ab");
  const bool exchanged = ExchangeNames(a, b);
  EXPECT_EQ(ReadLocalFile(a, 1) + ReadLocalFile(b, 1), exchanged ? "ba" : "ab");
}

TEST(Platform, ReportsASyncThatFails) {
  const TempDir temp;
  EXPECT_TRUE(SyncDescriptor(Descriptor(temp.path() / "a", O_WRONLY | O_CREAT).get()));
  EXPECT_FALSE(SyncDescriptor(-1));
}

TEST(Platform, AMountOfUnknownKindCountsAsRemote) {
  const Location memory = OpenLocal("/dev/shm/missing/file");
  EXPECT_EQ(memory.store->IsRemote(memory.path), !UsesLinuxCalls());
}

TEST(Platform, FindsTheRootOfAMount) {
  const TempDir temp;
  EXPECT_TRUE(IsMountRoot("/dev"));
  EXPECT_FALSE(IsMountRoot(temp.path()));
  EXPECT_TRUE(IsMountRoot(temp.path() / "missing"));
}

}  // namespace
}  // namespace shardkeep
