// What to tell a user whose target has a leaf in another shape than the checkpoint has it.

#pragma once

#include <string>

#include "array/box.h"

namespace shardkeep {

// The rule for weights, or the option of a load, that would turn the stored shape into the wanted
// one, as it is written in Python. Empty if none is likely to be what was meant.
std::string ShapeAdvice(const std::string& target, const std::string& source, const Dims& stored,
                        const Dims& wanted, bool can_resize);

}  // namespace shardkeep
