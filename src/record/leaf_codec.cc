#include "record/leaf_codec.h"

#include <algorithm>
#include <limits>
#include <map>
#include <unordered_map>

#include "base/budget.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "tree/cost.h"

namespace shardkeep {
namespace {

using Shardings = std::vector<std::shared_ptr<const Sharding>>;

template <typename Enum>
void WriteEnum(ByteWriter& out, Enum value) {
  out.Varint(static_cast<uint64_t>(value));
}

template <typename Enum>
Enum ReadEnum(ByteReader& in, Enum last) {
  return static_cast<Enum>(in.Bounded(static_cast<uint64_t>(last)));
}

template <typename Items, typename Write>
void WriteList(ByteWriter& out, const Items& items, Write write) {
  out.Varint(items.size());
  for (const auto& item : items) write(out, item);
}

// Grows as items are read, so that a wrong count costs no memory.
template <typename Read>
auto ReadList(ByteReader& in, uint64_t limit, Read read) {
  std::vector<decltype(read(in))> items;
  for (uint64_t left = in.Bounded(limit); left > 0; --left) items.push_back(read(in));
  return items;
}

void WriteText(ByteWriter& out, const std::string& text) { out.String(text); }
std::string ReadText(ByteReader& in) { return std::string(in.String()); }
void WriteTexts(ByteWriter& out, const std::vector<std::string>& texts) {
  WriteList(out, texts, WriteText);
}
std::vector<std::string> ReadTexts(ByteReader& in) { return ReadList(in, kMaxRank, ReadText); }

void WriteNumbers(ByteWriter& out, const Dims& numbers) {
  out.Varint(numbers.size());
  for (const int64_t number : numbers) out.Varint(number);
}

Dims ReadNumbers(ByteReader& in, uint64_t limit) {
  return ReadList(in, limit, [](ByteReader& from) {
    return static_cast<int64_t>(from.Bounded(std::numeric_limits<int64_t>::max()));
  });
}

void WriteContainer(ByteWriter& out, const Container& container) {
  WriteEnum(out, container.kind);
  out.String(container.type_name);
}

Container ReadContainer(ByteReader& in) {
  return {ReadEnum(in, ContainerKind::kPerProcess), ReadText(in)};
}

void WriteKey(ByteWriter& out, const Key& key) {
  out.String(key.text());
  WriteEnum(out, key.type());
  WriteContainer(out, key.parent());
}

// Shares the keys that it has in common with the path before it.
Path ReadPath(ByteReader& in, const Path& before) {
  const uint64_t depth = in.Bounded(kMaxTreeDepth);
  Path path;
  path.reserve(depth);
  for (size_t i = 0; i < depth; ++i) {
    const std::string_view text = in.String();
    const KeyType type = ReadEnum(in, KeyType::kLiteral);
    Container parent = ReadContainer(in);
    const bool is_shared = i < before.size() && before[i].text() == text &&
                           before[i].type() == type && before[i].parent() == parent;
    path.push_back(is_shared ? before[i] : Key(std::string(text), type, std::move(parent)));
  }
  return path;
}

void WriteSharding(ByteWriter& out, const std::shared_ptr<const Sharding>& sharding,
                   uint64_t version) {
  WriteNumbers(out, sharding->mesh_shape);
  WriteTexts(out, sharding->axis_names);
  WriteTexts(out, sharding->axis_types);
  WriteNumbers(out, sharding->device_ids);
  WriteList(out, sharding->spec, WriteTexts);
  out.String(sharding->device);
  if (version >= 2) out.String(sharding->memory_kind);
}

std::shared_ptr<const Sharding> ReadSharding(ByteReader& in, uint64_t version) {
  Sharding sharding{
      ReadNumbers(in, kMaxRank),         ReadTexts(in), ReadTexts(in), ReadNumbers(in, kMaxDevices),
      ReadList(in, kMaxRank, ReadTexts), ReadText(in)};
  if (version >= 2) sharding.memory_kind = in.String();
  CheckSharding(sharding);
  Budget::Spend(CostOfSharding(sharding));
  return std::make_shared<const Sharding>(std::move(sharding));
}

void WriteCodec(ByteWriter& out, const Codec& codec) {
  WriteEnum(out, codec.kind);
  out.SignedVarint(codec.level);
  out.String(codec.compressor);
  WriteEnum(out, codec.shuffle);
  out.Varint(codec.block_bytes);
}

Codec ReadCodec(ByteReader& in) {
  return {ReadEnum(in, Codec::Kind::kBlosc), static_cast<int>(in.SignedVarint()), ReadText(in),
          ReadEnum(in, Codec::Shuffle::kBit), static_cast<uint32_t>(in.Bounded(UINT32_MAX))};
}

void WriteArray(ByteWriter& out, const Array& array, size_t sharding_number) {
  SK_CHECK(!array.zarr.inner);
  out.String(NameOf(array.zarr.dtype));
  WriteNumbers(out, array.zarr.shape);
  WriteNumbers(out, array.zarr.chunk_shape);
  WriteList(out, array.zarr.codecs, WriteCodec);
  WriteEnum(out, array.form);
  out.String(array.key_impl);
  out.Varint(sharding_number);
  WriteChunks(out, array.chunks);
}

Array ReadArray(ByteReader& in, const Shardings& shardings) {
  // A bound for damaged input, the same as for Zarr metadata.
  constexpr uint64_t kMaxStoredCodecs = 8;
  Array array;
  ZarrArray& zarr = array.zarr;
  const std::string_view name = in.String();
  const std::optional<DType> dtype = DTypeNamed(name);
  if (!dtype) Fail(ErrorCode::kCorrupt, "\"{}\" is not a known dtype", Printable(name));
  zarr.dtype = *dtype;
  zarr.shape = ReadNumbers(in, kMaxRank);
  zarr.chunk_shape = ReadNumbers(in, kMaxRank);
  CheckShape(zarr.shape, ItemSize(zarr.dtype));
  CheckShape(zarr.chunk_shape, ItemSize(zarr.dtype));
  if (zarr.chunk_shape.size() != zarr.shape.size() || Volume(zarr.chunk_shape) == 0) {
    Fail(ErrorCode::kCorrupt, "chunks of {} cannot tile an array of {}",
         ShapeText(zarr.chunk_shape), ShapeText(zarr.shape));
  }
  zarr.codecs = ReadList(in, kMaxStoredCodecs, ReadCodec);
  array.form = ReadEnum(in, ArrayForm::kBytes);
  array.key_impl = in.String();
  if (const size_t number = in.Bounded(shardings.size())) array.sharding = shardings[number - 1];
  array.chunks = ReadChunks(in);
  return array;
}

// Numbers the distinct shardings from 1, leaving 0 for none.
class ShardingTable {
 public:
  size_t NumberOf(const std::shared_ptr<const Sharding>& sharding) {
    if (!sharding) return 0;
    const auto [known, added] = numbers_.try_emplace(sharding.get());
    if (added) {
      ByteWriter encoded;
      WriteSharding(encoded, sharding, kNewestFormatVersion);
      const auto [same, is_new] = by_value_.try_emplace(encoded.Take(), distinct_.size() + 1);
      known->second = same->second;
      if (is_new) distinct_.push_back(sharding);
    }
    return known->second;
  }

