#include "rules/rule_uses.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "array/cast.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "rules/derivation.h"

namespace shardkeep {
namespace {

// The chunk shape of a derived array, which tells those who cut it into pieces what is cheap to
// read together. It is twice what a read fetches, so that little is fetched for two tiles.
constexpr uint64_t kDerivedTileBytes = 8 * kMiB;

bool CanBecome(DType from, DType to) { return from == to || CanCast(from, to); }

Remainder AllOf(const Stack& stack, std::string reason) {
  Remainder passed{{}, std::move(reason)};
  for (const auto& [key, index] : stack) passed.leaves.push_back(index);
  return passed;
}

class UseFinder {
 public:
  UseFinder(const Rule& rule, const RuleContext& context, int64_t skipped)
      : rule_(rule),
        text_(RuleText(rule)),
        context_(context),
        from_(context.options.backward ? Side::kTarget : Side::kSource),
        to_(context.options.backward ? Side::kSource : Side::kTarget),
        names_(rule),
        skipped_(skipped) {
    if (skipped > 0) names_.SkipFirst(skipped);
    leaves_[from_] = &context.stored;
    leaves_[to_] = context.wanted;
    for (const Side side : kBothSides) {
      if (leaves_[side] != nullptr) stacks_[side] = names_.Find(side, *leaves_[side]);
    }
  }

  bool knows_sources() const { return leaves_.source != nullptr; }
  bool has_sources() const { return !stacks_.source.empty(); }

  RuleUses Find() {
    for (const Side side : {from_, to_}) {
      if (leaves_[side] != nullptr && stacks_[side].empty()) FailUnmatched(side);
    }
    for (const auto& [carried, stack] : stacks_[from_]) {
      if (leaves_[to_] == nullptr || stacks_[to_].contains(carried)) {
        Use(carried);
        continue;
      }
      const std::string reason = fmt::format("{} would make {}, which {} lacks", text_,
                                             FirstName(to_, carried), leaves_[to_]->what());
      uses_.untaken.push_back(AllOf(stack, reason));
    }
    if (uses_.made.empty()) {
      Fail(ErrorCode::kMismatch, "{}, and makes nothing else", uses_.untaken[0].reason);
    }
    for (const auto& [carried, stack] : stacks_[to_]) {
      if (stacks_[from_].contains(carried)) continue;
      uses_.unmade.push_back(
          AllOf(stack, fmt::format("{} meets a gap: {} lacks {}", text_, context_.stored.what(),
                                   FirstName(from_, carried))));
    }
    WarnOfUnknownPadding();
    return std::move(uses_);
  }

 private:
  std::string FirstName(Side side, const Dims& carried) const {
    return Printable(names_.NameAt(side, carried, Dims(names_.stacking(side) + 1)));
  }

  [[noreturn]] void FailUnmatched(Side side) const {
    const NamedLeaves& leaves = *leaves_[side];
    const std::string name = FirstName(side, Dims(names_.carried()));
    const auto is_related = [&](std::string_view other) {
      return other.ends_with("." + name) || name.ends_with(fmt::format(".{}", other));
    };
    const std::vector<size_t> near =
        LikelyMeant(name, leaves.names(), std::max<size_t>(2, name.size() / 4), is_related);
    std::string hint;
    if (side == from_ && !names_.Find(to_, leaves).empty()) {
      hint = context_.options.backward
                 ? ". It has the rule's source, and an export runs rules backward"
                 : ". It has the rule's target; to run rules backward, export";
    } else if (!near.empty()) {
      hint = fmt::format(". It has {}, which is {}", Printable(leaves.names()[near[0]]),
                         Describe(leaves[near[0]]));
    }
    Fail(ErrorCode::kMismatch, "{} matches nothing: {} has no {}{}", text_, leaves.what(), name,
         hint);
  }

  void WarnOfUnknownPadding() const {
    if (!rule_.pad || !lacks_shapes_ || crops_) return;
    Log(LogLevel::kWarning,
        context_.options.backward
            ? text_ + " keeps any padding, since there is no template to say where that begins."
            : text_ + " pads nothing, since there is no target with a shape to say how far.");
  }

