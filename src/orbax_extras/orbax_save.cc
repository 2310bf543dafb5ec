#include <algorithm>
#include <utility>

#include "orbax_extras/extensions.h"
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

class SaveForOrbax final : public SaveExtension {
 public:
  explicit SaveForOrbax(bool among_others) : among_others_(among_others) {}

  Attachments& attachments() { return *attachments_; }
  Rules rules() const override { return {.compares_text = false, .among_others = among_others_}; }

  void BeforePlanning(const Contents& contents, Placements& placements,
                      Compression& compression) override {
    GiveHostArraysToFirst(contents, placements);
    if (HasCompressedItem(contents)) compression = Compression::kZstd;
  }

  void AfterPlanning(Contents& contents) override {
    contents_ = &contents;
    if (HasCompressedItem(contents)) CompressItems(contents);
    needs_attachments_ = Attachments::AreNeeded(contents);
  }

  bool TakesBlocksOf(std::string_view item) const override {
    return StyleOf(*contents_, item).chunk_files;
  }

  void Open(const Location& location, const Destination& destination,
            bool is_one_of_private_folders) override {
    if (!needs_attachments_) return;
    const OwnFiles& files = destination.files();
    id_ = files.id;
    Location staging = StagingLocation(location, id_);
    if (is_one_of_private_folders) staging = staging / std::to_string(files.rank);
    attachments_ = std::make_unique<Attachments>(*contents_, std::move(staging), files.directory);
  }

  bool TakeBlock(const Block& block, std::span<const ChunkRef> places, Bytes bytes) override {
    return attachments_ && attachments_->TakeBlock(block, places, bytes);
  }

  void BeforeIndexing(Group& group, const Destination& destination,
                      const std::function<void()>& finish_data) override {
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

  void BeforeCommit(bool overwrite) override {
    if (attachments_) attachments_->PutInPlace(id_, overwrite);
  }

  void CleanUp(bool committed) override {
    if (attachments_) attachments_->CleanUp(committed);
  }

 private:
  bool among_others_;
  Contents* contents_ = nullptr;
  bool needs_attachments_ = false;
  std::string id_;
  std::unique_ptr<Attachments> attachments_;
};

}  // namespace

std::shared_ptr<SaveExtension> OrbaxSave(bool among_others) {
  return std::make_shared<SaveForOrbax>(among_others);
}

Attachments& AttachmentsOf(SaveExtension& orbax_save) {
  return dynamic_cast<SaveForOrbax&>(orbax_save).attachments();
}

}  // namespace shardkeep
