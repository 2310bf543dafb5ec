// What one rule takes from a checkpoint and what it makes of that, in either direction. ApplyRules
// calls FindUses for each rule in turn, and checks that the results agree with one another.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "rules/apply.h"
#include "rules/stacks.h"

namespace shardkeep {

struct RuleContext {
  const RuleOptions& options;
  const NamedLeaves& stored;
  const NamedLeaves* wanted;  // Of `options.wanted`, or null.
};

struct MadeLeaf {
  std::string name;
  Leaf leaf;  // It has the path of the wanted leaf, or else one key.
};

// Leaves that fit a rule's names, but that it does not take or does not make. Another rule must.
struct Remainder {
  std::vector<size_t> leaves;
  std::string reason;
};

struct RuleUses {
  std::vector<size_t> taken;  // Of the stored leaves.
  std::vector<MadeLeaf> made;
  std::vector<Remainder> untaken;  // Of the stored leaves.
  std::vector<Remainder> unmade;   // Of the wanted ones.
  int64_t end_of_first = 0;        // How far it has come along the first placeholder of its source.
};

// A rule takes as many sources along their first placeholder as fit. `earlier_end` is how far an
// earlier rule with the same source has come, or 0. If that left a remainder, this one takes it.
RuleUses FindUses(const Rule& rule, const RuleContext& context, int64_t earlier_end);

}  // namespace shardkeep