  const Shardings& distinct() const { return distinct_; }

 private:
  Shardings distinct_;
  std::unordered_map<const Sharding*, size_t> numbers_;
  std::map<std::string, size_t> by_value_;
};

}  // namespace

uint64_t FormatVersionFor(std::span<const Leaf> leaves) {
  const auto is_offloaded = [](const Leaf& leaf) {
    return leaf.array.sharding && !leaf.array.sharding->memory_kind.empty();
  };
  return std::ranges::any_of(leaves, is_offloaded) ? 2 : 1;
}

void WriteLeaves(ByteWriter& out, std::span<const Leaf> leaves, uint64_t version) {
  ShardingTable shardings;
  for (const Leaf& leaf : leaves) shardings.NumberOf(leaf.array.sharding);
  WriteList(out, shardings.distinct(),
            [&](ByteWriter& to, const auto& sharding) { WriteSharding(to, sharding, version); });
  out.Varint(leaves.size());
  for (const Leaf& leaf : leaves) {
    WriteList(out, leaf.path, WriteKey);
    WriteEnum(out, leaf.kind);
    if (leaf.kind == LeafKind::kArray) {
      WriteArray(out, leaf.array, shardings.NumberOf(leaf.array.sharding));
    } else if (leaf.kind == LeafKind::kEmpty) {
      WriteContainer(out, leaf.empty);
    } else {
      out.String(leaf.text);
    }
  }
}

std::vector<Leaf> ReadLeaves(ByteReader& in, uint64_t version) {
  const Shardings shardings = ReadList(
      in, kMaxRecordedLeaves, [&](ByteReader& from) { return ReadSharding(from, version); });
  Path path;
  return ReadList(in, kMaxRecordedLeaves, [&](ByteReader& from) {
    CheckInterrupt();
    Leaf leaf{.path = ReadPath(from, path)};
    Budget::Spend(CostOfPath(leaf.path, path));
    path = leaf.path;
    leaf.kind = ReadEnum(from, LeafKind::kJson);
    if (leaf.kind == LeafKind::kArray) {
      leaf.array = ReadArray(from, shardings);
    } else if (leaf.kind == LeafKind::kEmpty) {
      leaf.empty = ReadContainer(from);
    } else {
      leaf.text = from.String();
    }
    Budget::Spend(CostOfValue(leaf));
    return leaf;
  });
}

uint64_t CostOfLeaves(std::span<const Leaf> leaves) {
  ShardingTable shardings;
  const Path root;
  const Path* before = &root;
  uint64_t cost = 0;
  for (const Leaf& leaf : leaves) {
    shardings.NumberOf(leaf.array.sharding);
    cost += CostOfPath(leaf.path, *before) + CostOfValue(leaf);
    cost += kChunkCost * leaf.array.chunks.size();
    before = &leaf.path;
  }
  for (const auto& sharding : shardings.distinct()) cost += CostOfSharding(*sharding);
  return cost;
}

void WriteChunks(ByteWriter& out, std::span<const ChunkRef> chunks) {
  out.Varint(chunks.size());
  ChunkRef last{.index = -1};
  for (const ChunkRef& chunk : chunks) {
    out.Varint(chunk.index - last.index - 1);
    out.SignedVarint(int64_t{chunk.file} - last.file);
    // This difference compresses to almost nothing.
    out.SignedVarint(static_cast<int64_t>(chunk.offset - EndOf(last)));
    out.Varint(chunk.length);
    out.Varint(chunk.padding);
    last = chunk;
  }
}

std::vector<ChunkRef> ReadChunks(ByteReader& in) {
  // Each of a ChunkRef's five fields takes a byte or more, which bounds the count.
  constexpr size_t kFields = 5;
  const uint64_t count = in.Bounded(in.remaining() / kFields);
  Budget::Spend(kChunkCost * count);
  std::vector<ChunkRef> chunks(count);
  ChunkRef last{.index = -1};
  for (ChunkRef& chunk : chunks) {
    chunk.index = last.index + 1 + static_cast<int64_t>(in.Bounded(kMaxArrayBytes));
    chunk.file = last.file + static_cast<uint32_t>(in.SignedVarint());
    chunk.offset = EndOf(last) + static_cast<uint64_t>(in.SignedVarint());
    chunk.length = in.Bounded(kMaxArrayBytes);
    chunk.padding = in.Bounded(kPageBytes);
    if (static_cast<uint64_t>(chunk.index) > kMaxArrayBytes || chunk.offset > kMaxArrayBytes) {
      Fail(ErrorCode::kCorrupt, "a chunk's index or offset is out of range");
    }
    last = chunk;
  }
  return chunks;
}

void WriteDataFiles(ByteWriter& out, std::span<const DataFile> files) {
  out.Varint(files.size());
  for (const DataFile& file : files) {
    out.String(file.path);
    out.Varint(file.size);
  }
}

std::vector<DataFile> ReadDataFiles(ByteReader& in) {
  return ReadList(in, in.remaining(), [](ByteReader& from) {
    return DataFile{ReadFilePath(from), from.Bounded(kMaxArrayBytes)};
  });
}

std::string ReadFilePath(ByteReader& in) {
  Budget::Spend(kEntryCost);
  const std::string_view path = in.String();
  if (!StaysInside(path)) {
    Fail(ErrorCode::kCorrupt, "the path \"{}\" leaves the checkpoint", Printable(path));
  }
  return std::string(path);
}

}  // namespace shardkeep