  // A bare sharding has no shape to go by.
  bool HasShapes(Side side, const Stack& stack) const {
    return side == from_ || std::ranges::none_of(stack, [&](const auto& member) {
             return (*context_.options.wanted)[member.second].any_array;
           });
  }

  // For a message. A side that is not whole shows its first array.
  std::string ShapesText(const Dims& carried, const LayoutQuestion& question) const {
    std::vector<std::string> sides;
    for (const Side side : kBothSides) {
      if (!stacks_[side].contains(carried)) continue;
      const Stack& stack = stacks_[side].at(carried);
      if (!HasShapes(side, stack)) continue;
      const Leaf& first = (*leaves_[side])[stack.begin()->second];
      const std::optional<StackShape>& shape = question.known[side];
      sides.push_back(fmt::format(
          "{}{}: {} in {}", Printable(NameOf(first.path)), stack.size() > 1 ? " etc." : "",
          shape ? StackText(*shape) : Describe(first), leaves_[side]->what()));
    }
    return Abridged(sides, sides.size(), "; ");
  }

  void Use(const Dims& carried) {
    LayoutQuestion question{{names_.stacking(Side::kSource), names_.stacking(Side::kTarget)},
                            names_.carried()};
    question.resizes = context_.options.match.resizes;
    const auto explained = [&](const Error& error) {
      return Explained(error, text_ + ": ", fmt::format(" [{}]", ShapesText(carried, question)));
    };
    try {
      for (const Side side : kBothSides) {
        if (leaves_[side] == nullptr || !HasShapes(side, stacks_[side].at(carried))) continue;
        question.known[side] =
            names_.ShapeOf(side, carried, stacks_[side].at(carried), *leaves_[side]);
      }
      std::optional<Error> remainder;
      const RuleLayout layout = LayOutMost(question, remainder);
      if (remainder) {
        Remainder rest = AllOf(stacks_.source.at(carried), explained(*remainder).what());
        rest.leaves.erase(rest.leaves.begin(),
                          rest.leaves.begin() + std::ssize(layout.sides.source.frames));
        (from_ == Side::kSource ? uses_.untaken : uses_.unmade).push_back(std::move(rest));
      }
      Make(carried, layout.sides[to_], Take(carried, layout));
      uses_.end_of_first = std::max(
          uses_.end_of_first, skipped_ + names_.EndOfFirst(carried, layout.sides.source.counts));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kMismatch) throw;
      throw explained(error);
    }
  }

  // With all the sources, or else with as many as fit. `remainder` then says why not with all.
  RuleLayout LayOutMost(LayoutQuestion question, std::optional<Error>& remainder) const {
    for (;; --question.known.source.value().counts[0]) {
      try {
        return LayOutRule(rule_, names_.axes(), question);
      } catch (const Error& error) {
        if (!remainder) remainder = error;
      }
      CheckInterrupt();
      if (!names_.first_stacks() || !question.known.source ||
          question.known.source->counts[0] == 1) {
        throw Error(*remainder);
      }
    }
  }

  std::shared_ptr<const RuleInputs> Take(const Dims& carried, const RuleLayout& layout) {
    const SideLayout& side = layout.sides[from_];
    RuleInputs taken{text_, side.counts, {}, layout.order[from_]};
    const Affine affine{rule_.scale, rule_.offset, context_.options.backward};
    for (const auto& [key, index] : stacks_[from_].at(carried)) {
      if (taken.inputs.size() == side.frames.size()) break;
      const Leaf& leaf = context_.stored[index];
      if (affine.changes_values() && ClassOf(leaf.array.zarr.dtype) != DTypeClass::kFloating) {
        Fail(ErrorCode::kMismatch, "`scale` and `offset` are for floating types, and not for {}",
             NameOf(leaf.array.zarr.dtype));
      }
      const Frame& frame = side.frames[taken.inputs.size()];
      crops_ |= frame.Shape() != leaf.array.zarr.shape;
      taken.inputs.push_back({leaf, {frame, affine}});
      uses_.taken.push_back(index);
    }
    return std::make_shared<const RuleInputs>(std::move(taken));
  }

