// What a save does differently for a program that was written for Orbax: values on the host are
// process 0's, each item has the style that the program asked for, and handlers may write files of
// their own. Put one into SaveInput::extension, with the styles in the contents.

#pragma once

#include <memory>

#include "orbax_extras/attachments.h"
#include "save/extension.h"

namespace shardkeep {

class OrbaxSave final : public SaveExtension {
 public:
  explicit OrbaxSave(bool among_others) : among_others_(among_others) {}

  // For the custom items, once the save has begun. Its Finish waits for their writers.
  Attachments& attachments() { return *attachments_; }

  Rules rules() const override { return {.compares_text = false, .among_others = among_others_}; }
  void BeforePlanning(const Contents& contents, Placements& placements,
                      Compression& compression) override;
  void AfterPlanning(Contents& contents) override;
  bool TakesBlocksOf(std::string_view item) const override;
  void Open(const Location& location, const Destination& destination,
            bool is_one_of_private_folders) override;
  bool TakeBlock(const Block& block, std::span<const ChunkRef> places, Bytes bytes) override;
  void BeforeIndexing(Group& group, const Destination& destination,
                      const std::function<void()>& finish_data) override;
  void BeforeCommit(bool overwrite) override;
  void CleanUp(bool committed) override;

 private:
  bool among_others_;
  Contents* contents_ = nullptr;
  bool needs_attachments_ = false;
  std::unique_ptr<Attachments> attachments_;
};

}  // namespace shardkeep
