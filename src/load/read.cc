#include "load/read.h"

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <semaphore>

#include "array/cast.h"
#include "array/chunk_decoder.h"
#include "base/buffer.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "base/thread_pool.h"

namespace shardkeep {
namespace {

// A smaller chunk is cheaper to copy than to read as a part of its own.
constexpr uint64_t kMinInPlaceBytes = 32 * kKiB;

class MemoryInput final : public ChunkInput {
 public:
  explicit MemoryInput(Bytes stored) : stored_(stored) {}
  uint64_t size() const override { return stored_.size(); }
  Bytes Get(uint64_t offset, uint64_t size) override { return stored_.subspan(offset, size); }

 private:
  Bytes stored_;
};

// Hands the slabs of one chunk to the views, or the visitor, of its request.
class Scatter final : public ChunkOutput {
 public:
  Scatter(const ReadRequest& request, const ChunkRead& chunk)
      : request_(request), zarr_(request.leaf->array.zarr), views_(chunk.views) {}

  bool Wants(const Box& slab) override {
    return request_.visit || std::ranges::any_of(views_, [&](uint32_t view) {
             return NeededOf(slab, request_.into[view].box, request_.transform).has_value();
           });
  }

  std::byte* Place(const Box& slab) override {
    if (request_.dtype != zarr_.dtype) return nullptr;
    for (const uint32_t view : views_) {
      if (std::byte* place = RunOf(slab, request_.into[view])) return place;
    }
    return nullptr;
  }

  void Deliver(const Box& slab, Bytes elements) override {
    const ConstView from = DenseView(slab, elements.data(), item_size());
    if (request_.visit) {
      const std::optional<Box> inside = Intersect(slab, Box::Whole(zarr_.shape));
      if (inside) request_.visit({*inside, from.data, from.strides});
    }
    for (const uint32_t view : views_) {
      const View& to = request_.into[view];
      if (RunOf(slab, to) == from.data) continue;
      CopyInto(to, request_.dtype, from, zarr_.dtype, request_.transform);
    }
  }

 private:
  size_t item_size() const { return ItemSize(zarr_.dtype); }

  // Where `view` holds all of the slab, unchanged, as one run of bytes. Otherwise null.
  std::byte* RunOf(const Box& slab, const View& view) const {
    const Transform* transform = request_.transform;
    if (transform == nullptr) return ContiguousRun(view, slab, item_size());
    const std::vector<Box> pieces = transform->frame.Split(slab);
    const bool is_whole = pieces.size() == 1 && Volume(pieces[0].shape) == Volume(slab.shape);
    return is_whole && !transform->affine.changes_values()
               ? ContiguousRun(view, pieces[0], item_size())
               : nullptr;
  }

  const ReadRequest& request_;
  const ZarrArray& zarr_;
  const std::vector<uint32_t>& views_;
};

void CheckPadding(Bytes padding) {
  static constexpr std::array<std::byte, kPageBytes> kZeros{};
  if (AsText(padding) != AsText(std::span(kZeros).first(padding.size()))) {
    Fail(ErrorCode::kCorrupt, "the zeros that follow it have changed");
  }
}

// What the threads of one ReadArrays call share.
struct Job {
  const Checkpoint& checkpoint;
  std::span<const ReadRequest> requests;
  const ReadOptions& options;
  std::counting_semaphore<> free_requests;
  std::mutex callbacks{};
  uint64_t done_bytes = 0;

  void Read(FileReader& reader, uint64_t offset, std::span<const MutableBytes> parts) {
    const Permit permit(free_requests);
    reader.Read(offset, parts);
  }

  // Throws, unless this is damage and the caller wants to hear of it and go on.
  void Report(size_t request, const Error& error) {
    const bool damage = error.code() == ErrorCode::kCorrupt;
    if (damage && options.on_damage) {
      const std::lock_guard lock(callbacks);
      return options.on_damage(request, error);
    }
    const std::string where = checkpoint.location.Shown();
    throw Explained(
        error, fmt::format("cannot load {} from {}: ", Shown(requests[request].leaf->path), where),
        damage ? fmt::format("\nRun `shardkeep verify {}` to see what is still intact.", where)
               : "");
  }

