// The JSON forms that several commands share in their --json output. Each function returns JSON
// text, to be put into the object that the command prints.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "tools/copy/copy_run.h"
#include "tools/inspect/comparison.h"
#include "tree/contents.h"

namespace shardkeep::cli {

// A number, or one of the strings "NaN", "Infinity" and "-Infinity".
std::string JsonNumber(double value);
std::string JsonBool(bool value);
std::string JsonStrings(const std::vector<std::string>& texts);
std::string JsonShape(const Dims& shape);
// A string in ISO 8601, or null for 0.
std::string JsonTime(int64_t unix_ns);

// A list of keys, each a string.
std::string JsonPath(std::span<const Key> path);
std::string JsonPaths(const std::vector<Path>& paths);

std::string JsonProblems(const std::vector<Problem>& problems);

// The fields that say what a leaf is.
JsonText LeafFields(const Leaf& leaf);

// All that `copy` and `diff` print, from which Python makes its reports too.
JsonText CopyFields(const CopyReport& report);
JsonText ComparisonFields(const Comparison& comparison);

}  // namespace shardkeep::cli
