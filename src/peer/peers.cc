#include "peer/peers.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/random.h"
#include "base/units.h"

namespace shardkeep {
namespace {

// After so many peers have timed out, it is this process that is cut off, and it tries no more.
constexpr size_t kMostTimeouts = 16;
// A peer that keeps answering "not yet" is given up once no range has come from any peer for this
// many times the patience. It may itself be waiting for slow storage, or for a silent process.
constexpr double kLongestNotYet = 6;
// Only a bound on the rate of requests. A peer waits a while before it says "not yet".
constexpr double kNotYetPauseSeconds = 0.005;

class TextReader final : public FileReader {
 public:
  explicit TextReader(std::shared_ptr<const std::string> text) : text_(std::move(text)) {}

  void Read(uint64_t offset, std::span<const MutableBytes> parts) override {
    SK_CHECK(offset + TotalSize(parts) <= text_->size());
    for (const MutableBytes part : parts) {
      std::ranges::copy(AsBytes(*text_).subspan(offset, part.size()), part.begin());
      offset += part.size();
    }
  }

 private:
  std::shared_ptr<const std::string> text_;
};

}  // namespace

OfferedFile OfferText(std::shared_ptr<const std::string> text) {
  const uint64_t size = text->size();
  return {size, std::make_shared<TextReader>(std::move(text))};
}

std::string NewPeerSecret() { return RandomHex(kPeerSecretDigits); }

std::vector<MutableBytes> SliceOf(std::span<const MutableBytes> parts, uint64_t offset,
                                  uint64_t size) {
  std::vector<MutableBytes> slice;
  for (MutableBytes part : parts) {
    const uint64_t skipped = std::min<uint64_t>(offset, part.size());
    offset -= skipped;
    part = part.subspan(skipped, std::min(size, part.size() - skipped));
    size -= part.size();
    if (!part.empty()) slice.push_back(part);
  }
  return slice;
}

uint64_t TotalSize(std::span<const MutableBytes> parts) {
  uint64_t size = 0;
  for (const MutableBytes part : parts) size += part.size();
  return size;
}

Peers::Peers(std::shared_ptr<Network> network, std::string secret)
    : network_(std::move(network)), secret_(std::move(secret)) {}

void Peers::Read(const std::string& address, const std::string& name, uint64_t offset,
                 std::span<const MutableBytes> parts) {
  const uint64_t total = TotalSize(parts);
  for (uint64_t done = 0; done < total; done += kMaxPeerRequestBytes) {
    const uint64_t size = std::min(total - done, kMaxPeerRequestBytes);
    const std::vector<MutableBytes> slice = SliceOf(parts, done, size);
    Fetch({.address = address,
           .name = name,
           .range = {{offset + done, size}},
           .place = [&](uint64_t /*size*/) { return std::span(slice); }});
  }
}

std::string Peers::Get(const std::string& address, const std::string& name) {
  std::string text;
  MutableBytes all;
  Fetch({.address = address, .name = name, .place = [&](uint64_t size) {
           text.resize(size);
           all = AsMutableBytes(text);
           return std::span<const MutableBytes>(&all, 1);
         }});
  return text;
}

bool Peers::IsSilent(const std::string& address) const {
  const std::lock_guard lock(mutex_);
  return silent_.contains(address) || timeouts_ >= kMostTimeouts;
}

std::string Peers::first_failure() const {
  const std::lock_guard lock(mutex_);
  return first_failure_;
}

void Peers::Fetch(PeerRequest request) {
  if (request.address.empty()) Fail(ErrorCode::kPeer, "it could not listen for its peers");
  request.secret = secret_;
  const double longest_s = kLongestNotYet * network_->patience_s();
  for (const Stopwatch waited; !IsSilent(request.address);) {
    try {
      const bool has_come = network_->Fetch(request);
      const std::lock_guard lock(mutex_);
      if (has_come && request.range) since_success_ = {};
      if (has_come) return;
      if (std::min(waited.Seconds(), since_success_.Seconds()) > longest_s) {
        Fail(ErrorCode::kPeer, "it was not ready after {}", HumanDuration(longest_s));
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kPeer) throw;
      const std::string why = fmt::format("no answer from {}: {}", request.address, error.what());
      const std::lock_guard lock(mutex_);
      const bool is_news = silent_.emplace(request.address, why).second;
      if (is_news && waited.Seconds() >= network_->patience_s()) ++timeouts_;
      if (first_failure_.empty()) first_failure_ = why;
      break;
    }
    Clock::System().Sleep(kNotYetPauseSeconds);
  }
  const std::lock_guard lock(mutex_);
  const auto known = silent_.find(request.address);
  throw Error(ErrorCode::kPeer, known != silent_.end() ? known->second : first_failure_);
}

}  // namespace shardkeep
