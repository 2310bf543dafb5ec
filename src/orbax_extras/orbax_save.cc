#include "orbax_extras/orbax_save.h"

#include <algorithm>
#include <utility>

#include "record/styles.h"

namespace shardkeep {
namespace {

void GiveHostArraysToFirst(const Contents& contents, Placements& placements) {
  for (size_t i = 0; i < placements.size(); ++i) {
    const Leaf& leaf = contents.leaves[i];
    if (placements[i] || leaf.kind != LeafKind::kArray || PerProcessDepth(leaf.path)) continue;
    placements[i] = std::make_shared<const Placement>(Placement{leaf.array.zarr.shape, {{0}}});
  }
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

}  // namespace

void OrbaxSave::BeforePlanning(const Contents& contents, Placements& placements,
                               Compression& compression) {
  GiveHostArraysToFirst(contents, placements);
  if (HasCompressedItem(contents)) compression = Compression::kZstd;
}

void OrbaxSave::AfterPlanning(Contents& contents) {
  contents_ = &contents;
  if (HasCompressedItem(contents)) CompressItems(contents);
  needs_attachments_ = Attachments::AreNeeded(contents);
}

bool OrbaxSave::TakesBlocksOf(std::string_view item) const {
  return StyleOf(*contents_, item).chunk_files;
}

void OrbaxSave::Open(const Location& location, const Destination& destination,
                     bool is_one_of_private_folders) {
  if (!needs_attachments_) return;
  const OwnFiles& files = destination.files();
  Location staging = StagingLocation(location, files.id);
  if (is_one_of_private_folders) staging = staging / std::to_string(files.rank);
  attachments_ = std::make_unique<Attachments>(*contents_, std::move(staging), files.directory);
}

bool OrbaxSave::TakeBlock(const Block& block, std::span<const ChunkRef> places, Bytes bytes) {
  return attachments_ && attachments_->TakeBlock(block, places, bytes);
}

void OrbaxSave::BeforeIndexing(Group& group, const Destination& destination,
                               const std::function<void()>& finish_data) {
  if (!attachments_) return;
  group.RunRound(
      "waiting for the handlers",
      [&] {
        finish_data();
        attachments_->AdoptChunks();
        return attachments_->Contribute(destination.owns_folder() && group.rank() != 0);
      },
      [&](const std::vector<std::string>& messages) {
        attachments_->Merge(messages);
        return std::string();
      });
}

void OrbaxSave::BeforeCommit(bool overwrite) {
  if (attachments_) attachments_->PutInPlace(overwrite);
}

void OrbaxSave::CleanUp(bool committed) {
  if (attachments_) attachments_->CleanUp(committed);
}

}  // namespace shardkeep
