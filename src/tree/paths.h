// Finds leaves by their paths. A load pairs a checkpoint's leaves with those of its target, and
// `diff` and `average` with those of another checkpoint. Only the text of keys counts, so the kinds
// of container may differ.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tree/contents.h"

namespace shardkeep {

// A string by which to look up `path`. Unlike a dotted name, it differs between any two paths whose
// keys differ in text. The identity of a path starts with those of its parents.
std::string IdentityOf(std::span<const Key> path);

// Leaves that are looked up by path, each of which can be taken once. First call Take for every
// path, and then TakeByName for those that it did not find.
class UnpairedLeaves {
 public:
  // What to do if several leaves fit. A dict can have both 1 and "1", and {"a.b": x} has the same
  // name as {"a": {"b": x}}.
  enum class Ties : uint8_t {
    kInOrder,  // Take the first.
    kStrict,   // Prefer keys of the same types, and take none by a name that several have.
  };

  // `leaves` must outlive this. With `counts`, it leaves out those for which that is false.
  UnpairedLeaves(const std::vector<Leaf>& leaves, Ties ties, bool (*counts)(const Leaf&) = nullptr);

  // These return an index into `leaves`: of one with these keys, or with their dotted name.
  std::optional<size_t> Take(std::span<const Key> keys);
  std::optional<size_t> TakeByName(std::span<const Key> keys);

  std::vector<size_t> Remaining() const;  // In ascending order.

 private:
  using Index = std::unordered_map<std::string, std::vector<size_t>>;  // The first leaf is last.

  const std::vector<Leaf>& leaves_;
  Ties ties_;
  std::vector<bool> remains_;
  Index by_keys_;
  std::optional<Index> by_name_;  // Few loads need it.
};

// For each leaf of `a`, the leaf of `b` with its keys or, failing that, its dotted name; or null.
std::vector<const Leaf*> PairLeaves(const std::vector<Leaf>& a, const std::vector<Leaf>& b);

// Makes the leaves of a tree those of the item `item` of a step.
void PutUnder(const std::string& item, std::span<Leaf> leaves);

}  // namespace shardkeep
