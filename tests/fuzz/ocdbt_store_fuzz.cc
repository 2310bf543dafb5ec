// The input is an archive of one store.

#include "base/error.h"
#include "harness.h"
#include "ocdbt/reader.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) {
  const ocdbt::Table table = ocdbt::ReadIndex(Unpack(input)).table;
  for (size_t i = 0; i < table.entries.size(); ++i) {
    const auto& [key, value] = table.entries[i];
    SK_CHECK(i == 0 || table.entries[i - 1].key < key);
    SK_CHECK(value.inline_bytes || value.file < table.files.size());
  }
}

}  // namespace shardkeep::fuzz