  void Advance(MergedRead run, uint64_t total_bytes) {
    if (!options.on_progress) return;
    const std::lock_guard lock(callbacks);
    for (const ChunkRead& chunk : run) {
      if (chunk.stored != nullptr) done_bytes += chunk.stored->length;
    }
    options.on_progress(done_bytes, total_bytes);
  }
};

// Carries out merged reads on one thread, with its own scratch space and at most one open file.
class Worker {
 public:
  explicit Worker(Job& job) : job_(job) {}

  uint64_t fetched_bytes() const { return fetched_bytes_; }

  void Do(MergedRead run) {
    if (job_.options.fresh_memory != nullptr) FaultIn(run);
    if (run.size() > 1 && !InMemory(run[0]) && TryFetch(run)) {
      for (size_t i = 0; i < run.size(); ++i) Guarded(run[i], [&] { Decode(run[i], fetched_[i]); });
      return;
    }
    for (const ChunkRead& chunk : run) Guarded(chunk, [&] { DoAlone(chunk); });
  }

 private:
  // Where a chunk's bytes are after a fetch.
  struct Fetched {
    std::byte* place = nullptr;  // Its final home, if its elements went straight there.
    Bytes rest;                  // All its other bytes, and its padding.
  };

  class FileInput final : public ChunkInput {
   public:
    FileInput(Worker& worker, const ChunkRef& chunk) : worker_(worker), chunk_(chunk) {}
    uint64_t size() const override { return chunk_.length; }
    Bytes Get(uint64_t offset, uint64_t size) override {
      const MutableBytes out = worker_.scratch_.Reserve(size);
      worker_.job_.Read(worker_.Reader(chunk_.file), chunk_.offset + offset, {&out, 1});
      worker_.fetched_bytes_ += size;
      return out;
    }

   private:
    Worker& worker_;
    const ChunkRef& chunk_;
  };

  const ReadRequest& RequestOf(const ChunkRead& chunk) const {
    return job_.requests[chunk.request];
  }
  const ZarrArray& ZarrOf(const ChunkRead& chunk) const {
    return RequestOf(chunk).leaf->array.zarr;
  }
  const DataFile& FileOf(const ChunkRead& chunk) const {
    return job_.checkpoint.files[chunk.stored->file];
  }
  bool InMemory(const ChunkRead& chunk) const { return FileOf(chunk).in_memory != nullptr; }

  void FaultIn(MergedRead run) const {
    for (const ChunkRead& chunk : run) {
      // Small chunks share their pages with many others, so they are left to fault them in.
      if (ZarrOf(chunk).chunk_bytes() < kMinInPlaceBytes) continue;
      const Box cell = ZarrOf(chunk).grid().Cell(chunk.index);
      const size_t item_size = ItemSize(RequestOf(chunk).dtype);
      for (const uint32_t view : chunk.views) {
        const View& into = RequestOf(chunk).into[view];
        if (const Transform* transform = RequestOf(chunk).transform) {
          FaultInScattered(transform->frame.Split(cell), into, item_size);
          continue;
        }
        const Box part = Intersect(cell, into.box).value();
        job_.options.fresh_memory->FaultIn(
            {ContiguousRun(into, part, item_size), Volume(part.shape) * item_size});
      }
    }
  }

  // All from the first byte that these boxes have in `into` to the last.
  void FaultInScattered(const std::vector<Box>& boxes, const View& into, size_t item_size) const {
    for (const Box& box : boxes) {
      const std::optional<Box> part = Intersect(box, into.box);
      if (!part) continue;
      job_.options.fresh_memory->FaultIn(
          {AddressOf(into, part->origin), AddressOf(into, LastElement(*part)) + item_size});
    }
  }

  FileReader& Reader(uint32_t file) {
    if (!reader_ || reader_file_ != file) {
      const Location location = job_.checkpoint.directory / job_.checkpoint.files[file].path;
      reader_ =
          job_.options.open ? job_.options.open(file) : location.store->OpenReader(location.path);
      reader_file_ = file;
    }
    return *reader_;
  }

  void Count(const ChunkRead& chunk) const {
    ReadTally* tally = job_.checkpoint.tally.get();
    if (tally == nullptr || chunk.stored == nullptr) return;
    const Codecs& codecs = ZarrOf(chunk).codecs;
    const bool has_crc = !codecs.empty() && codecs.back().kind == Codec::Kind::kCrc32c;
    const bool is_fetched = reader_ && !InMemory(chunk);
    (*tally)[is_fetched ? reader_->SourceOf(chunk.stored->offset) : ReadSource::kStorage] +=
        chunk.stored->length - (has_crc ? kCrcBytes : 0);
  }

