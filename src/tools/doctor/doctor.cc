#include "tools/doctor/doctor.h"

#include "base/error.h"
#include "base/text.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/scratch_folder.h"

namespace shardkeep {
namespace {

// A bucket never lacks room, and a slip of the unit must not fill one for hours.
constexpr uint64_t kMaxDoctorBytes = 1024 * kGiB;
// What the checks that do not follow the size may write.
constexpr uint64_t kFixedCheckBytes = 32 * kMiB;

void CheckRoomFor(uint64_t size_bytes, const Location& scratch) {
  // One checkpoint exists at a time. The eighth is for padding and indexes.
  const uint64_t needed = size_bytes + size_bytes / 8 + kFixedCheckBytes;
  const std::optional<uint64_t> free = scratch.store->FreeBytes(scratch.path);
  if (!free || *free >= needed) return;
  Fail(ErrorCode::kInvalid,
       "a size of {} needs {} of room, but {} has {} free. Give a smaller --size, or free some "
       "space",
       HumanBytes(size_bytes), HumanBytes(needed), scratch.Parent().Shown(), HumanBytes(*free));
}

ScratchFolder MakeDoctorScratch(const Location& folder) {
  try {
    return {folder, ".shardkeep-doctor"};
  } catch (const Error& error) {
    throw Explained(error, fmt::format("cannot run checks in {}: ", folder.Shown()));
  }
}

DoctorCheck CheckCleanUp(ScratchFolder& scratch) {
  try {
    scratch.Remove();
    return {"clean_up", CheckState::kOk, "Everything that the checks wrote is removed."};
  } catch (const Error& error) {
    return {"clean_up", CheckState::kFailed,
            fmt::format("Remove {} yourself: {}", scratch.location().Shown(), error.what())};
  }
}

}  // namespace

void RunDoctor(const Location& folder, const DoctorOptions& options) {
  if (options.size_bytes > kMaxDoctorBytes) {
    Fail(ErrorCode::kInvalid, "--size is at most {}, not {}", HumanBytes(kMaxDoctorBytes),
         HumanBytes(options.size_bytes));
  }
  ScratchFolder scratch = MakeDoctorScratch(folder);
  CheckRoomFor(options.size_bytes, scratch.location());
  options.on_start();
  CheckStorage(scratch.location(), options.size_bytes, options.on_check);
  if (options.device_checks) {
    options.device_checks(scratch.location(), options.size_bytes, options.on_check);
  } else {
    options.on_check({"devices", CheckState::kSkipped,
                      "This program has no Python, and so no JAX. Run `pip install "
                      "'shardkeep[jax]'`, and then `python -m shardkeep doctor`."});
  }
  options.on_check(CheckCleanUp(scratch));
}

}  // namespace shardkeep
