// The C++ API of shardkeep: write, inspect, read and verify checkpoints on a local disk.
//
// Every failure but std::bad_alloc is a shardkeep::Error. Warnings go to standard error.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shardkeep/error.h"

namespace shardkeep {

// Names a leaf by the keys that lead to it: {"params", "kernel"} is tree["params"]["kernel"] in
// Python. A position in a list is its number as text.
using KeyPath = std::vector<std::string>;

// A dtype is NumPy's or ml_dtypes' name for it, such as "float32", "bfloat16" or "int4". Elements
// are dense and in C order. Types narrower than a byte take a byte each, in its low bits.

struct WriteOptions {
  // Replace a checkpoint that is there. At every instant the old or the new one is.
  bool overwrite = false;
  std::string compression;  // "fast", "small", "zstd", or empty for none.
  std::string metadata;     // A JSON object, or empty for none.
};

// Collects the leaves of a tree of nested dicts, in any order, and saves it with its keys sorted.
//
// Adding throws kInvalid, and adds nothing, for text that is not UTF-8 and for keys that equal,
// extend or begin those of another leaf.
class CheckpointWriter {
 public:
  CheckpointWriter();
  ~CheckpointWriter();
  // A writer that has been moved from can only be assigned to or destroyed.
  CheckpointWriter(CheckpointWriter&&) noexcept;
  CheckpointWriter& operator=(CheckpointWriter&&) noexcept;

  // `elements` is not copied: it must stay valid for every Save, and unchanged while one runs.
  // kInvalid unless it has exactly the bytes of `shape`.
  void AddArray(const KeyPath& keys, std::string_view dtype, const std::vector<int64_t>& shape,
                std::span<const std::byte> elements);

  // These are copied. Python loads them as int, float, bool and str.
  void AddInteger(const KeyPath& keys, int64_t value);
  void AddFloat(const KeyPath& keys, double value);
  void AddBool(const KeyPath& keys, bool value);
  void AddString(const KeyPath& keys, std::string_view value);

  // Writes the folder `path`, which is new or empty (otherwise kExists). On return the checkpoint
  // survives a power cut, and a failure harms no earlier one. It may be called again.
  void Save(const std::string& path, const WriteOptions& options = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct LeafInfo {
  KeyPath keys;
  // "string" for text, and empty for a leaf that only Python can read, such as None. A number is
  // an array with an empty shape.
  std::string dtype;
  std::vector<int64_t> shape;
  uint64_t bytes = 0;  // Of an array's elements, in memory.
};

// An open checkpoint, written by shardkeep or by Orbax. Its methods are thread-safe.
//
// All that it returns is from one save. If another process has since replaced or deleted that, and
// an array can no longer be read, ReadArray throws kNotFound, and a new reader gets what is there.
class CheckpointReader {
 public:
  // `path` is a checkpoint, a step, or a run, which means its newest step. This reads no array.
  // kNotFound if there is none, and kCorrupt if not even its tree can be worked out.
  explicit CheckpointReader(const std::string& path);
  ~CheckpointReader();
  // A reader that has been moved from can only be assigned to or destroyed.
  CheckpointReader(CheckpointReader&&) noexcept;
  CheckpointReader& operator=(CheckpointReader&&) noexcept;

  // In the order of the tree.
  const std::vector<LeafInfo>& leaves() const;
  // JSON, or empty if there is none.
  const std::string& metadata() const;

  // This and the two below throw kNotFound if there is no such leaf.
  const LeafInfo& Find(const KeyPath& keys) const;

  // Fills `out` with a whole array as `dtype`, and checks every checksum (kCorrupt). Floating types
  // convert to one another, and integer types where the values fit. Any other change of dtype, or
  // an `out` of another size, is kMismatch. After a failure the contents of `out` are unspecified.
  void ReadArray(const KeyPath& keys, std::string_view dtype, std::span<std::byte> out) const;

  // kMismatch if the leaf is not text.
  std::string ReadString(const KeyPath& keys) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct VerifyResult {
  bool loads = false;                 // Every value can be read.
  std::vector<std::string> problems;  // For people. Empty if the checkpoint is healthy.
  std::vector<KeyPath> lost;          // The leaves that cannot be read, as far as they are known.
};

// Reads all of a checkpoint in bounded memory. For a run, the result is that of its newest step.
// Damage is reported and never thrown. kNotFound if there is no checkpoint at `path`.
VerifyResult VerifyCheckpoint(const std::string& path);

}  // namespace shardkeep
