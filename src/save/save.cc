// The protocol of a save. A round is one message from every process to process 0, and its answer.
//
//   1. Plan. Each process works out by itself which chunks it writes, and into which files.
//   2. First round: the processes compare their trees, and process 0 claims the destination.
//   3. Second round: the others join it, which shows that all can write there.
//   4. Capture. Each copies its chunks into staging memory, from where other threads write them.
//   5. Third round: each syncs its files and sends their index. Process 0 merges these and commits.
//
// Every stage runs inside OrAbort, so there is one way out of a failure: Abort, at the end.

#include "save/save.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "record/file_names.h"
#include "record/leaf_codec.h"
#include "record/record.h"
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

bool NeedsTransfer(const std::shared_ptr<const Placement>& placement) {
  return placement && placement->residence.value_or(Residence::kHost) != Residence::kHost;
}

}  // namespace

template <typename Stage>
void Save::OrAbort(Stage stage) {
  SK_CHECK(phase_ != Phase::kOver);
  try {
    stage();
  } catch (const Error& error) {
    Abort(error.what());
    if (error.code() == ErrorCode::kExists) throw;
    throw Explained(error, fmt::format("cannot save to {}: ", location_.Shown()));
  } catch (const std::exception& error) {
    Abort(fmt::format("it was stopped by {}", error.what()));
    throw;
  }
}

Save::Save(Location location, SaveInput input, const SaveOptions& options, Group group)
    : location_(std::move(location)),
      options_(options),
      group_(std::move(group)),
      contents_(std::move(input.contents)),
      base_(std::move(input.base)),
      extension_(std::move(input.extension)),
      mirror_(std::move(input.mirror)) {
  if (is_only_mirrored()) {
    options_.shared = false;
    options_.compression = Compression::kNone;  // It would take the training's cores too often.
    options_.meter = nullptr;                   // A durable save may be using it.
  }
  if (!options_.meter) options_.meter = std::make_shared<ProgressMeter>();
  options_.meter->done = options_.meter->total = 0;
  OrAbort([&] {
    if (group_.rank() == 0) WarnOfMisleadingName(location_, "a checkpoint's folder");
    Plan(input.placements);
    // A local step does not wait for a slow durable one, unless memory is to be spared.
    if (!is_only_mirrored() || options_.memory_limit) WaitForRoom(location_, staging_bytes());
    Join(AgreeAndClaim(input));
    if (group_.size() > 1) extension_->AfterJoining(group_, input.host_arrays);
    StartWriting();
  });
}

Save::~Save() { Abort("it abandoned the save"); }

// Step 1.
void Save::Plan(Placements& placements) {
  const StoreTraits traits = location_.store->traits();
  contents_.started_ns = location_.store->clock().UnixNanos();
  contents_.attached.clear();
  placements.resize(contents_.leaves.size());
  extension_->BeforePlanning(contents_, placements, options_.compression);
  memory_ = MemoryPlan::For(options_.memory_limit, options_.background,
                            options_.compression != Compression::kNone, traits,
                            std::ranges::any_of(placements, NeedsTransfer));
  CheckContents(contents_);
  stats_.tree_bytes = ArrayBytes(contents_.leaves);
  const SaveExtension::Rules rules = extension_->rules();
  transfers_.emplace(memory_, group_.rank());
  plan_ = PlanWrites(
      contents_, placements,
      {group_.rank(), group_.size(), options_.compression, &*transfers_, rules.chunk_bytes},
      memory_, traits);
  extension_->AfterPlanning(contents_);

  const Commit::Options commit{.overwrite = options_.overwrite,
                               .is_step = contents_.has_items,
                               .in_place = rules.in_place,
                               .among_others = rules.among_others,
                               .overwrite_option = options_.overwrite_option,
                               .bytes = stats_.tree_bytes};
  DestinationOptions role{commit, group_.rank(), group_.size(), options_.shared,
                          is_only_mirrored()};
  for (const PlannedFile& file : plan_.files) {
    if (extension_->TakesBlocksOf(file.item)) continue;
    role.data_folders.insert(JoinPath(file.item, orbax::kDataFolder));
  }
  destination_ = Destination::For(location_, std::move(role));
}

