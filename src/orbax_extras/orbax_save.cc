#include <algorithm>
#include <utility>

#include "array/codec.h"
#include "base/crc32c.h"
#include "orbax_extras/extensions.h"
#include "record/styles.h"
#include "save/agreement.h"

namespace shardkeep {
namespace {

// Whether each process has this leaf's value, and only that of process 0 is saved.
bool IsFirstProcessValue(const Leaf& leaf) {
  return !PerProcessDepth(leaf.path) &&
         (leaf.kind != LeafKind::kArray || leaf.array.form != ArrayForm::kJax);
}

// A checksum of each such value, and last of the metadata and of the metrics.
std::string ChecksumsOfHostValues(const Contents& contents, const Sources& host_arrays) {
  ByteWriter out;
  for (size_t i = 0; i < contents.leaves.size(); ++i) {
    const Leaf& leaf = contents.leaves[i];
    if (!IsFirstProcessValue(leaf)) continue;
    const bool has_elements = leaf.kind == LeafKind::kArray && leaf.array.zarr.bytes() > 0;
    out.U32(has_elements ? CrcOfElements(leaf.array.zarr, host_arrays.at(i)) : Crc32c(leaf.text));
  }
  out.U32(Crc32c(contents.metadata));
  out.U32(Crc32c(contents.metrics));
  return out.Take();
}

// The names, in the order of those checksums.
std::vector<std::string> NamesOfHostValues(const Contents& contents) {
  std::vector<std::string> names;
  for (const Leaf& leaf : contents.leaves) {
    if (IsFirstProcessValue(leaf)) names.push_back(Shown(leaf.path));
  }
  names.insert(names.end(), {"custom_metadata", "the metrics"});
  return names;
}

void GiveHostArraysToFirst(const Contents& contents, Placements& placements) {
  for (size_t i = 0; i < placements.size(); ++i) {
    const Leaf& leaf = contents.leaves[i];
    if (placements[i] || leaf.kind != LeafKind::kArray || !IsFirstProcessValue(leaf)) continue;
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
  explicit SaveForOrbax(OrbaxSaveOptions options) : options_(std::move(options)) {}

  Attachments& attachments() { return *attachments_; }
  const std::vector<std::string>& differing() const { return differing_; }

  Rules rules() const override {
    return {.compares_text = false,
            .among_others = options_.among_others,
            .in_place = options_.in_place,
            .chunk_bytes = &options_.chunk_bytes};
  }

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

  // The answer has the position of each checksum that differs.
  void AfterJoining(Group& group, const Sources& host_arrays) override {
    const std::string answer = group.RunRound(
        "comparing the values", [&] { return ChecksumsOfHostValues(*contents_, host_arrays); },
        [](const std::vector<std::string>& sums) {
          ByteWriter out;
          for (size_t at = 0; at < sums[0].size(); at += kCrcBytes) {
            const auto differs = [&](const std::string& other) {
              return other.compare(at, kCrcBytes, sums[0], at, kCrcBytes) != 0;
            };
            if (std::ranges::any_of(sums, differs)) out.Varint(at / kCrcBytes);
          }
          return out.Take();
        });
    if (answer.empty()) return;
    const std::vector<std::string> names = NamesOfHostValues(*contents_);
    for (ByteReader in(answer); in.remaining() > 0;) differing_.push_back(names.at(in.Varint()));
  }

  void Open(const Location& location, const Destination& destination,
            bool is_one_of_private_folders) override {
    if (destination.owns_folder()) {
      RestrictFolders(destination.files().directory, *contents_, options_.mode);
    }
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

  std::vector<FileDigest> OwnCustomFiles() const override {
    return attachments_ ? attachments_->custom_files() : std::vector<FileDigest>();
  }

 private:
  OrbaxSaveOptions options_;
  std::vector<std::string> differing_;
  Contents* contents_ = nullptr;
  bool needs_attachments_ = false;
  std::string id_;
  std::unique_ptr<Attachments> attachments_;
};

}  // namespace

std::shared_ptr<SaveExtension> OrbaxSave(OrbaxSaveOptions options) {
  return std::make_shared<SaveForOrbax>(std::move(options));
}

const std::vector<std::string>& DifferingValuesOf(SaveExtension& orbax_save) {
  return dynamic_cast<SaveForOrbax&>(orbax_save).differing();
}

void RestrictFolders(const Location& folder, const Contents& contents, std::optional<int> mode) {
  if (!mode) return;
  folder.store->RestrictAccess(folder.path, *mode);
  if (!contents.has_items) return;
  for (const auto& [item, style] : contents.styles) {
    folder.store->MakeDirectory((folder / item).path);
    folder.store->RestrictAccess((folder / item).path, *mode);
  }
}

Attachments& AttachmentsOf(SaveExtension& orbax_save) {
  return dynamic_cast<SaveForOrbax&>(orbax_save).attachments();
}

}  // namespace shardkeep
