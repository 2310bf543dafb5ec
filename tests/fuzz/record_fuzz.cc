// The input is a _SHARDKEEP file, or the body that such a file holds compressed.

#include <algorithm>

#include "base/crc32c.h"
#include "base/zstd.h"
#include "formats/orbax/index/index_files.h"
#include "harness.h"
#include "record/leaf_codec.h"
#include "record/record.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// Turns a whole record into its body first, so that a mutation changes one field.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  using shardkeep::fuzz::kRecordMagic;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const size_t head = kRecordMagic.size() + 1;
  if (seed % 2 == 0 && input.starts_with(kRecordMagic) && size > head + shardkeep::kCrcBytes) {
    shardkeep::fuzz::Tolerate([&] {
      const std::string body = shardkeep::ZstdDecompress(
          input.substr(head, size - head - shardkeep::kCrcBytes), max_size);
      std::ranges::copy(body, data);
      size = body.size();
    });
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

namespace shardkeep::fuzz {

void TestInput(std::string_view input) {
  ByteWriter whole;
  if (input.starts_with(kRecordMagic)) {
    whole.Raw(input);
  } else {
    whole.Raw(kRecordMagic);
    whole.Varint(1 + input.size() % kNewestFormatVersion);
    whole.Raw(ZstdCompress(input));
    whole.U32(0);
  }
  const Record record = DecodeRecord(WithChecksumsFixed(whole.Take()));
  Require([&] { DecodeRecord(EncodeRecord(record, record.index_files)); });
  MakeIndexFiles(record);
}

}  // namespace shardkeep::fuzz
