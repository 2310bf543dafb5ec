// The real server on loopback, offering a run's local folder, and what it refuses.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <boost/algorithm/hex.hpp>
#include <filesystem>
#include <fstream>

#include "peer/peers.h"
#include "peer/socket.h"
#include "support/errors.h"
#include "support/temp_dir.h"
#include "tier/local_folder.h"

namespace shardkeep {
namespace {

class PeerServer : public testing::Test {
 protected:
  static constexpr const char* kSecret = "the-secret";

  PeerServer() {
    folder_.Create();
    Write(folder_.StepAt(7) / "state/d/a", "0123456789");
    Write(LocalFolder(top_.location(), "another run").StepAt(7) / "a", "theirs");
    Write(top_.location() / "outside", "private");
  }

  static void Write(const Location& file, std::string_view text) {
    MakeDirectories(file.Parent());
    file.store->Put(file.path, text, PutMode::kUnseen);
  }

  // All that the server sends before it hangs up.
  std::string Exchange(const std::string& request) const {
    Socket connection = Socket::Connect(listener_->address(), 60);
    std::string reply;
    ErrorOf([&] {
      for (Bytes rest = AsBytes(request); !rest.empty();) {
        rest = rest.subspan(connection.WriteSome(rest));
      }
      for (std::string part(kKiB, '\0');;) {
        reply += part.substr(0, connection.ReadSome(AsMutableBytes(part)));
      }
    });
    return reply;
  }

  std::string Ask(const std::string& name, std::string_view headers = "",
                  std::string_view secret = kSecret, std::string_view method = "GET") const {
    return Exchange(fmt::format("{} /{} HTTP/1.1\r\nAuthorization: Bearer {}\r\n{}\r\n", method,
                                boost::algorithm::hex(name), secret, headers));
  }

  static auto HasStatus(int status) {
    return testing::StartsWith(fmt::format("HTTP/1.1 {} ", status));
  }

