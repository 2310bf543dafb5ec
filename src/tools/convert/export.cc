#include "tools/convert/export.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "commit/model_commit.h"
#include "formats/safetensors/format.h"

namespace shardkeep {
namespace {

using safetensors::Header;
using safetensors::Tensor;

// One file.
struct Shard {
  std::vector<size_t> leaves;  // In the order of their bytes.
  std::string header;
  uint64_t bytes = 0;  // With the header.
};

Tensor TensorOf(const Leaf& leaf, uint64_t begin) {
  const ZarrArray& zarr = leaf.array.zarr;
  const std::optional<std::string_view> type = safetensors::TypeOf(zarr.dtype);
  if (!type) {
    Fail(ErrorCode::kInvalid, "{} is {}, which safetensors cannot hold. Select other leaves{}",
         Shown(leaf.path), NameOf(zarr.dtype),
         ClassOf(zarr.dtype) == DTypeClass::kFloating ? ", or give another dtype" : "");
  }
  return {NameOf(leaf.path), std::string(*type), zarr.shape, begin, begin + zarr.bytes()};
}

std::vector<size_t> ArraysOf(const std::vector<Leaf>& leaves) {
  std::vector<size_t> arrays;
  std::unordered_map<std::string, size_t> named;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (leaves[i].kind != LeafKind::kArray) continue;
    const std::string name = NameOf(leaves[i].path);
    if (name.empty() || name == safetensors::kMetadataKey || !IsUtf8(name)) {
      Fail(ErrorCode::kInvalid, "{} cannot be the name of a tensor. Rename it",
           Shown(leaves[i].path));
    }
    if (const auto [other, added] = named.try_emplace(name, i); !added) {
      Fail(ErrorCode::kInvalid, "{} and {} have the same dotted name, so one would hide the other",
           Shown(leaves[other->second].path), Shown(leaves[i].path));
    }
    arrays.push_back(i);
  }
  if (arrays.empty())
    Fail(ErrorCode::kInvalid, "there is no array, and safetensors holds only those");
  return arrays;
}

// The header lists the tensors as the tree does. Wider types come first, so that all are aligned.
Shard LayOut(const Contents& contents, const std::vector<size_t>& leaves) {
  std::vector<size_t> order(leaves.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
    return ItemSize(contents.leaves[leaves[i]].array.zarr.dtype);
  });
  Shard shard;
  Header header{std::vector<Tensor>(leaves.size()), contents.metadata};
  for (const size_t i : order) {
    header.tensors[i] = TensorOf(contents.leaves[leaves[i]], shard.bytes);
    shard.bytes = header.tensors[i].end;
    shard.leaves.push_back(leaves[i]);
  }
  shard.header = EncodeHeader(header);
  shard.bytes += shard.header.size();
  if (shard.header.size() > safetensors::kMaxHeaderBytes ||
      leaves.size() >= safetensors::kMaxTensors) {
    Fail(ErrorCode::kInvalid, "a header for {} tensors is more than readers take. Write shards",
         leaves.size());
  }
  return shard;
}

std::vector<Shard> PlanShards(const Contents& contents, std::optional<uint64_t> max_bytes) {
  const std::vector<size_t> arrays = ArraysOf(contents.leaves);
  if (!max_bytes) return {LayOut(contents, arrays)};
  const uint64_t empty_bytes = safetensors::EncodeHeader({{}, contents.metadata}).size();
  std::vector<Shard> shards;
  std::vector<size_t> open;
  uint64_t bytes = empty_bytes;
  for (const size_t index : arrays) {
    // No offset in a shard has more digits than these.
    const Tensor tensor = TensorOf(contents.leaves[index], *max_bytes);
    const uint64_t cost = tensor.end - tensor.begin + EncodeHeader(Header{{tensor}}).size();
    if (!open.empty() && bytes + cost > *max_bytes) {
      shards.push_back(LayOut(contents, std::exchange(open, {})));
      bytes = empty_bytes;
    }
    open.push_back(index);
    bytes += cost;
  }
  shards.push_back(LayOut(contents, open));
  return shards;
}

// Fills one window while the one before it is written, in whole pages for direct I/O.
class ShardWriter {
 public:
  ShardWriter(const Contents& contents, ArrayProducer& producer,
              std::function<void(uint64_t)> on_filled)
      : contents_(contents), producer_(producer), on_filled_(std::move(on_filled)) {}