// Step 2. The answer is the first process whose tree differs, or else 0, the claim and the base's
// id.
Claim Save::AgreeAndClaim(const SaveInput& input) {
  std::optional<Agreement> agreement;
  if (group_.size() > 1) {
    agreement.emplace(contents_, input.placements, input.host_arrays,
                      extension_->rules().compares_text);
  }
  const std::string answer = group_.RunRound(
      "starting the save",
      [&] {
        return fmt::format("{} {} {}", options_.shared, options_.overwrite,
                           agreement ? agreement->Digest() : "");
      },
      [&](const std::vector<std::string>& digests) {
        const auto other = std::ranges::find_if(digests, [&](auto& d) { return d != digests[0]; });
        ByteWriter out;
        out.Varint(other == digests.end() ? 0 : other - digests.begin());
        if (other != digests.end()) return out.Take();
        const Claim claim = destination_->MakeClaim();
        out.String(claim.id);
        out.String(claim.staging_name);
        out.String(base_ ? IdOf(*base_) : "");
        return out.Take();
      });
  ByteReader in(answer);
  if (const auto other = static_cast<int>(in.Varint())) agreement->Explain(group_, other);
  Claim claim{std::string(in.String()), std::string(in.String())};
  if (const std::string_view base_id = in.String(); base_) base_->id = base_id;
  return claim;
}

// Step 3.
void Save::Join(const Claim& claim) {
  contents_.id = claim.id;
  const auto join = [&] {
    destination_->Join(claim);
    extension_->Open(location_, *destination_, !options_.shared && group_.size() > 1);
    return std::string();
  };
  // The local tier has had a round of its own to try the folders.
  if (is_only_mirrored()) return void(join());
  group_.RunRound("opening the destination", join,
                  [](const std::vector<std::string>& /*empty*/) { return std::string(); });
}

// Step 4.
void Save::StartWriting() {
  phase_ = Phase::kWriting;
  const OwnFiles& files = destination_->files();
  uint64_t ring_bytes = DataWriter::RingBytes(plan_, memory_);
  if (base_ && !plan_.files.empty() &&
      CanShareWith(*base_, files, plan_.files[0].item, location_)) {
    increment_ =
        std::make_unique<Increment>(contents_.leaves, plan_, memory_, group_.size(), files, *base_);
    // Its blocks end in other places, and so are padded differently.
    const uint64_t with_slack =
        std::min(ring_bytes + 2 * memory_.block_bytes, memory_.staging_bytes);
    ring_bytes = std::max(ring_bytes, with_slack);
  }
  writer_ = std::make_unique<DataWriter>(contents_.leaves, plan_to_write(), memory_, ring_bytes,
                                         files, *extension_, *options_.meter, mirror_.get());
}

const WritePlan& Save::plan_to_write() const { return increment_ ? increment_->plan() : plan_; }

std::vector<Window> Save::Windows(uint64_t window_bytes) const {
  return SplitIntoWindows(plan_, contents_.leaves, window_bytes);
}

void Save::Capture(size_t end_block, const Sources& sources) {
  OrAbort([&] {
    if (increment_) increment_->Extend(end_block, sources);
    writer_->Capture(increment_ ? increment_->plan().blocks.size() : end_block, sources);
  });
  stats_.pause_s = stopwatch_.Seconds();
}

