#pragma once

#include <string>
#include <vector>

#include "store/location.h"

namespace shardkeep::cli {

// Runs one command line, given without the program's name, and returns its exit status. It writes
// to the process's standard output and error, and handles SIGINT, SIGTERM and SIGPIPE meanwhile.
int Run(const std::vector<std::string>& arguments, const StoreOpener& opener);

}  // namespace shardkeep::cli
