#include "tree/paths.h"

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "terminal/text_layout.h"

namespace shardkeep {
namespace {

constexpr size_t kNamesShown = 5;
constexpr size_t kMaxTypos = 3;
constexpr size_t kMaxComparedBytes = 256;

// Those that hold `name`, or else those that are nearly it.
std::vector<std::string> NamesLike(const Checkpoint& checkpoint, std::string_view name) {
  std::vector<std::string> holding;
  std::vector<std::pair<size_t, std::string>> near;
  for (const Leaf& leaf : checkpoint.leaves) {
    const std::string own = NameOf(leaf.path);
    if (own.find(name) != std::string::npos) {
      holding.push_back(Shown(leaf.path));
    } else if (holding.empty() && own.size() <= kMaxComparedBytes) {
      const size_t typos = EditDistance(own, name);
      if (typos <= kMaxTypos) near.emplace_back(typos, Shown(leaf.path));
    }
  }
  if (!holding.empty()) return holding;
  std::ranges::sort(near);
  for (auto& [typos, shown] : near) holding.push_back(std::move(shown));
  return holding;
}

}  // namespace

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

const Leaf& FindLeaf(const Checkpoint& checkpoint, std::string_view name) {
  std::vector<std::string> quoted;
  const Leaf* found = nullptr;
  for (const Leaf& leaf : checkpoint.leaves) {
    if (Shown(leaf.path) == name) return leaf;
    if (NameOf(leaf.path) != name) continue;
    found = &leaf;
    quoted.push_back(Shown(leaf.path));
  }
  if (quoted.size() == 1) return *found;
  if (found != nullptr) {
    Fail(ErrorCode::kInvalid, "several leaves are named {}. Give one with its quotes: {}",
         Printable(name), Abridged(quoted, kNamesShown));
  }
  const std::vector<std::string> similar = NamesLike(checkpoint, name);
  Fail(ErrorCode::kNotFound, "{} has no leaf named {}. {}", checkpoint.location.Shown(),
       Printable(name),
       similar.empty() ? fmt::format("See `shardkeep ls {}`.", ShellWord(checkpoint.location))
                       : fmt::format("Did you mean {}?", Abridged(similar, kNamesShown)));
}

}  // namespace shardkeep
