#include "tier/hosts.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "support/errors.h"
#include "tier/share.h"

namespace shardkeep {
namespace {

// Each character is a process with a folder of its own, on the machine of that name.
Hosts HostsOn(std::string_view machines) {
  std::vector<std::string> introductions;
  for (size_t rank = 0; rank < machines.size(); ++rank) {
    introductions.push_back(Hosts::Introduce("", std::to_string(rank), machines.substr(rank, 1)));
  }
  return Hosts(Hosts::Table(introductions));
}

TEST(Hosts, AreKnownByTheirFolders) {
  const Hosts hosts(Hosts::Table({Hosts::Introduce("0", "x", "m"), Hosts::Introduce("1", "y", "m"),
                                  Hosts::Introduce("2", "x", "m")}));
  ASSERT_EQ(hosts.size(), 2);
  EXPECT_THAT(hosts.RanksOf(hosts.HostOf(2)), testing::ElementsAre(0, 2));
  EXPECT_EQ(hosts.AddressOf(hosts.HostOf(0), 0), "0");
  EXPECT_EQ(hosts.AddressOf(hosts.HostOf(0), 1), "2");
}

TEST(Hosts, KeepCopiesOnOtherMachinesWhereThereAreAny) {
  std::mt19937 random(0);
  for (int round = 0; round < 300; ++round) {
    std::string machines(1 + random() % 9, ' ');
    for (char& machine : machines) machine = static_cast<char>('a' + random() % (1 + round % 4));
    const int copies = 1 + static_cast<int>(random() % 4);
    SCOPED_TRACE(machines + " " + std::to_string(copies));
    const Hosts hosts = HostsOn(machines);
    const auto partners = hosts.PlaceCopies(copies);
    for (int host = 0; host < hosts.size(); ++host) {
      std::set<int> holders(partners[host].begin(), partners[host].end());
      holders.insert(host);
      std::set<char> used;
      for (const int holder : holders) used.insert(machines[hosts.RanksOf(holder)[0]]);
      EXPECT_EQ(holders.size(), std::min(copies, hosts.size()));
      EXPECT_EQ(used.size(),
                std::min<size_t>(copies, std::set(machines.begin(), machines.end()).size()));
    }
  }
}

TEST(Hosts, ThatAreAlikeHoldEquallyMany) {
  for (const char* machines : {"aaaa", "abc", "abab", "aabbcc", "abcdefg", "aaabbbcccddd"}) {
    for (const int copies : {2, 3}) {
      const Hosts hosts = HostsOn(machines);
      std::vector<int> loads(hosts.size());
      for (const std::vector<int>& partners : hosts.PlaceCopies(copies)) {
        for (const int partner : partners) ++loads[partner];
      }
      EXPECT_THAT(loads, testing::Each(copies - 1)) << machines << " " << copies;
    }
  }
}

TEST(Hosts, GiveLostCopiesToTheEmptiest) {
  using testing::ElementsAre;
  using testing::IsEmpty;
  EXPECT_THAT(HostsOn("abcd").ReplaceCopies({{1}, {1, 2}, {2, 3}, {3}}, 2),
              ElementsAre(ElementsAre(0), IsEmpty(), IsEmpty(), ElementsAre(0)));
}

TEST(ShareList, RefusesDamageAndPathsThatLeaveTheStep) {
  Share share{"id", "history", {{3, "anchor"}}, 1, 2, {{"a/b", {{5, 2, 7}, {0, 5, 9}}}}};
  const std::string bytes = EncodeShare(share);
  EXPECT_EQ(DecodeShare(bytes).files[0].extents[1].offset, 5);
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] ^= 1;
    EXPECT_ERROR(DecodeShare(changed), kCorrupt, "damaged");
    EXPECT_ERROR(DecodeShare(bytes.substr(0, i)), kCorrupt, "damaged");
  }
  share.files[0].path = "../b";
  EXPECT_ERROR(DecodeShare(EncodeShare(share)), kCorrupt, "outside");
}

}  // namespace
}  // namespace shardkeep
