// Parsers of Orbax's smaller JSON files, for code that opens a tree or a step. They do no I/O. Each
// adds to `out` what is not there yet. Damage is kCorrupt, and leaves in `out` what came before it.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tree/tree.h"

namespace shardkeep::orbax {

// _strings.json: the string leaves by name.
using Strings = std::map<std::string, std::string, std::less<>>;
void ParseStrings(std::string_view json, Strings& out);

// _sharding, by the name of each jax.Array. A kind of sharding that Orbax could not record is null.
// Release 0.4.2 began to encode the names, and nothing in the file says which kind it has, so a key
// that could be either is entered as both.
struct Shardings {
  using ByName = std::unordered_map<std::string, std::shared_ptr<const Sharding>>;
  ByName decoded;
  ByName literal;
};
void ParseShardings(std::string_view json, Shardings& out);

// array_metadatas/process_N, by the name of each jax.Array: its PRNG implementation, or "".
using KeyImpls = std::unordered_map<std::string, std::string>;
void ParseArrayMetadata(std::string_view json, KeyImpls& out);

// _CHECKPOINT_METADATA.
struct StepMetadata {
  int64_t started_ns = 0;
  int64_t committed_ns = 0;
  std::string custom;   // JSON, or empty.
  std::string metrics;  // JSON, or empty.
  // Each item's handler class. A tree that was saved on its own has one, named "".
  std::map<std::string, std::string> handlers;
};
void ParseStepMetadata(std::string_view json, StepMetadata& out);

}  // namespace shardkeep::orbax