  // After damage: reads the chunk from each place that has its file, until one has it intact.
  // Another worker does that, since this one's scratch space holds the rest of the merged read.
  bool TryOtherPlaces(const ChunkRead& chunk) {
    if (chunk.stored == nullptr || InMemory(chunk)) return false;
    const Location file = job_.checkpoint.directory / FileOf(chunk).path;
    for (size_t place = 0;; ++place) {
      std::unique_ptr<FileReader> reader = file.store->OpenPlace(file.path, place);
      if (!reader) return false;
      if (!spare_) spare_ = std::make_unique<Worker>(job_);
      spare_->reader_ = std::move(reader);
      spare_->reader_file_ = chunk.stored->file;
      try {
        spare_->DoAlone(chunk);
        spare_->Count(chunk);
        file.store->NoteDamage(file.path);
        return true;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::kCorrupt && error.code() != ErrorCode::kNotFound) throw;
      }
    }
  }

  template <typename Action>
  void Guarded(const ChunkRead& chunk, Action action) {
    try {
      action();
      Count(chunk);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kCancelled) throw;
      if (error.code() == ErrorCode::kCorrupt && TryOtherPlaces(chunk)) return;
      std::string where = "chunk " + ShapeText(ZarrOf(chunk).grid().Position(chunk.index));
      if (chunk.stored != nullptr && !InMemory(chunk)) {
        where +=
            fmt::format(" at byte {} of {}", chunk.stored->offset, Printable(FileOf(chunk).path));
      }
      // The checkpoint is there, so a file that it needs and lacks is damage.
      const bool missing = error.code() == ErrorCode::kNotFound;
      job_.Report(
          chunk.request,
          Explained(missing ? Error(ErrorCode::kCorrupt, error.what()) : error, where + ": "));
    }
  }

  void DoAlone(const ChunkRead& chunk) {
    const ZarrArray& zarr = ZarrOf(chunk);
    const Box cell = zarr.grid().Cell(chunk.index);
    Scatter output(RequestOf(chunk), chunk);
    if (chunk.stored == nullptr) return decoder_.Fill(zarr, cell, output);

    const ChunkRef& stored = *chunk.stored;
    if (InMemory(chunk)) {
      ByteReader file(*FileOf(chunk).in_memory);
      file.Raw(stored.offset);
      return Decode(chunk, {.rest = AsBytes(file.Raw(stored.length + stored.padding))});
    }
    if (stored.length <= ChunkDecoder::kWholeChunkBytes) {
      Fetch({&chunk, 1});
      return Decode(chunk, fetched_[0]);
    }
    FileInput input(*this, stored);
    decoder_.Decode(zarr, cell, input, output);
    CheckPadding(input.Get(stored.length, stored.padding));
  }

