// The core's model of a pytree, the nested containers of arrays and other values that a user saves.
// A tree is a flat list of leaves in depth-first order, each with its path of keys from the root.
// Saves, loads and the readers of every format all work on such lists.
// The numbers of the enumerations that describe a leaf are stored on disk: only append to them.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "array/zarr.h"

namespace shardkeep {

// Bounds the length of a path, and so the depth of any recursion over a tree.
inline constexpr size_t kMaxTreeDepth = 256;

enum class ContainerKind : uint8_t {
  kDict,
  kList,
  kTuple,
  kNamedTuple,
  kOrderedDict,
  kObject,      // Any other pytree node, such as a dataclass. Without a target it loads as a dict.
  kPerProcess,  // Its keys are process indices.
};

struct Container {
  ContainerKind kind = ContainerKind::kDict;
  std::string type_name;  // "module:qualified.name" of a named tuple.

  bool operator==(const Container&) const = default;
};

enum class KeyType : uint8_t {
  kString,  // A string key or an attribute.
  kIndex,   // A position in a sequence.
  kInteger,
  kLiteral,  // Another key that Python can write as a literal, such as a float, None or a tuple.
};

// One step of a path: which child of what kind of container.
// Its copies share one value, since every leaf repeats the keys of the containers above it.
class Key {
 public:
  explicit Key(std::string text, KeyType type = KeyType::kString, Container parent = {})
      : fields_(std::make_shared<const Fields>(Fields{std::move(text), type, std::move(parent)})) {}

  const std::string& text() const { return fields_->text; }  // As Python's `str` gives it.
  KeyType type() const { return fields_->type; }
  const Container& parent() const { return fields_->parent; }

  bool operator==(const Key& other) const {
    return fields_ == other.fields_ || *fields_ == *other.fields_;
  }

 private:
  struct Fields {
    std::string text;
    KeyType type;
    Container parent;

    bool operator==(const Fields&) const = default;
  };

  std::shared_ptr<const Fields> fields_;
};

using Path = std::vector<Key>;

// The keys joined by dots, as Orbax names a leaf. Different paths can have the same name.
std::string NameOf(const Path& path);

// The name, safe for a message, with keys quoted where it would be ambiguous.
std::string Shown(const Path& path);

// The position of the key that is a process's index, in the path of a per-process leaf.
std::optional<size_t> PerProcessDepth(const Path& path);

// How a jax.Array was laid out when it was saved.
struct Sharding {
  // Empty for an array on one device.
  Dims mesh_shape;
  std::vector<std::string> axis_names;
  std::vector<std::string> axis_types;  // "Auto", "Explicit" or "Manual"; empty if unknown.
  std::vector<int64_t> device_ids;      // In C order of the mesh; empty if unknown.
  // For each leading axis of the array, the mesh axes that it is split over.
  std::vector<std::vector<std::string>> spec;
  std::string device;       // The one device, such as "cpu:0"; empty if there is a mesh.
  std::string memory_kind;  // Such as "pinned_host"; empty for the devices' own memory.

  bool operator==(const Sharding&) const = default;
};

// A bound for damaged input, far above any real mesh.
inline constexpr uint64_t kMaxDevices = 1 << 24;

// kCorrupt if its parts disagree, a name is not UTF-8, or it is beyond what a record can hold.
void CheckSharding(const Sharding& sharding);

// Where the stored bytes of one chunk are.
struct ChunkRef {
  int64_t index = 0;     // In the array's grid.
  uint32_t file = 0;     // Indexes Contents::files.
  uint32_t padding = 0;  // Zero bytes that follow, and are checked with the chunk.
  uint64_t offset = 0;
  uint64_t length = 0;

  bool operator==(const ChunkRef&) const = default;
};

// Where the next chunk is if nothing lies between.
inline uint64_t EndOf(const ChunkRef& chunk) { return chunk.offset + chunk.length + chunk.padding; }

// What an array was before it was saved.
enum class ArrayForm : uint8_t { kNumpy, kJax, kNumpyScalar, kPythonScalar, kBytes };

struct Derivation;

struct Array {
  ZarrArray zarr;
  ArrayForm form = ArrayForm::kNumpy;
  std::string key_impl;  // For typed PRNG keys, whose uint32 key data this is: "threefry2x32".
  std::shared_ptr<const Sharding> sharding;  // May be null.
  // By ascending index. A chunk that is not here reads as the fill value, so whoever opens a
  // checkpoint in which that would be wrong marks the leaf as lost.
  std::vector<ChunkRef> chunks;
  // Leaves with the same number, unless it is 0, are one array under several names; see ties.h.
  uint64_t tie = 0;
  // In place of chunks, if a rule makes this array of others; see rules/derivation.h. Never stored.
  std::shared_ptr<const Derivation> derivation;
};

enum class LeafKind : uint8_t {
  kArray,
  kString,
  kNone,
  kEmpty,    // A container with no children.
  kInteger,  // One too large for int64. Its text is hexadecimal, as Python's `hex` gives it.
  kStatic,   // Not stored, like the activation function of an Equinox module: the target has it.
  kJson,     // A whole JSON item of a step.
};

struct Leaf {
  Path path;
  LeafKind kind = LeafKind::kNone;
  Array array;       // kArray.
  std::string text;  // kString, kInteger, kJson; for kStatic, the name of its type.
  Container empty;   // kEmpty.
  // Why the value cannot be read, where opening the checkpoint already shows that. Never stored.
  std::string lost;
};

// "float32 (3, 4)", "a string", "None".
std::string Describe(const Leaf& leaf);

// Whether `leaf` is an array whose type and shape are known, as those of a lost one may not be.
bool IsKnownArray(const Leaf& leaf);

// The size in memory of the arrays among `leaves`.
uint64_t ArrayBytes(std::span<const Leaf> leaves);

// A leaf that stands for those that are not even known by name, so that no load takes the rest for
// the whole tree.
Leaf UnknownLeaves();

// A leaf, or a container with all that is below it.
struct TreeNode {
  std::span<const Leaf> leaves;
  size_t depth = 0;      // How many keys its path has.
  bool is_last = false;  // Among its siblings.
  uint64_t bytes = 0;

  bool is_leaf() const { return leaves[0].path.size() == depth; }
  std::span<const Key> path() const { return std::span(leaves[0].path).first(depth); }
};

// The nodes down to `max_depth`, each before those below it. The root is one only if it is a leaf.
std::vector<TreeNode> TreeNodes(std::span<const Leaf> leaves, size_t max_depth);

// Where the shards of an array live, which decides how a save gets them and a load delivers them.
enum class Residence : uint8_t {
  kHost,    // In memory that the core can read and fill where it is, as on the CPU.
  kDevice,  // Behind a transfer. A large shard is moved in pieces.
  // In a device's host memory, such as "pinned_host". Getting at a shard may copy it, but it is
  // never cut: XLA can hang when it slices such an array.
  kOffloaded,
};

}  // namespace shardkeep
