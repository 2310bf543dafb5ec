#include "tree/regroup.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// A dict may have both 1 and "1". The later of such twins has the second member set.
using Label = std::pair<std::string, bool>;

struct OldContainer {
  Container container;
  std::vector<KeyType> types;         // Of its keys, in order.
  std::map<Label, size_t> positions;  // In `types`.
};

// One key of a path, and the old container that it is a key of, if it is of any.
struct Hop {
  Label label;
  std::optional<size_t> from;
};
using Route = std::vector<Hop>;

bool HasDot(const Key& key) { return key.text().find('.') != std::string::npos; }

bool IsNumber(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos &&
         (text[0] != '0' || text.size() == 1);
}

class Regrouper {
 public:
  explicit Regrouper(std::vector<Leaf> leaves) : leaves_(std::move(leaves)) {
    routes_.reserve(leaves_.size());
    for (size_t i = 0; i < leaves_.size(); ++i) routes_.push_back(Trace(i));
    is_flat_ = std::ranges::all_of(leaves_, [](const Leaf& l) { return l.path.size() == 1; }) &&
               std::ranges::any_of(leaves_, [](const Leaf& l) { return HasDot(l.path[0]); });
  }

  void Place(const Move& move) {
    const Route route = Reroute(move);
    if (route.size() > kMaxTreeDepth) {
      Fail(ErrorCode::kMismatch, "the new name of {} is nested more than {} deep",
           Shown(leaves_[move.leaf].path), kMaxTreeDepth);
    }
    size_t at = 0;
    for (const Hop& hop : route) {
      if (nodes_[at].move != nullptr) FailTaken(move, at);
      if (!nodes_[at].from) nodes_[at].from = hop.from;
      const auto [child, added] = nodes_[at].children.try_emplace(hop.label, nodes_.size());
      at = child->second;
      if (added) nodes_.emplace_back();
    }
    if (nodes_[at].move != nullptr || !nodes_[at].children.empty()) FailTaken(move, at);
    nodes_[at].move = &move;
  }

  std::vector<Leaf> Finish() {
    std::vector<Leaf> tree;
    Path path;
    Emit(nodes_[0], path, tree);
    return tree;
  }

 private:
  struct Node {
    std::map<Label, size_t> children;  // Nodes are numbered as they arrive.
    std::optional<size_t> from;
    const Move* move = nullptr;  // Of a leaf.
  };

  // Adds the containers of a leaf that the one before it is not in.
  Route Trace(size_t index) {
    const Path& path = leaves_[index].path;
    Route route;
    bool is_new = index == 0;
    for (size_t depth = 0; depth < path.size(); ++depth) {
      is_new = is_new || depth >= routes_.back().size();
      if (!is_new && depth + 1 < path.size() && leaves_[index - 1].path[depth] == path[depth]) {
        route.push_back(routes_.back()[depth]);
        continue;
      }
      if (is_new) old_.push_back({path[depth].parent()});
      const size_t from = is_new ? old_.size() - 1 : routes_.back()[depth].from.value_or(0);
      OldContainer& old = old_[from];
      const Label label(path[depth].text(), old.positions.contains({path[depth].text(), false}));
      old.positions.emplace(label, old.types.size());
      old.types.push_back(path[depth].type());
      route.push_back({label, from});
      is_new = true;
    }
    return route;
  }

  // The keys at either end that the new name still has stay as they are.
  Route Reroute(const Move& move) const {
    const Path& path = leaves_[move.leaf].path;
    const Route& old = routes_[move.leaf];
    if (move.name == NameOf(path)) return old;
    if (move.name.empty()) return {};
    if (is_flat_) return {{{move.name, false}, old[0].from}};

    const std::string padded = "." + move.name + ".";
    std::string_view rest = padded;  // Always begins and ends with a dot, which may be the same.
    size_t first = 0;
    size_t end = path.size();
    for (; first < end && rest.ends_with("." + path[end - 1].text() + "."); --end) {
      rest.remove_suffix(path[end - 1].text().size() + 1);
    }
    for (; first < end && rest.starts_with("." + path[first].text() + "."); ++first) {
      rest.remove_prefix(path[first].text().size() + 1);
    }

    Route route(old.begin(), old.begin() + static_cast<ptrdiff_t>(first));
    const bool is_one_key = end == first + 1 && HasDot(path[first]);
    for (rest.remove_prefix(1); !rest.empty();) {
      const size_t dot = is_one_key ? rest.size() - 1 : rest.find('.');
      const bool replaces = route.size() < end;
      route.push_back({{std::string(rest.substr(0, dot)), false},
                       replaces ? old[route.size()].from : std::nullopt});
      rest.remove_prefix(dot + 1);
    }
    route.insert(route.end(), old.begin() + static_cast<ptrdiff_t>(end), old.end());
    return route;
  }

