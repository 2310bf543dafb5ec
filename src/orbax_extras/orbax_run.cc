#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "commit/commit.h"
#include "orbax_extras/extensions.h"
#include "orbax_extras/folders.h"
#include "run/removal.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// Moves a step into `folder` of its run, over any of the same name there. In a bucket it is
// deleted instead, as Orbax does.
void RetireStep(const Location& step, const std::string& folder) {
  Store& store = *step.store;
  if (!store.abilities().keeps_directories) return DeleteStep(step);
  if (!store.Stat(step.path)) return;
  const Location retired = step.Parent() / folder / BaseName(step.path);
  MakeDirectories(retired.Parent());
  DeleteStep(retired);
  MoveStep(step, retired);
  SyncAncestors(retired);
}

// Removes every folder of `run` with a temporary name, unless its writer is known to be alive.
void RemoveTemporaries(const Location& run) {
  for (const FileInfo& entry : run.store->List(run.path, "")) {
    if (!entry.is_directory || !IsTemporaryName(entry.name)) continue;
    if (IsWriterAlive(entry.name.substr(entry.name.rfind('-') + 1)) == true) continue;
    const Location folder = run / entry.name;
    TryCleanUp(folder, [&] { RemoveStaging(folder); });
  }
}

class RunForOrbax final : public RunExtension {
 public:
  explicit RunForOrbax(OrbaxRunOptions options) : options_(std::move(options)) {}

  void Check() const override {
    if (!options_.trash.empty() &&
        (!StaysInside(options_.trash) || ParseStepName(options_.trash))) {
      Fail(ErrorCode::kInvalid, "\"{}\" cannot name the folder for deleted steps",
           Printable(options_.trash));
    }
  }

  // As in Orbax, `metadata` is only for a run that has none.
  void Prepare(RunDirectory& run, const std::string& metadata) const override {
    const bool writes_metadata = !metadata.empty() && run.ReadMetadata().empty();
    const Location& folder = run.location();
    if ((options_.create || writes_metadata) && !folder.store->Stat(folder.path)) {
      MakeDirectories(folder);
      RestrictFolders(folder, {}, options_.mode);
    }
    if (writes_metadata) run.WriteMetadata(metadata);
    if (options_.remove_temporaries) RemoveTemporaries(run.location());
  }

  void Remove(const Location& step) const override {
    options_.trash.empty() ? DiscardStep(step, options_.trash_elsewhere)
                           : RetireStep(step, options_.trash);
  }

 private:
  OrbaxRunOptions options_;
};

}  // namespace

std::shared_ptr<RunExtension> OrbaxRun(OrbaxRunOptions options) {
  return std::make_shared<RunForOrbax>(std::move(options));
}

}  // namespace shardkeep
