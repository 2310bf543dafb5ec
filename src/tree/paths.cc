#include "tree/paths.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

namespace shardkeep {
std::string IdentityOf(std::span<const Key> path) {
  std::string identity;
  for (const Key& key : path) identity += fmt::format("{}:{}", key.text().size(), key.text());
  return identity;
}

std::vector<const Leaf*> PairLeaves(const std::vector<Leaf>& a, const std::vector<Leaf>& b) {
  std::vector<const Leaf*> paired(a.size());
  std::vector<bool> is_taken(b.size());
  // Leaves that `identify` cannot tell apart, such as those at 1 and "1", pair up in their order.
  const auto pair_by = [&](auto identify) {
    std::unordered_map<std::string, std::vector<size_t>> unpaired;
    for (size_t i = b.size(); i-- > 0;) {
      if (!is_taken[i]) unpaired[identify(b[i].path)].push_back(i);
    }
    for (size_t i = 0; i < a.size(); ++i) {
      if (paired[i] != nullptr) continue;
      std::vector<size_t>& candidates = unpaired[identify(a[i].path)];
      if (candidates.empty()) continue;
      paired[i] = &b[candidates.back()];
      is_taken[candidates.back()] = true;
      candidates.pop_back();
    }
  };
  pair_by(IdentityOf);
  pair_by([](const Path& path) { return NameOf(path); });
  return paired;
}

void PutUnder(const std::string& item, std::span<Leaf> leaves) {
  for (Leaf& leaf : leaves) leaf.path.insert(leaf.path.begin(), Key{item});
}

}  // namespace shardkeep
