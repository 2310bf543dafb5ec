#include "base/random.h"

#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"

namespace shardkeep {

std::string RandomHex(size_t digits) {
  std::string text(digits, '\0');
  SK_CHECK(getentropy(text.data(), text.size()) == 0);
  for (char& c : text) c = "0123456789abcdef"[c & 0xf];
  return text;
}

}  // namespace shardkeep