// Step 5.
SaveStats Save::Finish() {
  OrAbort([&] {
    extension_->BeforeIndexing(group_, *destination_, [&] { FinishData(); });
    group_.RunRound(
        "writing the data", [&] { return MakeOwnIndex(); },
        [&](const std::vector<std::string>& indexes) {
          Publish(indexes);
          return std::string();
        });
    phase_ = Phase::kOver;
    destination_->NotePublished();
  });
  if (destination_->owns_folder()) TryCleanUp(location_, [&] { extension_->CleanUp(true); });
  destination_.reset();
  if (mirror_) {
    for (const FileDigest& file : extension_->OwnCustomFiles()) {
      own_files_.push_back({file.path, file.size});
    }
    mirror_->NoteCommitted(location_, contents_, std::move(own_files_));
  }
  stats_.duration_s = stopwatch_.Seconds();
  Log(LogLevel::kInfo, fmt::format("saved {} to {} in {:.2f} s", HumanBytes(stats_.bytes),
                                   location_.Shown(), stats_.duration_s));
  return stats_;
}

// Waits for the data files, and lists them and their chunks in `contents_`, unless that is done.
void Save::FinishData() {
  if (!writer_) return;
  transfers_.reset();
  contents_.files = writer_->Finish(*is_cancelled_);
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

// Everything that it names is durable by then. Process 0 needs no message for its own.
std::string Save::MakeOwnIndex() {
  FinishData();
  for (const DataFile& file : contents_.files) stats_.bytes += file.size;
  if (increment_) stats_.reused_bytes = increment_->Finish(contents_);
  destination_->SyncNames();
  if (mirror_) own_files_ = contents_.files;
  if (group_.rank() == 0) return "";
  phase_ = Phase::kIndexSent;
  return EncodeProcessIndex(contents_);
}

void Save::Publish(const std::vector<std::string>& indexes) {
  MergeProcessIndexes(contents_, indexes);
  extension_->BeforeCommit(options_.overwrite);
  contents_.committed_ns = location_.store->clock().UnixNanos();
  destination_->Publish(contents_);
  // At once: if telling the others fails, the checkpoint must stay.
  phase_ = Phase::kOver;
}

// The files that this process has made or may have made, relative to the checkpoint.
std::vector<std::string> Save::OwnPaths() const {
  const OwnFiles& own = destination_->files();
  const std::vector<PlannedFile>& files = plan_to_write().files;
  std::vector<std::string> paths;
  for (size_t i = 0; i < files.size(); ++i) paths.push_back(own.Data(files[i].item, i));
  if (!increment_) return paths;
  std::set<std::string_view> items;
  for (const PlannedFile& file : plan_.files) items.insert(file.item);
  for (const std::string_view item : items) paths.push_back(own.Hashes(item));
  return paths;
}

void Save::Abort(const std::string& reason) noexcept {
  const Phase phase = std::exchange(phase_, Phase::kOver);
  // In a forked child, the threads and the files are the parent's.
  if (origin_.forked()) return;
  if (mirror_) mirror_->NoteFailed(reason);
  if (phase == Phase::kOver) return;

  // 1. Stop this process's threads, so that no file appears after it has been removed.
  writer_.reset();
  const auto paths = phase == Phase::kAgreeing ? std::vector<std::string>() : OwnPaths();
  increment_.reset();

  // 2. Process 0 tells the others now, so that they hear of it before their folder goes.
  if (group_.rank() == 0) group_.Abort(reason);

  // 3. Remove the files. Once process 0 has this process's index, they must stay unless it is sure
  //    not to commit.
  if (destination_ && (phase != Phase::kIndexSent || group_.failed_undecided())) {
    TryCleanUp(location_, [&] {
      destination_->Abandon(paths);
      if (destination_->owns_folder()) extension_->CleanUp(false);
    });
  }

  // 4. The others tell process 0 only now, so that it clears the folder after they have left it.
  group_.Abort(reason);
  destination_.reset();
}

std::shared_ptr<PendingSave> FinishInBackground(std::shared_ptr<Save> save,
                                                std::function<void()> after_commit) {
  const Save& running = *save;
  return PendingSave::Start(running.location(), running.staging_bytes(),
                            [save = std::move(save), after_commit = std::move(after_commit)] {
                              const SaveStats stats = save->Finish();
                              if (after_commit) after_commit();
                              return stats;
                            });
}

}  // namespace shardkeep