  // The file is complete once the result is finished.
  std::unique_ptr<FileWriter> Write(const Location& location, const Shard& shard) {
    file_ = location.store->OpenWriter(location.path, shard.bytes);
    for (std::string_view rest = shard.header; !rest.empty();) {
      const std::string_view piece = rest.substr(0, producer_.window_bytes());
      std::memcpy(Take(piece.size()), piece.data(), piece.size());
      rest.remove_prefix(piece.size());
    }
    for (const size_t leaf : shard.leaves) Add(leaf);
    Flush(used_);
    writer_.Wait();
    return std::move(file_);
  }

 private:
  void Add(size_t leaf) {
    const ZarrArray& zarr = contents_.leaves[leaf].array.zarr;
    const size_t item_size = ItemSize(zarr.dtype);
    const Grid boxes(
        zarr.shape,
        SlabShape(zarr.shape, static_cast<int64_t>(producer_.window_bytes() / item_size)));
    for (int64_t i = 0; i < boxes.size(); ++i) {
      const Box box = boxes.ClippedCell(i);
      const uint64_t bytes = Volume(box.shape) * item_size;
      std::byte* place = Take(bytes);
      parts_.push_back({leaf, DenseView(box, place, item_size)});
      wanted_ += bytes;
    }
  }

  std::byte* Take(uint64_t bytes) {
    if (used_ + bytes > windows_[0].size()) Flush(RoundDown(used_, kPageBytes));
    return windows_[0].data() + std::exchange(used_, used_ + bytes);
  }

  // Starts writing the first `bytes` of the window. The rest begins the next.
  void Flush(uint64_t bytes) {
    producer_.Fill(parts_);
    parts_.clear();
    on_filled_(std::exchange(wanted_, 0));
    writer_.Wait();
    used_ -= bytes;
    std::memcpy(windows_[1].data(), windows_[0].data() + bytes, used_);
    writer_.Submit([this, block = Bytes(windows_[0].data(), bytes)] { file_->Append(block); });
    std::swap(windows_[0], windows_[1]);
  }

  const Contents& contents_;
  ArrayProducer& producer_;
  std::function<void(uint64_t bytes)> on_filled_;
  std::unique_ptr<FileWriter> file_;
  std::array<Buffer, 2> windows_{Buffer(producer_.window_bytes() + kPageBytes),
                                 Buffer(producer_.window_bytes() + kPageBytes)};
  uint64_t used_ = 0;    // Of the first window.
  uint64_t wanted_ = 0;  // By `parts_`.
  std::vector<LeafPart> parts_;
  ThreadPool writer_{1};  // Last, so that it stops first.
};

std::string IndexOf(const Contents& contents, const std::vector<Shard>& shards,
                    const std::vector<std::string>& names) {
  safetensors::WeightMap weights;
  for (size_t i = 0; i < shards.size(); ++i) {
    std::vector<size_t> leaves = shards[i].leaves;
    std::ranges::sort(leaves);
    for (const size_t leaf : leaves)
      weights.emplace_back(NameOf(contents.leaves[leaf].path), names[i]);
  }
  return safetensors::EncodeIndex(weights, ArrayBytes(contents.leaves));
}

}  // namespace

void CheckExportable(const Contents& contents, std::optional<uint64_t> max_shard_bytes) {
  PlanShards(contents, max_shard_bytes);
}

std::vector<std::string> ExportSafetensors(const Location& file, const Contents& contents,
                                           ArrayProducer& producer, const ExportOptions& options) {
  const std::vector<Shard> shards = PlanShards(contents, options.max_shard_bytes);
  ModelCommit commit(file, options.max_shard_bytes ? shards.size() : 0, options.overwrite);
  commit.Begin();
  const std::string work = "writing " + Printable(BaseName(file.path));
  const uint64_t total = ArrayBytes(contents.leaves);
  uint64_t done = 0;
  ShardWriter writer(contents, producer, [&](uint64_t bytes) {
    if (options.on_progress) options.on_progress(work, done += bytes, total);
  });
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::unique_ptr<FileWriter> written = writer.Write(commit.Draft(i), shards[i]);
    producer.Finish();
    if (i + 1 == shards.size() && options.before_publishing) options.before_publishing();
    commit.Finish(*written);
  }
  return commit.Publish(options.max_shard_bytes ? IndexOf(contents, shards, commit.names()) : "");
}

}  // namespace shardkeep
