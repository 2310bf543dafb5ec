// An array that a rule makes of others is never held whole. Its leaf has a Derivation in place of
// chunks, and whoever wants a box of it calls InputsOf to learn which parts of which stored arrays
// go where in that memory.

#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "array/transform.h"
#include "array/view.h"
#include "tree/tree.h"

namespace shardkeep {

// The arrays that a rule takes together, such as one weight of every layer.
struct RuleInputs {
  struct Input {
    Leaf leaf;
    Transform transform;
  };

  std::string rule;           // As RuleText gives it.
  Dims counts;                // Along each placeholder.
  std::vector<Input> inputs;  // In C order of `counts`, and then by the parts of a join.
  // For each factor in the inputs' frames, its position in the frames of what is made of them.
  std::vector<size_t> order;
};

struct Derivation {
  std::shared_ptr<const RuleInputs> from;
  Frame frame;
};

// What one stored array gives to some memory. CopyInto takes the transform and the view.
struct InputPart {
  const RuleInputs::Input* input = nullptr;
  View into;
};

// The parts that fill `into`, a box of the derived array. It clears the padding itself.
std::vector<InputPart> InputsOf(const Derivation& derivation, const View& into, size_t item_size);

// The shape of boxes of the derived array that each come from about so many consecutive elements of
// the inputs. Going through the array in such tiles reads each stored chunk about once.
Dims TileShape(const Derivation& derivation, int64_t elements);

// Cuts an array short, or pads it with zeros, to another shape of the same rank.
void Resize(Leaf& leaf, const Dims& shape);

// "l.0.w ... l.29.w: 30 of float32 (4, 8)".
std::string InputsText(const RuleInputs& from);

}  // namespace shardkeep
