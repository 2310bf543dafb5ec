#include "array/blosc_scratch.h"

#include <array>
#include <cstddef>

namespace shardkeep {

void LetBloscReuseScratch() {
  constexpr size_t kCachedPerSize = 7;
  constexpr size_t kSizeStep = 16;
  constexpr size_t kLongestSliver = 104;
  for (size_t size = 24; size <= kLongestSliver; size += kSizeStep) {
    std::array<void* volatile, kCachedPerSize> pieces{};  // Volatile, so that the calls are made.
    for (auto& piece : pieces) piece = operator new(size);
    for (void* piece : pieces) operator delete(piece);
  }
}

}  // namespace shardkeep
