#include "save/destination.h"

#include <utility>

#include "base/error.h"
#include "record/file_names.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// A network file system can take a moment to show a file that another host has made. NFS trusts a
// missing name for up to a minute by default, and the store cannot make every mount look again.
bool AppearsSoon(const Location& file) {
  const double patience_s = file.store->abilities().shows_new_names ? 3 : 75;
  constexpr double kPollSeconds = 0.05;
  Clock& clock = file.store->clock();
  for (const Stopwatch waited(clock); waited.Seconds() < patience_s; clock.Sleep(kPollSeconds)) {
    if (file.store->Stat(file.path)) return true;
  }
  return false;
}

class Leader final : public Destination {
 public:
  using Destination::Destination;

  Claim MakeClaim() override {
    options_.commit.in_place |= !options_.shared && options_.processes > 1;
    commit_ = Commit::Choose(location_, id_.text(), options_.commit);
    const std::string& path = commit_->directory().path;
    Claim claim{id_.text(), std::string(path == location_.path ? "" : BaseName(path))};
    Locate(claim);
    commit_->Begin(/*has_followers=*/options_.shared && options_.processes > 1);
    MakeDataFolders();
    return claim;
  }

  void Join(const Claim& /*claim*/) override {}

  bool owns_folder() const override { return commit_ != nullptr; }
  void Publish(const Contents& contents) override { commit_->Publish(contents); }

  void Abandon(const std::vector<std::string>& /*own_paths*/) override {
    if (commit_) commit_->Abandon();
  }

 private:
  WriterId id_;                     // While it lives, nobody takes the save's files for leftovers.
  std::unique_ptr<Commit> commit_;  // Null until the destination has been claimed.
};

class Follower final : public Destination {
 public:
  using Destination::Destination;

  void Join(const Claim& claim) override {
    Locate(claim);
    const bool same_name = claim.staging_name.empty() ||
                           StagingLocation(location_, claim.id).path == files_.directory.path;
    if (!same_name || !AppearsSoon(files_.directory / ClaimPath(claim.id))) {
      Fail(ErrorCode::kStorage,
           "{} is not the folder that process 0 writes to. Give every process the same path on "
           "storage that they share, or pass shared=False if each has a private folder.",
           location_.Shown());
    }
    MakeDataFolders();
  }

  bool owns_folder() const override { return false; }

  void Abandon(const std::vector<std::string>& own_paths) override {
    for (const std::string& path : own_paths) store().Remove(files_.At(path));
  }
};

class PrivateFolder final : public Destination {
 public:
  using Destination::Destination;

  void Join(const Claim& claim) override {
    Locate(claim);
    commit_ = Commit::Choose(location_, claim.id,
                             {.overwrite = options_.commit.overwrite,
                              .in_place = true,
                              .is_part = true,
                              .overwrite_option = options_.commit.overwrite_option});
    commit_->Begin(/*has_followers=*/false);
    MakeDataFolders();
  }

  bool owns_folder() const override { return commit_ != nullptr; }

  // The leader syncs the folders above its own as it commits, but these are on another host.
  void SyncNames() override {
    Destination::SyncNames();
    SyncAncestors(files_.directory / orbax::kDataFolder);
  }

  void NotePublished() override { commit_->PublishPart(options_.rank); }

  void Abandon(const std::vector<std::string>& /*own_paths*/) override {
    if (commit_) commit_->Abandon();
  }

 private:
  std::unique_ptr<Commit> commit_;  // Null until it has joined.
};

class Unclaimed final : public Destination {
 public:
  using Destination::Destination;

  Claim MakeClaim() override { return {id_.text()}; }
  void Join(const Claim& claim) override { Locate(claim); }
  bool owns_folder() const override { return true; }
  void SyncNames() override {}
  void Publish(const Contents& /*contents*/) override {}
  void Abandon(const std::vector<std::string>& /*own_paths*/) override {}

 private:
  WriterId id_;
};

}  // namespace

std::unique_ptr<Destination> Destination::For(Location location, DestinationOptions options) {
  if (options.is_only_mirrored) {
    return std::make_unique<Unclaimed>(std::move(location), std::move(options));
  }
  if (options.rank == 0) return std::make_unique<Leader>(std::move(location), std::move(options));
  if (options.shared) return std::make_unique<Follower>(std::move(location), std::move(options));
  return std::make_unique<PrivateFolder>(std::move(location), std::move(options));
}

Destination::Destination(Location location, DestinationOptions options)
    : location_(std::move(location)), options_(std::move(options)) {}

Claim Destination::MakeClaim() { CheckFailed("only the leader claims", __FILE__, __LINE__); }

void Destination::Publish(const Contents& /*contents*/) {
  CheckFailed("only the leader publishes", __FILE__, __LINE__);
}

// Each process goes by its own path, since hosts may mount one file system in different places.
void Destination::Locate(const Claim& claim) {
  files_ = {claim.staging_name.empty() ? location_ : location_.Parent() / claim.staging_name,
            claim.id, options_.rank};
}

// Never the directory itself: if the leader has given up and removed it, it must stay away.
void Destination::MakeDataFolders() const {
  for (const std::string& folder : options_.data_folders) {
    CreateIn(files_.directory, ParentPath(folder),
             [&] { store().MakeDirectory(files_.At(folder)); });
  }
}

void Destination::SyncNames() {
  for (const std::string& folder : options_.data_folders) {
    store().SyncDirectory(files_.At(folder));
    if (options_.commit.is_step) store().SyncDirectory(files_.At(std::string(ParentPath(folder))));
  }
}

}  // namespace shardkeep
