// `shardkeep doctor`: tries the engine on the user's own storage and devices, and leaves no trace.
// The command calls RunDoctor, and hears of each result through `on_check`.

#pragma once

#include <cstdint>
#include <functional>

#include "base/bytes.h"
#include "store/location.h"
#include "tools/doctor/checks.h"

namespace shardkeep {

struct DoctorOptions {
  // Of the arrays that are timed. The default is enough for bandwidth to outweigh fixed costs.
  uint64_t size_bytes = 256 * kMiB;
  DeviceChecks device_checks;      // If empty, the devices are reported as skipped.
  std::function<void()> on_start;  // Called once the folder and the size are known to be usable.
  CheckSink on_check;
};

// Runs every check in a scratch folder inside `folder`, which need not exist. What goes wrong in a
// check is reported. It throws only for an interrupt, or, before any check, if `folder` cannot be
// written or has no room for the size.
void RunDoctor(const Location& folder, const DoctorOptions& options);

}  // namespace shardkeep