  // The one that the result is known to need, if any.
  DType DTypeOf(const RuleInputs& from, const Leaf* wanted) const {
    std::optional<DType> chosen = context_.options.backward ? std::nullopt : rule_.dtype;
    if (wanted != nullptr &&
        wanted->array.zarr.dtype != chosen.value_or(wanted->array.zarr.dtype)) {
      Fail(ErrorCode::kMismatch, "its dtype is not the target's, {}",
           NameOf(wanted->array.zarr.dtype));
    }
    if (wanted != nullptr) chosen = wanted->array.zarr.dtype;
    const DType first = from.inputs[0].leaf.array.zarr.dtype;
    for (const RuleInputs::Input& input : from.inputs) {
      const DType own = input.leaf.array.zarr.dtype;
      if (chosen ? CanBecome(own, *chosen) : own == first) continue;
      Fail(ErrorCode::kMismatch, "{} is {}, {} {}", Printable(NameOf(input.leaf.path)), NameOf(own),
           chosen ? "which cannot be cast to" : "and nothing says whether to cast it to",
           NameOf(chosen.value_or(first)));
    }
    return chosen.value_or(first);
  }

  void Make(const Dims& carried, const SideLayout& side,
            const std::shared_ptr<const RuleInputs>& from) {
    const Grid positions(side.counts, Dims(side.counts.size(), 1));
    const size_t parts = side.frames.size() / positions.size();
    const Stack none;
    const Stack& wanted = leaves_[to_] != nullptr ? stacks_[to_].at(carried) : none;
    const bool has_shapes = HasShapes(to_, wanted);
    lacks_shapes_ |= leaves_[to_] == nullptr || !has_shapes;
    const Array& first = from->inputs[0].leaf.array;
    const auto lost = std::ranges::find_if(
        from->inputs, [](const RuleInputs::Input& input) { return !input.leaf.lost.empty(); });
    for (size_t i = 0; i < side.frames.size(); ++i) {
      Dims key = positions.Position(static_cast<int64_t>(i / parts));
      key.push_back(static_cast<int64_t>(i % parts));
      const Leaf* like = wanted.contains(key) ? &(*leaves_[to_])[wanted.at(key)] : nullptr;
      const std::string name = names_.NameAt(to_, carried, key);
      Leaf leaf{.path = like != nullptr ? like->path : Path{Key(name)}, .kind = LeafKind::kArray};
      if (lost != from->inputs.end()) leaf.lost = lost->leaf.lost;
      if (!has_shapes) like = nullptr;

      Array& array = leaf.array;
      array.derivation = std::make_shared<const Derivation>(Derivation{from, side.frames[i]});
      ZarrArray& zarr = array.zarr;
      zarr = {.dtype = DTypeOf(*from, like), .shape = side.frames[i].Shape()};
      if (rule_.pad && to_ == Side::kTarget && like != nullptr) {
        std::ranges::transform(zarr.shape, like->array.zarr.shape, zarr.shape.begin(),
                               std::ranges::max);
      }
      zarr.chunk_shape = TileShape(*array.derivation,
                                   static_cast<int64_t>(kDerivedTileBytes / ItemSize(zarr.dtype)));
      const bool keeps_form = zarr.shape.empty() || first.form == ArrayForm::kJax;
      array.form = keeps_form ? first.form : ArrayForm::kNumpy;
      if (!rule_.axes && !rule_.join) array.key_impl = first.key_impl;
      uses_.made.push_back({name, std::move(leaf)});
    }
  }

  const Rule& rule_;
  std::string text_;
  const RuleContext& context_;
  Side from_;
  Side to_;
  RuleNames names_;
  int64_t skipped_;
  BySide<const NamedLeaves*> leaves_{};  // Null for a side that is not known.
  BySide<std::map<Dims, Stack>> stacks_;
  bool crops_ = false;
  bool lacks_shapes_ = false;  // Of what is made: there is no target, or only a sharding.
  RuleUses uses_;
};

}  // namespace

RuleUses FindUses(const Rule& rule, const RuleContext& context, int64_t earlier_end) {
  if (earlier_end == 0) return UseFinder(rule, context, 0).Find();
  UseFinder remainder(rule, context, earlier_end);
  if (remainder.has_sources()) return remainder.Find();
  RuleUses again = UseFinder(rule, context, 0).Find();
  // With no template to count the sources, a tie is what makes the same ones as the earlier rule.
  return remainder.knows_sources() || again.end_of_first == earlier_end ? again : remainder.Find();
}

}  // namespace shardkeep
