#include "base/error.h"

#include <stdexcept>

namespace shardkeep {

Error Explained(const Error& error, const std::string& before, const std::string& after) {
  return {error.code(), before + error.what() + after, error.error_number()};
}

std::string BugText(const std::exception& exception) {
  return fmt::format("bug in shardkeep, please report it: {}", exception.what());
}

// Throws rather than aborts: the host process holds a training state that may still be saved.
void CheckFailed(const char* condition, const char* file, int line) {
  throw std::logic_error(fmt::format("`{}` is false at {}:{}", condition, file, line));
}

}  // namespace shardkeep
