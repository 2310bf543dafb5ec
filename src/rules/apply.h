// Applies rules for weights to an opened checkpoint, after any selection and before a load or a
// tool reads it. Only the Checkpoint in memory changes: the arrays that the rules take give way to
// leaves with a Derivation, which are read like any other. So every mistake shows before any data
// moves.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "rules/rule.h"
#include "tree/contents.h"
#include "tree/match.h"

namespace shardkeep {

struct RuleOptions {
  // For an export: the checkpoint has the rules' targets, and their sources are to be made.
  bool backward = false;
  // What is wanted in the end, if that is known: a load's target, or an export's template. The
  // new leaves then have their paths, and the caller goes on with MatchTargets.
  const std::vector<Target>* wanted = nullptr;
  MatchOptions match;
};

// A leaf that has no place in an export, because it is another leaf over again.
struct TiedLeaf {
  std::string name;  // Of the tensor that both make.
  Leaf leaf;         // Laid out as that tensor. Whoever exports must check that they are equal.
};

// Without `wanted`, the new leaves are nested by the dots in their names, unless it is `backward`.
//
// kMismatch names the rule and the shapes: it matches nothing, a stack has a gap, sizes do not
// fit, or a tensor is used twice, or fits a rule's name and is not used at all.
std::vector<TiedLeaf> ApplyRules(std::span<const Rule> rules, const RuleOptions& options,
                                 Checkpoint& checkpoint);

// The lines of a dry run that say where `result` comes from. With no `origin` it keeps its value.
std::string PlanEntry(const Leaf& result, const Leaf* origin);

}  // namespace shardkeep
