#include "formats/orbax/structure.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "tree/cost.h"

namespace shardkeep::orbax {
namespace {

std::optional<size_t> IndexIn(std::string_view text) {
  size_t index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  if (error != std::errc() || end != text.end() || (text[0] == '0' && text.size() > 1)) return {};
  return index;
}

// The leaves below each child of one container, as indices.
using Children = std::vector<std::vector<size_t>>;

class Arranger {
 public:
  explicit Arranger(std::vector<Leaf> leaves) : leaves_(std::move(leaves)) {}

  std::vector<Leaf> Run() && {
    if (leaves_.size() == 1 && leaves_[0].path.empty()) return std::move(leaves_);
    for (Leaf& leaf : leaves_) {
      if (leaf.path.empty()) leaf.path.emplace_back("");
    }
    std::vector<size_t> all(leaves_.size());
    std::iota(all.begin(), all.end(), 0);
    Place(all, 0);
    if (std::ranges::is_sorted(order_)) return std::move(leaves_);
    std::vector<Leaf> arranged;
    arranged.reserve(order_.size());
    for (const size_t i : order_) arranged.push_back(std::move(leaves_[i]));
    return arranged;
  }

 private:
  Key& KeyAt(size_t leaf, size_t depth) { return leaves_[leaf].path[depth]; }
  bool EndsAt(size_t leaf, size_t depth) const { return leaves_[leaf].path.size() == depth + 1; }

  // Makes the rest of a leaf's path one key, which no other leaf of the container has.
  void SetApart(size_t leaf, size_t depth, const std::unordered_map<std::string, size_t>& taken) {
    Path& path = leaves_[leaf].path;
    std::string text = NameOf(Path(path.begin() + static_cast<ptrdiff_t>(depth), path.end()));
    while (taken.contains(text)) text += fmt::format("#{}", leaf);
    path.erase(path.begin() + static_cast<ptrdiff_t>(depth), path.end());
    path.emplace_back(std::move(text));
  }

  Children Group(std::span<const size_t> members, size_t depth) {
    std::unordered_map<std::string, size_t> numbers;
    Children children;
    for (const size_t leaf : members) {
      size_t number = numbers.try_emplace(KeyAt(leaf, depth).text(), children.size()).first->second;
      if (number < children.size() && (EndsAt(leaf, depth) || EndsAt(children[number][0], depth))) {
        SetApart(leaf, depth, numbers);
        number = numbers[KeyAt(leaf, depth).text()] = children.size();
      }
      if (number == children.size()) children.emplace_back();
      children[number].push_back(leaf);
    }
    return children;
  }

  // Sorts `children` by index, if they are those of a sequence.
  bool SortAsSequence(Children& children, size_t depth) {
    std::vector<size_t> indices;
    for (const std::vector<size_t>& child : children) {
      const Key& key = KeyAt(child[0], depth);
      const auto index = key.type() == KeyType::kIndex ? IndexIn(key.text()) : std::nullopt;
      if (!index || *index >= children.size()) return false;
      indices.push_back(*index);
    }
    Children sorted(children.size());
    for (size_t i = 0; i < children.size(); ++i) sorted[indices[i]] = std::move(children[i]);
    children = std::move(sorted);
    return true;
  }

  void Place(std::span<const size_t> members, size_t depth) {
    Children children = Group(members, depth);
    const bool is_sequence = SortAsSequence(children, depth);
    const Container parent = is_sequence ? KeyAt(members[0], depth).parent() : Container{};
    for (const std::vector<size_t>& child : children) {
      KeyType type = KeyAt(child[0], depth).type();
      if (type == KeyType::kIndex && !is_sequence) type = KeyType::kString;
      const Key key(KeyAt(child[0], depth).text(), type, parent);
      for (const size_t leaf : child) KeyAt(leaf, depth) = key;
      if (EndsAt(child[0], depth)) {
        order_.push_back(child[0]);
      } else {
        Place(child, depth + 1);
      }
    }
  }

  std::vector<Leaf> leaves_;
  std::vector<size_t> order_;
};

}  // namespace

void AdmitLeaf(const Path& path, const Path& before) {
  if (path.size() > kMaxTreeDepth) {
    Fail(ErrorCode::kCorrupt, "its tree is nested more than {} deep", kMaxTreeDepth);
  }
  Budget::Spend(CostOfPath(path, before));
}

Path GuessPath(std::string_view name) {
  Path path;
  for (bool more = !name.empty(); more;) {
    const size_t dot = path.size() + 1 < kMaxTreeDepth ? name.find('.') : std::string_view::npos;
    Key key(std::string(name.substr(0, dot)));
    if (IndexIn(key.text())) key = Key(key.text(), KeyType::kIndex, {ContainerKind::kList});
    path.push_back(std::move(key));
    more = dot != std::string_view::npos;
    name.remove_prefix(dot + 1);
  }
  return path;
}

std::vector<Leaf> Arranged(std::vector<Leaf> leaves) {
  if (leaves.empty()) return {Leaf{.kind = LeafKind::kEmpty}};
  return Arranger(std::move(leaves)).Run();
}

}  // namespace shardkeep::orbax
