#include "load/array_loader.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <map>
#include <new>
#include <numeric>
#include <utility>

#include "array/chunk_decoder.h"
#include "array/piece_grid.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "load/read.h"

namespace shardkeep {
namespace {

// What JAX needs to adopt memory on the CPU.
constexpr uint64_t kArrayAlignment = 64;
// From this size on, rounding up to pages wastes little, and allows direct I/O and huge pages.
constexpr uint64_t kMinPagedBytes = 64 * kKiB;
// A piece is at most this part of a batch. A device holds one beside the shard that it goes into.
constexpr uint64_t kMinPiecesPerBatch = 2;

uint64_t AlignmentFor(uint64_t bytes) {
  return bytes < kMinPagedBytes ? kArrayAlignment : kPageBytes;
}

uint64_t StrideOf(const Dims& shape, DType dtype) {
  const uint64_t bytes = Volume(shape) * ItemSize(dtype);
  return RoundUp(bytes, AlignmentFor(bytes));
}

std::shared_ptr<std::byte> AllocateSmall(uint64_t size) {
  constexpr std::align_val_t kAlignment{kArrayAlignment};
  return {static_cast<std::byte*>(operator new(size, kAlignment)),
          [](std::byte* memory) { operator delete(memory, kAlignment); }};
}

// Large arrays are slices of one arena, since most are too small for huge pages of their own.
template <typename Parts>
std::shared_ptr<Arena> AllocateOnHost(Parts& parts) {
  uint64_t total = 0;
  for (const LoadedPart& part : parts) {
    if (part.size() < kMinPagedBytes) continue;
    if (__builtin_add_overflow(total, RoundUp(part.size(), kPageBytes), &total)) {
      throw std::bad_alloc();
    }
  }
  auto arena = std::make_shared<Arena>(total);
  for (LoadedPart& part : parts) {
    part.memory = part.size() < kMinPagedBytes ? AllocateSmall(part.size())
                                               : arena->Take(RoundUp(part.size(), kPageBytes));
  }
  return arena;
}

// Whether a chunk that must be decoded from its start reaches beyond a box of this shape.
bool Splits(const ZarrArray& zarr, const Dims& shape) {
  return zarr.chunk_bytes() > ChunkDecoder::kWholeChunkBytes &&
         !std::ranges::equal(zarr.chunk_shape, shape, std::less_equal());
}

// The shards whose pieces are read together. That is all of them, unless a long chunk would then be
// decoded from its start for each piece: the shards that follow one another in it then take turns.
std::vector<std::vector<size_t>> GroupsOf(const Shards& shards, const ZarrArray& zarr,
                                          const Dims& piece_shape) {
  const size_t cut_axis = std::ranges::mismatch(piece_shape.rbegin(), piece_shape.rend(),
                                                shards.shape.rbegin(), shards.shape.rend())
                              .in1.base() -
                          piece_shape.begin();
  std::map<Dims, std::vector<size_t>> by_start;
  for (size_t shard = 0; shard < shards.origins.size(); ++shard) {
    Dims start;
    for (size_t axis = 0; axis < cut_axis && Splits(zarr, shards.shape); ++axis) {
      start.push_back(shards.origins[shard][axis] % zarr.chunk_shape[axis]);
    }
    by_start[start].push_back(shard);
  }
  std::vector<std::vector<size_t>> groups;
  groups.reserve(by_start.size());
  for (auto& [start, group] : by_start) groups.push_back(std::move(group));
  return groups;
}

}  // namespace

ArrayLoader::ArrayLoader(const Checkpoint& checkpoint, std::vector<ArrayWanted> wanted,
                         const LoaderOptions& options)
    : checkpoint_(checkpoint),
      wanted_(std::move(wanted)),
      options_(options),
      usual_bytes_(options.batch_bytes / 2),
      split_chunks_(ChunkDecoder::kWholeChunkBytes) {
  Batch on_host{.stays_on_host = true};
  for (size_t array = 0; array < wanted_.size(); ++array) {
    std::shared_ptr<const Shards>& shards = wanted_[array].shards;
    const Leaf& leaf = checkpoint.leaves.at(wanted_[array].leaf);
    const Dims& shape = leaf.array.zarr.shape;
    if (!shards) shards = std::make_shared<Shards>(Shards{shape, {Dims(shape.size(), 0)}});
    SK_CHECK(leaf.kind == LeafKind::kArray && shards->shape.size() == shape.size());
    if (wanted_[array].residence == Residence::kHost || shards->origins.empty()) {
      on_host.parts.push_back(WholeShards(array, 0, shards->origins.size()));
    } else {
      PlanTransfers(array);
    }
  }
  if (!on_host.parts.empty()) batches_.insert(batches_.begin(), std::move(on_host));
  if (options_.together && !options_.together->is_used) MeetTheOthers();
  if (!options_.meter) return;
  options_.meter->done = options_.meter->total = 0;
  for (const Batch& batch : batches_) {
    for (const Planned& part : batch.parts) options_.meter->total += part.size();
  }
}

ArrayLoader::Planned ArrayLoader::WholeShards(size_t array, size_t first, size_t count) const {
  const ArrayWanted& wanted = wanted_[array];
  Planned part{{.array = array,
                .shards = std::vector<size_t>(count),
                .stride = StrideOf(wanted.shards->shape, wanted.dtype)},
               wanted.shards->shape};
  std::iota(part.shards.begin(), part.shards.end(), first);
  return part;
}

void ArrayLoader::PlanTransfers(size_t array) {
  const ArrayWanted& wanted = wanted_[array];
  const uint64_t stride = StrideOf(wanted.shards->shape, wanted.dtype);
  if (stride > options_.batch_bytes && wanted.residence == Residence::kDevice) {
    return PlanPieces(array);
  }
  const size_t count = wanted.shards->origins.size();
  const size_t run = std::max<uint64_t>(usual_bytes_ / std::max<uint64_t>(stride, 1), 1);
  for (size_t first = 0; first < count; first += run) {
    Planned part = WholeShards(array, first, std::min(run, count - first));
    part.splits_chunks =
        run < count && Splits(checkpoint_.leaves[wanted.leaf].array.zarr, part.wanted_shape);
    Append(std::move(part));
  }
}

void ArrayLoader::PlanPieces(size_t array) {
  const ArrayWanted& wanted = wanted_[array];
  const Shards& shards = *wanted.shards;
  const ZarrArray& zarr = checkpoint_.leaves[wanted.leaf].array.zarr;
  const uint64_t room =
      usual_bytes_ / std::max<uint64_t>(shards.origins.size(), kMinPiecesPerBatch);
  const auto elements = static_cast<int64_t>(
      std::max<uint64_t>(RoundDown(room, AlignmentFor(room)) / ItemSize(wanted.dtype), 1));
  const PieceGrid pieces(shards.shape, zarr.chunk_shape, elements);
  for (const std::vector<size_t>& group : GroupsOf(shards, zarr, pieces.piece_shape())) {
    for (int64_t piece = 0; piece < pieces.size(); ++piece) {
      const Box part = pieces.Part(piece);
      // A batch each, so that a device has only one piece waiting.
      batches_.emplace_back();
      Append({{.array = array,
               .shards = group,
               .piece_shape = pieces.piece_shape(),
               .piece_start = part.origin,
               .completes_shards = piece + 1 == pieces.size(),
               .stride = StrideOf(pieces.piece_shape(), wanted.dtype)},
              part.shape,
              Splits(zarr, pieces.piece_shape())});
    }
  }
}

void ArrayLoader::Append(Planned part) {
  const auto end_in = [&](const Batch& batch) {
    return RoundUp(batch.bytes, AlignmentFor(part.stride)) + part.size();
  };
  if (batches_.empty() ||
      (!batches_.back().parts.empty() && end_in(batches_.back()) > usual_bytes_)) {
    batches_.emplace_back();
  }
  batches_.back().bytes = end_in(batches_.back());
  batches_.back().parts.push_back(std::move(part));
}

bool ArrayLoader::next_is_oversized() const {
  return batches_.at(next_).bytes > options_.batch_bytes;
}

// Nothing else refers to an idle one: not a transfer, nor an array that JAX made without a copy.
std::shared_ptr<Buffer> ArrayLoader::IdleBuffer(uint64_t size) {
  // Room that is never touched costs nothing, and lets a later batch be larger.
  size = std::max(size, options_.batch_bytes + kPageBytes);
  std::erase_if(buffers_, [&](const auto& each) { return each->size() < size; });
  const auto idle = std::ranges::find(buffers_, 1, &std::shared_ptr<Buffer>::use_count);
  return idle != buffers_.end() ? *idle : buffers_.emplace_back(std::make_shared<Buffer>(size));
}

std::vector<LoadedPart> ArrayLoader::Next() {
  Batch batch = std::move(batches_.at(next_++));
  std::shared_ptr<Arena> arena;
  std::shared_ptr<Buffer> buffer;
  if (batch.stays_on_host) {
    arena = AllocateOnHost(batch.parts);
  } else {
    const uint64_t shift = options_.misalign ? kArrayAlignment / 2 : 0;
    buffer = IdleBuffer(batch.bytes + shift);
    uint64_t offset = 0;
    for (Planned& part : batch.parts) {
      offset = RoundUp(offset, AlignmentFor(part.stride));
      part.memory = {buffer, buffer->data() + shift + offset};
      offset += part.size();
    }
  }
  Read(batch.parts, arena ? arena->buffer() : *buffer);
  if (done()) {
    split_chunks_.Finish();
    if (shared_) std::exchange(shared_, nullptr)->Finish();
    buffers_.clear();
    Log(LogLevel::kInfo, fmt::format("read {} from {} in {:.2f} s", HumanBytes(fetched_bytes_),
                                     checkpoint_.location.Shown(), stopwatch_.Seconds()));
  }
  return {std::make_move_iterator(batch.parts.begin()), std::make_move_iterator(batch.parts.end())};
}

ArrayLoader::Reads ArrayLoader::ReadsFor(const std::vector<Planned>& parts) const {
  std::vector<ReadRequest> requests;
  std::vector<WindowPart> derived;
  std::vector<WindowPart> splitting;
  for (const Planned& part : parts) {
    const ArrayWanted& wanted = wanted_[part.array];
    const Leaf& leaf = checkpoint_.leaves[wanted.leaf];
    const Box stored = Box::Whole(leaf.array.zarr.shape);
    const Dims strides = DenseStrides(
        part.piece_shape.empty() ? wanted.shards->shape : part.piece_shape, ItemSize(wanted.dtype));
    ReadRequest request{.leaf = &leaf, .dtype = wanted.dtype};
    for (size_t i = 0; i < part.shards.size(); ++i) {
      View view{{wanted.shards->origins[part.shards[i]], part.wanted_shape},
                part.memory.get() + i * part.stride,
                strides};
      std::ranges::transform(part.piece_start, view.box.origin, view.box.origin.begin(),
                             std::plus());
      if (!Contains(stored, view.box)) {
        std::memset(view.data, 0, part.stride);
        const std::optional<Box> inside = Intersect(stored, view.box);
        if (!inside) continue;
        view.box = *inside;
      }
      if (part.splits_chunks) {
        splitting.push_back({{&checkpoint_, &leaf}, std::move(view), wanted.dtype});
      } else if (leaf.array.derivation) {
        derived.push_back({{&checkpoint_, &leaf}, std::move(view), wanted.dtype});
      } else {
        request.into.push_back(std::move(view));
      }
    }
    if (!leaf.array.derivation) requests.push_back(std::move(request));
  }
  std::ranges::move(RequestsFor(StoredParts(derived)), std::back_inserter(requests));
  return {std::move(requests), std::move(splitting)};
}

void ArrayLoader::MeetTheOthers() {
  Invitation& invitation = *options_.together;
  const Location& directory = checkpoint_.directory;
  // A disk of the host's own is as fast as a peer, and reading it takes nothing from other hosts.
  // The others are told even so, since this host may be the one that exports the folder to them.
  if (invitation.group.size() == 1 || !directory.store->IsRemote(directory.path) ||
      batches_.empty()) {
    return invitation.Decline();
  }
  std::vector<FileRange> wants;
  for (Batch batch : batches_) {
    // Planning needs addresses, and touches only padding, so all parts get the same idle memory.
    const auto memory =
        std::make_shared<Buffer>(std::ranges::max_element(batch.parts, {}, &Planned::size)->size());
    for (Planned& part : batch.parts) part.memory = {memory, memory->data()};
    std::ranges::copy(RangesToShare(checkpoint_, ReadsFor(batch.parts).requests),
                      std::back_inserter(wants));
  }
  shared_ = std::make_unique<SharedReads>(invitation, checkpoint_, wants);
}

void ArrayLoader::Read(const std::vector<Planned>& parts, const Buffer& memory) {
  const uint64_t earlier_bytes = delivered_bytes_;
  for (const Planned& part : parts) delivered_bytes_ += part.size();
  const auto [requests, splitting] = ReadsFor(parts);
  ReadOptions options{.fresh_memory = &memory};
  if (shared_) options.open = [this](uint32_t file) { return shared_->Open(file); };
  if (options_.meter) {
    options.on_progress = [&](uint64_t done, uint64_t total) {
      const double share = static_cast<double>(done) / std::max<uint64_t>(total, 1);
      options_.meter->done =
          earlier_bytes + static_cast<uint64_t>(share * (delivered_bytes_ - earlier_bytes));
    };
  }
  fetched_bytes_ += ReadArrays(checkpoint_, requests, options);
  split_chunks_.Finish(splitting);
  split_chunks_.Read(splitting);
  for (const WindowPart& part : splitting) {
    fetched_bytes_ += Volume(part.into.box.shape) * ItemSize(part.source.leaf->array.zarr.dtype);
  }
}

}  // namespace shardkeep
