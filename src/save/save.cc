#include "save/save.h"

#include <thread>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "commit/destination_state.h"
#include "commit/pending.h"
#include "open/steps.h"
#include "record/file_names.h"
#include "record/leaf_codec.h"
#include "record/record.h"
#include "record/styles.h"
#include "save/agreement.h"
#include "save/incremental/increment.h"
#include "save/process_index.h"

namespace shardkeep {
namespace {

void CheckItemName(const std::string& name, const Contents& contents) {
  // Only a program written for Orbax may take the place of the metrics.
  const bool is_metrics =
      name == orbax::kMetricsName && !(contents.metrics.empty() && contents.styles.contains(name));
  if (IsItemName(name) && name.size() <= 200 && !name.starts_with('_') && !name.starts_with('.') &&
      !is_metrics && name != orbax::kCommitFileName && name != orbax::kDataFolder && IsUtf8(name) &&
      !IsTemporaryName(name)) {
    return;
  }
  Fail(ErrorCode::kInvalid,
       "\"{}\" cannot name an item: it must be a folder name that does not start with . or _, "
       "and not \"metrics\" or \"d\"",
       Printable(name));
}

// Refuses what the record could not hold, or a reader would refuse.
void CheckContents(const Contents& contents) {
  if (contents.leaves.size() > kMaxRecordedLeaves) {
    Fail(ErrorCode::kInvalid, "the tree has {} leaves, above the limit of {}",
         contents.leaves.size(), kMaxRecordedLeaves);
  }
  for (const auto& [item, style] : contents.styles) {
    if (contents.has_items) CheckItemName(item, contents);
    if (!style.json_name.empty() && (!IsItemName(style.json_name) || style.json_name[0] == '_' ||
                                     style.json_name == orbax::kCommitFileName)) {
      Fail(ErrorCode::kInvalid, "\"{}\" cannot name a JSON file", Printable(style.json_name));
    }
  }
  for (const Leaf& leaf : contents.leaves) {
    if (leaf.path.size() > kMaxTreeDepth) {
      Fail(ErrorCode::kInvalid, "{} is nested more than {} deep", Shown(leaf.path), kMaxTreeDepth);
    }
    if (contents.has_items) CheckItemName(leaf.path.at(0).text(), contents);
    try {
      CheckShape(leaf.array.zarr.shape, ItemSize(leaf.array.zarr.dtype));
    } catch (const Error& error) {
      Fail(ErrorCode::kInvalid, "{} is too large: {}", Shown(leaf.path), error.what());
    }
  }
}

void GiveHostArraysToFirst(const Contents& contents,
                           std::vector<std::shared_ptr<const Placement>>& placements) {
  for (size_t i = 0; i < placements.size(); ++i) {
    const Leaf& leaf = contents.leaves[i];
    if (placements[i] || leaf.kind != LeafKind::kArray || PerProcessDepth(leaf.path)) continue;
    placements[i] = std::make_shared<const Placement>(Placement{leaf.array.zarr.shape, {{0}}});
  }
}

bool NeedsTransfer(const std::shared_ptr<const Placement>& placement) {
  return placement && placement->residence.value_or(Residence::kHost) != Residence::kHost;
}

bool HasCompressedItem(const Contents& contents) {
  return std::ranges::any_of(contents.styles, [](auto& each) { return each.second.compressed; });
}

void CompressItems(Contents& contents) {
  for (Leaf& leaf : contents.leaves) {
    if (leaf.kind != LeafKind::kArray) continue;
    const bool compressed = StyleOf(contents, ItemOf(contents, leaf)).compressed;
    leaf.array.zarr.codecs =
        CodecsFor(compressed ? Compression::kZstd : Compression::kNone, leaf.array.zarr.dtype);
  }
}

// A network file system can take a moment to show a file that another host has made.
bool AppearsSoon(const Location& file) {
  for (const Stopwatch waited; waited.Seconds() < 3; CheckInterrupt()) {
    if (file.store->Stat(file.path)) return true;
    std::this_thread::sleep_for(kInterruptPeriod);
  }
  return false;
}

}  // namespace

Save::Save(Location destination, SaveInput input, const SaveOptions& options, Group group)
    : destination_(std::move(destination)),
      options_(options),
      group_(std::move(group)),
      contents_(std::move(input.contents)),
      base_(std::move(input.base)) {
  input.placements.resize(contents_.leaves.size());
  if (input.first_process_rules) GiveHostArraysToFirst(contents_, input.placements);
  if (HasCompressedItem(contents_)) options_.compression = Compression::kZstd;
  contents_.attached.clear();
  Run([&] { Begin(input); });
}

Save::~Save() { Abort("it abandoned the save"); }

template <typename Stage>
void Save::Run(Stage stage) {
  SK_CHECK(!over_);
  try {
    stage();
  } catch (const Error& error) {
    Abort(error.what());
    if (error.code() == ErrorCode::kExists) throw;
    throw Explained(error, fmt::format("cannot save to {}: ", destination_.Shown()));
  } catch (const std::exception& error) {
    Abort(fmt::format("it was stopped by {}", error.what()));
    throw;
  }
}

void Save::Begin(const SaveInput& input) {
  const StoreTraits traits = destination_.store->traits();
  contents_.started_ns = UnixNanos();
  memory_ = MemoryPlan::For(options_.memory_limit, options_.background,
                            options_.compression != Compression::kNone, traits,
                            std::ranges::any_of(input.placements, NeedsTransfer));
  CheckContents(contents_);
  plan_ = PlanWrites(contents_, input.placements,
                     {group_.rank(), group_.size(), options_.compression,
                      &transfers_.emplace(memory_, group_.rank())},
                     memory_, traits);
  if (HasCompressedItem(contents_)) CompressItems(contents_);
  const bool has_attachments = Attachments::AreNeeded(contents_);
  WaitForRoom(destination_, staging_bytes());

  std::optional<Agreement> agreement;
  if (group_.size() > 1) {
    agreement.emplace(contents_, input.placements, input.host_arrays, !input.first_process_rules);
  }
  const std::string decision = group_.Exchange(
      "starting the save",
      [&] {
        return fmt::format("{} {} {}", options_.shared, options_.overwrite,
                           agreement ? agreement->Digest() : "");
      },
      [&](const std::vector<std::string>& digests) {
        const auto other = std::ranges::find_if(digests, [&](auto& d) { return d != digests[0]; });
        ByteWriter out;
        out.Varint(other == digests.end() ? 0 : other - digests.begin());
        if (other == digests.end()) out.Raw(Claim(input.among_others));
        return out.Take();
      });
  ByteReader in(decision);
  if (const auto other = static_cast<int>(in.Varint())) agreement->Explain(group_, other);
  contents_.id = in.String();
  const std::string directory_name(in.String());
  if (const std::string_view base_id = in.String(); base_) base_->id = base_id;

  group_.Exchange(
      "opening the destination",
      [&] {
        if (group_.rank() != 0) Join(directory_name);
        if (has_attachments) OpenAttachments();
        return std::string();
      },
      [&](const std::vector<std::string>& /*empty*/) {
        if (NeedsProbe()) directory_.store->Remove((directory_ / ProbePath(contents_.id)).path);
        return std::string();
      });
  StartWriter();
}

void Save::OpenAttachments() {
  Location staging = StagingLocation(destination_, contents_.id);
  if (!options_.shared && group_.size() > 1) staging = staging / std::to_string(group_.rank());
  attachments_ = std::make_unique<Attachments>(contents_, std::move(staging), directory_);
}

void Save::StartWriter() {
  if (base_ && !plan_.files.empty()) StartIncrement();
  uint64_t ring_bytes = DataWriter::RingBytes(plan_, memory_);
  if (increment_) {
    // Its blocks end in other places, and so are padded differently.
    const uint64_t with_slack =
        std::min(ring_bytes + 2 * memory_.block_bytes, memory_.staging_bytes);
    ring_bytes = std::max(ring_bytes, with_slack);
  }
  writer_ = std::make_unique<DataWriter>(contents_.leaves, plan_to_write(), memory_, ring_bytes,
                                         own_files());
  writer_->DivertTo(attachments_.get());
}

void Save::StartIncrement() {
  if (!base_->can_link) {
    base_->can_link = CanLink(own_files(), plan_.files[0].item);
    if (!*base_->can_link) {
      Log(LogLevel::kWarning,
          fmt::format(
              "{} allows no {}, so every step is written in full", destination_.Parent().Shown(),
              directory_.store->traits().has_directories ? "hard links" : "copies on the server"));
    }
  }
  if (!*base_->can_link) return;
  increment_ = std::make_unique<Increment>(contents_.leaves, plan_, memory_, group_.size(),
                                           own_files(), *base_);
}

const WritePlan& Save::plan_to_write() const { return increment_ ? increment_->plan() : plan_; }

// On process 0. Returns the id, the name of the staging folder if there is one, and the base's id.
std::string Save::Claim(bool among_others) {
  const std::string& id = id_.emplace().text();
  commit_ = Commit::Choose(destination_, id,
                           {.overwrite = options_.overwrite,
                            .is_step = contents_.has_items,
                            .in_place = !options_.shared && group_.size() > 1,
                            .among_others = among_others});
  const Location& directory = commit_->directory();
  MakeDirectories(directory);
  if (NeedsProbe()) directory.store->Put((directory / ProbePath(id)).path, "\n", PutMode::kUnseen);
  const std::string name(directory.path == destination_.path ? "" : BaseName(directory.path));
  contents_.id = id;
  Join(name);
  ByteWriter out;
  out.String(id);
  out.String(name);
  out.String(base_ ? IdOf(*base_) : "");
  return out.Take();
}

void Save::Join(const std::string& directory_name) {
  // Each process goes by its own path, since hosts may mount one file system in different places.
  directory_ = directory_name.empty() ? destination_ : destination_.Parent() / directory_name;
  if (group_.rank() != 0 && !options_.shared) {
    commit_ = Commit::Choose(destination_, contents_.id,
                             {.overwrite = options_.overwrite, .in_place = true});
    MakeDirectories(directory_);
  } else if (group_.rank() != 0) {
    const bool same_name = directory_name.empty() ||
                           StagingLocation(destination_, contents_.id).path == directory_.path;
    if (!same_name || !AppearsSoon(directory_ / ProbePath(contents_.id))) {
      Fail(ErrorCode::kStorage,
           "{} is not the folder that process 0 writes to. Give every process the same path on "
           "storage that they share, or pass shared=False if each has a private folder.",
           destination_.Shown());
    }
  }
  for (const PlannedFile& file : plan_.files) {
    if (StyleOf(contents_, file.item).chunk_files) continue;
    data_folders_.insert(JoinPath(file.item, orbax::kDataFolder));
  }
  // Never `directory_` itself: if process 0 has given up and removed it, it must stay away.
  for (const std::string& folder : data_folders_) {
    if (contents_.has_items) directory_.store->MakeDirectory((directory_ / folder).Parent().path);
    directory_.store->MakeDirectory((directory_ / folder).path);
  }
}

std::vector<Window> Save::Windows(uint64_t window_bytes) const {
  return SplitIntoWindows(plan_, contents_.leaves, window_bytes);
}

void Save::Capture(size_t end_block, const Sources& sources) {
  Run([&] {
    if (increment_) increment_->Extend(end_block, sources);
    writer_->Capture(increment_ ? increment_->plan().blocks.size() : end_block, sources);
  });
  stats_.pause_s = stopwatch_.Seconds();
}

void Save::Capture(const Sources& sources) { Capture(plan_.blocks.size(), sources); }

void Save::FinishData() {
  transfers_.reset();
  contents_.files = writer_->Finish();
  const std::deque<Block>& blocks = plan_to_write().blocks;
  for (size_t block = 0; block < blocks.size(); ++block) {
    const std::vector<PlannedChunk>& planned = blocks[block].chunks;
    for (size_t i = 0; i < planned.size(); ++i) {
      contents_.leaves[planned[i].leaf].array.chunks.push_back(writer_->ChunksOf(block)[i]);
    }
  }
  for (Leaf& leaf : contents_.leaves) std::ranges::sort(leaf.array.chunks, {}, &ChunkRef::index);
  writer_.reset();
}

void Save::FinishAttachments() {
  group_.Exchange(
      "waiting for the handlers",
      [&] {
        FinishData();
        attachments_->AdoptChunks();
        return attachments_->Contribute(/*has_own_folder=*/commit_ && group_.rank() != 0);
      },
      [&](const std::vector<std::string>& messages) {
        attachments_->Merge(messages);
        return std::string();
      });
}

std::string Save::WriteOwnPart() {
  if (writer_) FinishData();
  for (const DataFile& file : contents_.files) stats_.bytes += file.size;
  if (increment_) stats_.reused_bytes = increment_->Finish(contents_);

  // Process 0 syncs the folders above as it commits, but only on its own host.
  for (const std::string& folder : data_folders_) {
    Store& store = *directory_.store;
    store.SyncDirectory((directory_ / folder).path);
    if (contents_.has_items) store.SyncDirectory((directory_ / folder).Parent().path);
  }
  if (group_.rank() == 0) return "";
  if (commit_) SyncAncestors(directory_ / orbax::kDataFolder);
  part_sent_ = true;
  return EncodePart(contents_);
}

SaveStats Save::Finish() {
  Run([&] {
    if (attachments_) FinishAttachments();
    group_.Exchange(
        "writing the data", [&] { return WriteOwnPart(); },
        [&](const std::vector<std::string>& parts) {
          MergeParts(contents_, parts);
          if (attachments_) attachments_->PutInPlace(options_.overwrite);
          contents_.committed_ns = UnixNanos();
          commit_->Publish(contents_);
          over_ = true;
          return std::string();
        });
    over_ = true;
    if (commit_ && group_.rank() != 0) commit_->PublishPart(group_.rank());
  });
  if (attachments_ && commit_) TryCleanUp(destination_, [&] { attachments_->CleanUp(true); });
  id_.reset();
  stats_.duration_s = stopwatch_.Seconds();
  Log(LogLevel::kInfo, fmt::format("saved {} to {} in {:.2f} s", HumanBytes(stats_.bytes),
                                   destination_.Shown(), stats_.duration_s));
  return stats_;
}

// The files that this process has made or may have made, relative to `directory_`.
std::vector<std::string> Save::OwnPaths() const {
  if (data_folders_.empty()) return {};
  const OwnFiles own = own_files();
  const std::vector<PlannedFile>& files = plan_to_write().files;
  std::vector<std::string> paths;
  for (size_t i = 0; i < files.size(); ++i) paths.push_back(own.Data(files[i].item, i));
  if (!increment_) return paths;
  for (const std::string& folder : data_folders_) paths.push_back(own.Hashes(ParentPath(folder)));
  return paths;
}

void Save::Abort(const std::string& reason) noexcept {
  if (std::exchange(over_, true)) return;
  writer_.reset();
  const std::vector<std::string> paths = OwnPaths();
  increment_.reset();
  // The others hear of it before their folder goes, and process 0 once they have stopped writing.
  if (group_.rank() == 0) group_.Abort(reason);
  TryCleanUp(destination_, [&] {
    // Once process 0 has this process's index, only it can know whether the files are needed.
    if (part_sent_ && !group_.failed_undecided()) return;
    if (commit_) commit_->Abandon();
    if (commit_ && attachments_) attachments_->CleanUp(false);
    if (commit_) return;
    for (const std::string& path : paths) directory_.store->Remove((directory_ / path).path);
  });
  group_.Abort(reason);
  id_.reset();
}

}  // namespace shardkeep
