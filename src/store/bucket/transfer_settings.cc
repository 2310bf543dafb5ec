#include "store/bucket/transfer_settings.h"

#include <algorithm>

#include "base/platform.h"

namespace shardkeep {
namespace {

// Cloud machines get up to about 1 Gbit/s for each core, which takes two connections.
constexpr int kRequestsPerCore = 2;
// Enough for 25 to 45 Gbit/s. A larger host gets larger parts, and usually runs several processes.
constexpr int kMostByDefault = 64;
// A save holds less than three parts for each request: see MemoryPlan. By default that is at most a
// sixteenth of the memory.
constexpr uint64_t kMemoryPerByteInFlight = uint64_t{3} * 16;

}  // namespace

TransferSettings TransferSettings::For(int cores, uint64_t memory_bytes) {
  TransferSettings settings;
  const uint64_t affordable = memory_bytes / kMemoryPerByteInFlight / settings.part_bytes;
  const uint64_t requests = std::min(static_cast<uint64_t>(cores) * kRequestsPerCore, affordable);
  settings.concurrency =
      static_cast<int>(std::clamp<uint64_t>(requests, settings.concurrency, kMostByDefault));
  if (requests >= uint64_t{2} * kMostByDefault) settings.part_bytes *= 2;
  return settings;
}

TransferSettings TransferSettings::ForThisHost() {
  return For(AllowedCores(), AllowedMemoryBytes());
}

// A request takes far longer than a disk access, so reads are larger than on a disk, span wider
// gaps, and more of them are in flight.
StoreTraits TransferSettings::Traits() const {
  // The largest block that fits a part with its checksums and padding.
  const uint64_t request_bytes = part_bytes / 33 * 32;
  StoreTraits traits{.abilities = kBucketAbilities,
                     .read_bytes = request_bytes,
                     .read_gap_bytes = 128 * kKiB,
                     .parallelism = concurrency,
                     .part_bytes = part_bytes,
                     .part_copies = client_copies ? 2 : 1};
  traits.block_bytes = multipart ? std::min(traits.block_bytes, request_bytes) : request_bytes;
  if (!multipart) traits.file_bytes = traits.block_bytes;
  return traits;
}

}  // namespace shardkeep