  // False if the file is missing or short: reading the chunks one by one then shows which suffer.
  bool TryFetch(MergedRead run) {
    try {
      Fetch(run);
      return true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kCorrupt || error.code() == ErrorCode::kNotFound) return false;
      job_.Report(run[0].request, error);
      return false;
    }
  }

  // The final home of a chunk whose elements are stored as they are, if a read can go there.
  std::byte* PlaceFor(const ChunkRead& chunk, uint64_t alignment) const {
    const ZarrArray& zarr = ZarrOf(chunk);
    const uint64_t bytes = zarr.chunk_bytes();
    const bool plain = !zarr.inner && zarr.codecs.size() == 1 &&
                       zarr.codecs[0].kind == Codec::Kind::kCrc32c &&
                       chunk.stored->length == bytes + kCrcBytes;
    if (!plain || bytes < kMinInPlaceBytes) return nullptr;
    std::byte* place = Scatter(RequestOf(chunk), chunk).Place(zarr.grid().Cell(chunk.index));
    const uint64_t bits = reinterpret_cast<uintptr_t>(place) | bytes | chunk.stored->offset;
    return bits % alignment == 0 ? place : nullptr;
  }

  // Fetches a merged read: elements that have a place go there, and all else to scratch space.
  void Fetch(MergedRead run) {
    const ChunkRef& last = *run.back().stored;
    FileReader& reader = Reader(last.file);
    uint64_t begin = run[0].stored->offset;
    uint64_t end = last.offset + last.length + last.padding;
    const uint64_t alignment = reader.PreferredAlignment(begin, end - begin);
    begin = RoundDown(begin, alignment);
    if (RoundUp(end, alignment) <= FileOf(run[0]).size) end = RoundUp(end, alignment);

    fetched_.clear();
    uint64_t placed_bytes = 0;
    for (const ChunkRead& chunk : run) {
      fetched_.push_back({PlaceFor(chunk, alignment)});
      if (fetched_.back().place != nullptr) placed_bytes += chunk.stored->length - kCrcBytes;
    }

    // `scratch` is what is left of it, and starts at the file's offset `position`.
    MutableBytes scratch = scratch_.Reserve(end - begin - placed_bytes);
    uint64_t position = begin;
    std::vector<MutableBytes> parts;
    for (size_t i = 0; i < run.size(); ++i) {
      const ChunkRef& stored = *run[i].stored;
      const uint64_t lead = stored.offset - position;
      if (fetched_[i].place == nullptr) {
        fetched_[i].rest = scratch.subspan(lead, stored.length + stored.padding);
        continue;
      }
      if (lead > 0) parts.push_back(scratch.first(lead));
      parts.emplace_back(fetched_[i].place, stored.length - kCrcBytes);
      scratch = scratch.subspan(lead);
      position = stored.offset + stored.length - kCrcBytes;
      fetched_[i].rest = scratch.first(kCrcBytes + stored.padding);
    }
    parts.push_back(scratch);
    job_.Read(reader, begin, parts);
    fetched_bytes_ += end - begin;
  }

  void Decode(const ChunkRead& chunk, const Fetched& fetched) {
    const ZarrArray& zarr = ZarrOf(chunk);
    const Box cell = zarr.grid().Cell(chunk.index);
    const Bytes stored = fetched.rest.first(fetched.rest.size() - chunk.stored->padding);
    CheckPadding(fetched.rest.last(chunk.stored->padding));
    Scatter output(RequestOf(chunk), chunk);
    if (chunk.part != nullptr) return output.Deliver(*chunk.part, stored);
    if (fetched.place == nullptr) {
      if (const std::optional<uint32_t> crc = FileOf(chunk).crc; crc && *crc != Crc32c(stored)) {
        Fail(ErrorCode::kCorrupt, "its checksum does not match");
      }
      MemoryInput input(stored);
      return decoder_.Decode(zarr, cell, input, output);
    }
    const MutableBytes elements(fetched.place, zarr.chunk_bytes());
    CheckChunkCrc(elements, stored);
    ClearUnusedBits(zarr.dtype, elements);
    output.Deliver(cell, elements);
  }

  Job& job_;
  ChunkDecoder decoder_;
  Buffer scratch_;
  std::vector<Fetched> fetched_;
  std::unique_ptr<FileReader> reader_;
  uint32_t reader_file_ = 0;
  uint64_t fetched_bytes_ = 0;
  std::unique_ptr<Worker> spare_;
};

}  // namespace

uint64_t ReadArrays(const Checkpoint& checkpoint, std::span<const ReadRequest> requests,
                    const ReadOptions& options) {
  const StoreTraits traits = checkpoint.directory.store->traits();
  const int threads = std::min(std::max(traits.parallelism, ComputeThreads()), options.max_threads);
  // Decoding has use for every core, but a remote store gets no more requests than it is to have.
  const int in_flight = traits.abilities.answers_quickly ? threads : traits.parallelism;
  Job job{checkpoint, requests, options, std::counting_semaphore<>(in_flight)};
  for (size_t i = 0; i < requests.size(); ++i) {
    SK_CHECK(!requests[i].leaf->array.derivation);
    const std::string& lost = requests[i].leaf->lost;
    if (!lost.empty()) job.Report(i, Error(ErrorCode::kCorrupt, lost));
  }

  const ReadPlan plan = PlanReads(requests, traits, checkpoint.files);
  std::vector<std::unique_ptr<Worker>> workers(threads);
  ParallelFor(plan.reads.size(), threads, [&](size_t run, int worker) {
    if (!workers[worker]) workers[worker] = std::make_unique<Worker>(job);
    workers[worker]->Do(plan.reads[run]);
    job.Advance(plan.reads[run], plan.stored_bytes);
  });

  uint64_t fetched_bytes = 0;
  for (const auto& worker : workers) fetched_bytes += worker ? worker->fetched_bytes() : 0;
  return fetched_bytes;
}

}  // namespace shardkeep