  [[noreturn]] void FailTaken(const Move& move, size_t at) const {
    while (nodes_[at].move == nullptr) at = nodes_[at].children.begin()->second;
    const Move& other = *nodes_[at].move;
    const std::string first = Shown(leaves_[other.leaf].path);
    const std::string second = Shown(leaves_[move.leaf].path);
    if (other.name == move.name) {
      Fail(ErrorCode::kMismatch, "{} and {} would both be named \"{}\"", first, second,
           Printable(move.name));
    }
    Fail(ErrorCode::kMismatch,
         "{} and {} would be named \"{}\" and \"{}\", but a leaf cannot hold another", first,
         second, Printable(other.name), Printable(move.name));
  }

  // The keys of `node` in their order, each with the node that it leads to.
  std::vector<std::pair<Key, size_t>> KeysOf(const Node& node) const {
    static const OldContainer kNone;
    const OldContainer& old = node.from ? old_[*node.from] : kNone;
    const bool is_subset = std::ranges::all_of(
        node.children, [&](const auto& child) { return old.positions.contains(child.first); });
    const bool is_whole = is_subset && node.children.size() == old.types.size();
    const bool keeps_kind = is_whole || old.container.kind == ContainerKind::kOrderedDict ||
                            (is_subset && old.container.kind == ContainerKind::kPerProcess);
    const bool was_numbered = !old.types.empty() && (old.types[0] == KeyType::kIndex ||
                                                     old.types[0] == KeyType::kInteger);

    std::map<size_t, std::pair<Key, size_t>> ordered;
    for (const auto& [label, child] : node.children) {
      KeyType type = KeyType::kString;
      const auto known = old.positions.find(label);
      if (known != old.positions.end()) {
        type = old.types[known->second];
      } else if (was_numbered && IsNumber(label.first)) {
        type = KeyType::kInteger;
      }
      if (type == KeyType::kIndex && !keeps_kind) type = KeyType::kInteger;
      Key key(label.first, type, keeps_kind ? old.container : Container());
      ordered.emplace(is_subset ? known->second : child, std::pair(std::move(key), child));
    }
    std::vector<std::pair<Key, size_t>> keys;
    keys.reserve(ordered.size());
    for (auto& [position, key] : ordered) keys.push_back(std::move(key));
    return keys;
  }

  void Emit(const Node& node, Path& path, std::vector<Leaf>& tree) {
    if (node.move != nullptr) tree.emplace_back(std::move(leaves_[node.move->leaf])).path = path;
    for (auto& [key, child] : KeysOf(node)) {
      path.push_back(std::move(key));
      Emit(nodes_[child], path, tree);
      path.pop_back();
    }
  }

  std::vector<Leaf> leaves_;
  std::vector<OldContainer> old_;
  std::vector<Route> routes_;  // For each leaf, in the old tree.
  bool is_flat_ = false;       // One dict whose keys are dotted names, as safetensors has them.
  std::vector<Node> nodes_{1};
};

}  // namespace

std::vector<Leaf> Regrouped(std::vector<Leaf> leaves, const std::vector<Move>& moves) {
  Regrouper regrouper(std::move(leaves));
  for (const Move& move : moves) regrouper.Place(move);
  return regrouper.Finish();
}

void NestDottedNames(std::vector<Leaf>& leaves) {
  std::set<std::string> names;
  for (const Leaf& leaf : leaves) {
    if (leaf.path.size() != 1 || !names.insert(leaf.path[0].text()).second) return;
  }
  // Each leaf is ranked by when each of its containers first appears.
  std::map<std::string, size_t> appearances;
  std::map<std::vector<size_t>, Leaf> ranked;
  for (Leaf& leaf : leaves) {
    const Key whole = leaf.path[0];
    const std::string& name = whole.text();
    if (HasDot(whole)) leaf.path.clear();
    std::vector<size_t> rank;
    for (size_t start = 0, end = 0; start <= name.size(); start = end + 1) {
      end = std::min(name.find('.', start), name.size());
      if (names.contains(name.substr(0, end)) || rank.size() + 1 == kMaxTreeDepth)
        end = name.size();
      rank.push_back(
          appearances.try_emplace(name.substr(0, end), appearances.size()).first->second);
      if (HasDot(whole)) leaf.path.emplace_back(name.substr(start, end - start));
    }
    ranked.emplace(std::move(rank), std::move(leaf));
  }
  leaves.clear();
  for (auto& [rank, leaf] : ranked) leaves.push_back(std::move(leaf));
}

}  // namespace shardkeep
