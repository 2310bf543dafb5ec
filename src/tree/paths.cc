#include "tree/paths.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"

namespace shardkeep {

std::string IdentityOf(std::span<const Key> path) {
  ByteWriter out;
  for (const Key& key : path) out.String(key.text());
  return out.Take();
}

UnpairedLeaves::UnpairedLeaves(const std::vector<Leaf>& leaves, Ties ties,
                               bool (*counts)(const Leaf&))
    : leaves_(leaves), ties_(ties), remains_(leaves.size()) {
  for (size_t i = leaves.size(); i-- > 0;) {
    remains_[i] = counts == nullptr || counts(leaves[i]);
    if (remains_[i]) by_keys_[IdentityOf(leaves[i].path)].push_back(i);
  }
}

std::optional<size_t> UnpairedLeaves::Take(std::span<const Key> keys) {
  SK_CHECK(!by_name_);
  std::vector<size_t>& fitting = by_keys_[IdentityOf(keys)];
  if (fitting.empty()) return std::nullopt;
  auto chosen = std::find_if(fitting.rbegin(), fitting.rend(), [&](size_t i) {
    return ties_ == Ties::kInOrder ||
           std::ranges::equal(leaves_[i].path, keys, {}, &Key::type, &Key::type);
  });
  if (chosen == fitting.rend()) chosen = fitting.rbegin();
  const size_t index = *chosen;
  fitting.erase(std::next(chosen).base());
  remains_[index] = false;
  return index;
}

std::optional<size_t> UnpairedLeaves::TakeByName(std::span<const Key> keys) {
  if (!by_name_) {
    by_name_.emplace();
    for (size_t i = leaves_.size(); i-- > 0;) {
      if (remains_[i]) (*by_name_)[NameOf(leaves_[i].path)].push_back(i);
    }
  }
  std::vector<size_t>& fitting = (*by_name_)[NameOf(Path(keys.begin(), keys.end()))];
  if (fitting.empty() || (ties_ == Ties::kStrict && fitting.size() > 1)) return std::nullopt;
  const size_t index = fitting.back();
  fitting.pop_back();
  remains_[index] = false;
  return index;
}

std::vector<size_t> UnpairedLeaves::Remaining() const {
  std::vector<size_t> indices;
  for (size_t i = 0; i < remains_.size(); ++i) {
    if (remains_[i]) indices.push_back(i);
  }
  return indices;
}

std::vector<const Leaf*> PairLeaves(const std::vector<Leaf>& a, const std::vector<Leaf>& b) {
  UnpairedLeaves unpaired(b, UnpairedLeaves::Ties::kInOrder);
  std::vector<const Leaf*> paired(a.size());
  for (const auto take : {&UnpairedLeaves::Take, &UnpairedLeaves::TakeByName}) {
    for (size_t i = 0; i < a.size(); ++i) {
      if (paired[i] != nullptr) continue;
      if (const std::optional<size_t> index = (unpaired.*take)(a[i].path)) paired[i] = &b[*index];
    }
  }
  return paired;
}

void PutUnder(const std::string& item, std::span<Leaf> leaves) {
  for (Leaf& leaf : leaves) leaf.path.insert(leaf.path.begin(), Key{item});
}

}  // namespace shardkeep
