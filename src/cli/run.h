// The entry to the `shardkeep` command line, called by the native program's `main` and by the
// Python package's script.

#pragma once

#include <string>
#include <vector>

#include "store/location.h"
#include "tools/doctor/checks.h"

namespace shardkeep::cli {

// Runs one command line, given without the program's name, and returns its exit status. It writes
// to the process's standard output and error, and handles SIGINT, SIGTERM and SIGPIPE meanwhile.
// Only `doctor` calls `device_checks`, which a program without Python leaves empty.
int Run(const std::vector<std::string>& arguments, const StoreOpener& opener,
        const DeviceChecks& device_checks = nullptr);

}  // namespace shardkeep::cli
