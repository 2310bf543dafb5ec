#include "tier/copier.h"

#include <algorithm>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"

namespace shardkeep {
namespace {

// Enough to keep a link busy while an extent is being written, and little memory.
constexpr int kCopyThreads = 2;

}  // namespace

Copier::Copier(const LocalFolder& folder, Peers& peers, double bytes_per_s)
    : folder_(folder),
      peers_(peers),
      bytes_per_s_(bytes_per_s),
      spaces_(std::min(kCopyThreads, folder.location().store->traits().parallelism)) {}

void Copier::Copy(int64_t step, const std::string& id, const CopyOrder& order) {
  for (const std::string& address : order.from) {
    try {
      return CopyFrom(address, step, id, order.share);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kCancelled || error.code() == ErrorCode::kStorage) throw;
      if (&address != &order.from.back()) continue;
      throw Explained(error, fmt::format("cannot fetch the files of process {}: ", order.share));
    }
  }
}

void Copier::CopyFrom(const std::string& address, int64_t step, const std::string& id, int rank) {
  const auto name_of = [&](const std::string& path) { return fmt::format("{}/{}", step, path); };
  const Share share = DecodeShare(peers_.Get(address, name_of(ShareListName(rank))));
  if (share.id != id || share.rank != rank) Fail(ErrorCode::kNotFound, "it has another save's");
  for (const ShareFile& file : share.files) {
    folder_.PutFile(step, file.path, file.size(), [&](FileWriter& writer) {
      ParallelFor(file.extents.size(), static_cast<int>(spaces_.size()), [&](size_t i, int worker) {
        const Extent& extent = file.extents[i];
        const MutableBytes bytes = spaces_[worker].Reserve(extent.size);
        Pace(extent.size);
        peers_.Read(address, name_of(file.path), extent.offset, {&bytes, 1});
        if (Crc32c(bytes) != extent.crc) {
          Fail(ErrorCode::kCorrupt, "{} does not match its checksum", Printable(file.path));
        }
        writer.WriteAt(extent.offset, bytes);
      });
    });
  }
  folder_.PutList(step, share);
}

// Waits until the rate allows for all that was begun before.
void Copier::Pace(uint64_t bytes) {
  const double due_s = static_cast<double>(begun_bytes_.fetch_add(bytes)) / bytes_per_s_;
  if (due_s > since_start_.Seconds()) Clock::System().Sleep(due_s - since_start_.Seconds());
}

}  // namespace shardkeep