  TempDir top_;
  LocalFolder folder_{top_.location(), "this run"};
  std::shared_ptr<Network> network_ = HttpNetwork({});
  std::unique_ptr<Listener> listener_ =
      network_->Listen(kSecret, [this](const std::string& name) { return folder_.Offer(name); });
  Peers peers_{network_, kSecret};
};

TEST_F(PeerServer, GivesFilesAndRanges) {
  EXPECT_EQ(peers_.Get(listener_->address(), "7/state/d/a"), "0123456789");
  std::string first(2, ' ');
  std::string second(3, ' ');
  const std::array parts = {AsMutableBytes(first), MutableBytes(), AsMutableBytes(second)};
  peers_.Read(listener_->address(), "7/state/d/a", 4, parts);
  EXPECT_EQ(first + second, "45678");
  EXPECT_ERROR(peers_.Read(listener_->address(), "7/state/d/a", 6, parts), kCorrupt, "too short");
  EXPECT_ERROR(peers_.Get(listener_->address(), "7/b"), kNotFound, "no such file");

  const std::string odd = "7/a b\r\n%2e?\xff";
  Write(folder_.location() / odd, "odd");
  EXPECT_EQ(peers_.Get(listener_->address(), odd), "odd");
}

TEST_F(PeerServer, ListensOnlyOnTheAddressThatReachesTheCoordinator) {
  const std::string address = listener_->address();
  ASSERT_THAT(address, testing::StartsWith("127.0.0.1:"));
  EXPECT_ERROR(Socket::Connect("127.0.0.2" + address.substr(address.find(':')), 60), kPeer,
               "refused");
  EXPECT_THAT(HttpNetwork({.own_address = "127.0.0.2"})->Listen("", nullptr)->address(),
              testing::StartsWith("127.0.0.2:"));
}

TEST_F(PeerServer, TellsNothingWithoutTheSecret) {
  const std::string refusal = Exchange("GET / HTTP/1.1\r\n\r\n");
  EXPECT_THAT(refusal, HasStatus(401));
  for (const char* secret : {"", "the-secre", "the-secreT", "the-secrets"}) {
    EXPECT_EQ(Ask("7/state/d/a", "", secret), refusal);
    EXPECT_EQ(Ask("7/absent", "", secret), refusal);
  }
}

TEST_F(PeerServer, OffersOnlyTheStepsOfThisRun) {
  const std::string other(BaseName(LocalFolder(top_.location(), "another run").location().path));
  for (const std::string& name : std::vector<std::string>{
           "", ".run", "7", "7/state", "../outside", "7/../../outside", "7/../../" + other + "/7/a",
           (top_.location() / "outside").Url(), std::string("7/state/d/a\0", 12)}) {
    EXPECT_THAT(Ask(name), HasStatus(404)) << name;
  }
  for (const char* method : {"PUT", "DELETE", "POST"}) {
    EXPECT_THAT(Ask("7/state/d/a", "", kSecret, method), HasStatus(405));
  }
  EXPECT_THAT(Exchange("GET /../outside HTTP/1.1\r\nAuthorization: Bearer the-secret\r\n\r\n"),
              HasStatus(400));
}

TEST_F(PeerServer, BoundsEachRequest) {
  Write(folder_.StepAt(7) / "large", "");
  std::filesystem::resize_file((folder_.StepAt(7) / "large").Url(), kMaxPeerRequestBytes + 1);
  EXPECT_THAT(Ask("7/large"), HasStatus(413));
  EXPECT_THAT(Ask("7/large", fmt::format("Range: bytes=0-{}\r\n", kMaxPeerRequestBytes)),
              HasStatus(413));
  for (const char* range : {"bytes=5-4", "bytes=-3", "bytes=0-", "bytes=0-1,3-4", "rows=0-1",
                            "bytes=0-18446744073709551615", "bytes=0-99999999999999999999"}) {
    EXPECT_THAT(Ask("7/state/d/a", fmt::format("Range: {}\r\n", range)), HasStatus(400)) << range;
  }
  EXPECT_THAT(Ask("7/state/d/a", "Range: bytes=18446744073709551613-18446744073709551614\r\n"),
              HasStatus(416));
  EXPECT_EQ(Ask("7/state/d/a", "Long: " + std::string(20 * kKiB, 'x') + "\r\n"), "");
  EXPECT_EQ(Ask("7/state/d/a", "Content-Length: 999999999\r\n"), "");
  EXPECT_EQ(Exchange("no HTTP at all\r\n\r\n"), "");

  // The client asks for a large range in several requests.
  std::string all(kMaxPeerRequestBytes + 1, 'x');
  const MutableBytes part = AsMutableBytes(all);
  peers_.Read(listener_->address(), "7/large", 0, {&part, 1});
  EXPECT_EQ(all.find('x'), std::string::npos);
}

TEST_F(PeerServer, HangsUpOnIdleConnectionsAndGoesOn) {
  std::vector<Socket> idle;
  idle.reserve(70);
  for (int i = 0; i < 70; ++i) idle.push_back(Socket::Connect(listener_->address(), 60));
  EXPECT_EQ(peers_.Get(listener_->address(), "7/state/d/a"), "0123456789");
  std::string byte(1, ' ');
  EXPECT_ERROR(idle[0].ReadSome(AsMutableBytes(byte)), kPeer, "closed");
}

TEST_F(PeerServer, ASilentPeerIsWaitedForOnce) {
  const Socket silent = Socket::Listen("127.0.0.1");
  Peers impatient(HttpNetwork({.patience_s = 0.1}), kSecret);
  EXPECT_ERROR(impatient.Get(silent.address(), "7/a"), kPeer, "silent");
  EXPECT_TRUE(impatient.IsSilent(silent.address()));
  EXPECT_FALSE(impatient.IsSilent(listener_->address()));

  const std::string address = listener_->address();
  listener_.reset();
  EXPECT_ERROR(peers_.Get(address, "7/state/d/a"), kPeer, "refused");
}

}  // namespace
}  // namespace shardkeep
