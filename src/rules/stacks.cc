#include "rules/stacks.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {

NamedLeaves::NamedLeaves(std::vector<const Leaf*> leaves, std::string what)
    : leaves_(std::move(leaves)), what_(std::move(what)) {
  for (const Leaf* leaf : leaves_) names_.push_back(NameOf(leaf->path));
}

std::map<Dims, size_t> NamedLeaves::Find(const NamePattern& pattern) const {
  constexpr std::string_view kValue = ".value";
  std::map<Dims, size_t> exact;
  std::map<Dims, size_t> loose;
  std::string longer;
  for (size_t index = 0; index < names_.size(); ++index) {
    const std::string_view name = names_[index];
    if (const std::optional<Dims> position = pattern.Match(name)) {
      if (exact.emplace(*position, index).second) continue;
      Fail(ErrorCode::kMismatch, "{} has two leaves with the dotted name {}", what_,
           Printable(name));
    }
    const std::optional<Dims> position =
        pattern.Match(name.ends_with(kValue) ? name.substr(0, name.size() - kValue.size())
                                             : longer.assign(name).append(kValue));
    if (position) loose.emplace(*position, index);
  }
  exact.merge(loose);
  return exact;
}

RuleNames::RuleNames(const Rule& rule) : axes_(rule.axes.value_or("... -> ...")) {
  for (const std::string& name : rule.sources) patterns_.source.emplace_back(name);
  for (const std::string& name : rule.targets) patterns_.target.emplace_back(name);
  const std::vector<std::string>& source = patterns_.source[0].placeholders();
  const std::vector<std::string>& target = patterns_.target[0].placeholders();
  for (size_t i = 0; i < source.size(); ++i) {
    for (size_t j = 0; j < target.size(); ++j) {
      if (rule.axes ? !axes_.AreSame(i, j) : source[i] != target[j]) continue;
      // A size that is given must be checked, which only a stack is.
      if (rule.axes && rule.sizes.contains(axes_.TextOf(axes_.axes(Side::kSource)[i]))) continue;
      carried_.source.push_back(i);
      carried_.target.push_back(j);
    }
  }
  for (const Side side : kBothSides) {
    for (size_t i = patterns_[side][0].placeholders().size(); i-- > 0;) {
      if (std::ranges::count(carried_[side], i) == 0) {
        stacking_[side].insert(stacking_[side].begin(), i);
      } else if (rule.axes) {
        axes_.RemoveAxis(side, i);
      }
    }
  }
}

std::map<Dims, Stack> RuleNames::Find(Side side, const NamedLeaves& leaves) const {
  std::map<Dims, Stack> stacks;
  for (size_t part = 0; part < patterns_[side].size(); ++part) {
    for (const auto& [position, index] : leaves.Find(patterns_[side][part])) {
      Dims carried;
      Dims key;
      for (const size_t i : carried_[side]) carried.push_back(position[i]);
      for (const size_t i : stacking_[side]) key.push_back(position[i]);
      key.push_back(static_cast<int64_t>(part));
      stacks[carried][key] = index;
    }
  }
  return stacks;
}

std::string RuleNames::NameAt(Side side, const Dims& carried, const Dims& key) const {
  Dims position(carried.size() + stacking(side));
  for (size_t i = 0; i < carried.size(); ++i) position[carried_[side][i]] = carried[i];
  for (size_t i = 0; i < stacking(side); ++i) position[stacking_[side][i]] = key[i];
  return patterns_[side][key.back()].NameAt(position);
}

StackShape RuleNames::ShapeOf(Side side, const Dims& carried, const Stack& stack,
                              const NamedLeaves& leaves) const {
  Dims counts(stacking(side) + 1);
  for (const auto& [key, index] : stack) {
    for (size_t i = 0; i < key.size(); ++i) counts[i] = std::max(counts[i], key[i] + 1);
  }
  counts.back() = std::ssize(patterns_[side]);
  std::vector<const Leaf*> firsts;
  auto member = stack.begin();
  // Counts through the keys in order, and so ends at the first gap however large the numbers are.
  for (Dims key(counts.size()); key[0] < counts[0]; ++member) {
    if (member == stack.end() || member->first != key) {
      const Leaf& last = leaves[stack.rbegin()->second];
      Fail(ErrorCode::kMismatch, "there is a gap: {} lacks {}, though it has {}, which is {}",
           leaves.what(), Printable(NameAt(side, carried, key)), Printable(NameOf(last.path)),
           Describe(last));
    }
    const Leaf& leaf = leaves[member->second];
    if (leaf.kind != LeafKind::kArray || leaf.array.form == ArrayForm::kBytes) {
      Fail(ErrorCode::kMismatch, "{} is {}, and rules are for arrays. Use `rename` for it",
           Shown(leaf.path), Describe(leaf));
    }
    if (std::ssize(firsts) < counts.back()) firsts.push_back(&leaf);
    if (const Leaf& first = *firsts[key.back()]; leaf.array.zarr.shape != first.array.zarr.shape) {
      Fail(ErrorCode::kMismatch, "{} is {} and {} is {}, so they do not stack",
           Printable(NameOf(first.path)), Describe(first), Printable(NameOf(leaf.path)),
           Describe(leaf));
    }
    size_t axis = key.size() - 1;
    while (++key[axis] == counts[axis] && axis > 0) key[axis--] = 0;
  }
  StackShape shape{{counts.begin(), counts.end() - 1}};
  for (const Leaf* first : firsts) shape.parts.push_back(first->array.zarr.shape);
  return shape;
}

int64_t RuleNames::EndOfFirst(const Dims& carried, const Dims& counts) const {
  if (first_stacks()) return counts[0];
  return carried.empty() ? 0 : carried[0] + 1;
}

void RuleNames::SkipFirst(int64_t count) {
  const std::string name = patterns_.source[0].placeholders()[0];
  for (const Side side : kBothSides) {
    for (NamePattern& pattern : patterns_[side]) {
      const std::vector<std::string>& names = pattern.placeholders();
      const size_t number = std::ranges::find(names, name) - names.begin();
      if (number < names.size()) pattern.Skip(number, count);
    }
  }
}

}  // namespace shardkeep
