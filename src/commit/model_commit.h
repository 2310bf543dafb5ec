// Publishes an exported safetensors model whole or not at all. ExportSafetensors drives it:
//   1. The constructor checks that the name is free, and removes dead writers' staging folders.
//   2. Begin makes this writer's staging folder. In a bucket, it picks other names for the shards
//      if another writer or a model that is there may use the usual ones.
//   3. The caller writes each file at Draft, and completes it with Finish.
//   4. Publish takes the lease, checks the name again, moves the drafts into place if they were
//      staged, and writes the index. For a single file in a bucket, Finish is what publishes.
//   5. With `overwrite`, Publish then removes what is left of the old model.

#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "commit/lease.h"
#include "store/location.h"
#include "store/writer_id.h"

namespace shardkeep {

// A hold on the names of a safetensors model, which is either one file or shards and an index.
//
// On a disk the files are drafted in a staging folder and moved out of it. In a bucket an object
// appears whole, so they are written under their final names. Either way the index comes last.
// Writers that race never share a file, and publish in turn. On a disk every change to the model
// moves a file out of the writer's staging folder or into it, so removing that folder stops a
// writer whose lease is taken away.
class ModelCommit {
 public:
  // `shards` is 0 for a single file. kExists if there is a model already, without `overwrite`.
  ModelCommit(Location file, size_t shards, bool overwrite);
  // Removes what was written, unless it was published.
  ~ModelCommit();
  ModelCommit(const ModelCommit&) = delete;
  ModelCommit& operator=(const ModelCommit&) = delete;

  // Comes before the rest. It settles the names.
  void Begin();

  // Of the single file, or of each shard.
  const std::vector<std::string>& names() const { return names_; }

  // Where to write that file.
  Location Draft(size_t number) const;

  // Completes a draft. Like Publish, kExists if another writer has made the model meanwhile,
  // without `overwrite`.
  void Finish(FileWriter& draft);

  // Call once the drafts are finished. The model is durable on return, and the one that it replaces
  // is gone. `index` is empty for a single file. Returns the names of all its files.
  std::vector<std::string> Publish(const std::string& index);

 private:
  Location staging() const;
  void ShowLife() const;
  bool HasRival() const;
  void TakeLease();
  void CheckStillFree() const;
  bool IsTaken(const std::string& name) const;
  std::vector<std::string> IndexedShards() const;
  void Discard(const std::string& name) const;
  void RemoveShards(const std::vector<std::string>& names,
                    const std::vector<std::string>& spared) const;
  void MoveDraft(const std::string& name) const;
  void MoveDrafts();

  Location file_;
  Location folder_;
  std::string index_name_;
  bool is_sharded_;
  bool is_staged_;
  bool overwrite_;
  WriterId id_;
  Lease lease_;
  std::vector<std::string> names_;
  std::vector<std::string> old_shards_;
  std::vector<std::string> undone_on_failure_;
};

}  // namespace shardkeep
