#include "base/error.h"

#include <stdexcept>

namespace shardkeep {

// Throws rather than aborts: the host process holds a training state that may still be saved.
void CheckFailed(const char* condition, const char* file, int line) {
  throw std::logic_error(fmt::format("bug in shardkeep, please report it: `{}` is false at {}:{}",
                                     condition, file, line));
}

}  // namespace shardkeep
