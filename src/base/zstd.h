// Zstandard compression of metadata, such as the record and OCDBT nodes. The compression of array
// chunks is in array/codec.h.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct ZSTD_CCtx_s;

namespace shardkeep {

// Makes one zstd frame, at a level that suits metadata, from input that comes in parts.
class ZstdCompressor {
 public:
  ZstdCompressor();

  void Add(std::string_view raw) { Compress(raw, /*ends=*/false); }
  // Adds the last part, and returns the frame.
  std::string Finish(std::string_view raw);

  uint64_t raw_bytes() const { return raw_bytes_; }

 private:
  void Compress(std::string_view raw, bool ends);

  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> context_;
  std::string frame_;
  uint64_t raw_bytes_ = 0;
};

inline std::string ZstdCompress(std::string_view raw) { return ZstdCompressor().Finish(raw); }

// Adds a frame that every decoder skips, and from which ZstdAttachment gives `text` back.
void ZstdAttach(std::string& stored, std::string_view text);
// `stored` has been decoded. Empty unless that frame follows its first.
std::string ZstdAttachment(std::string_view stored);

// Brings `stored` to at least `size` bytes with a frame that every decoder skips.
void ZstdPad(std::string& stored, uint64_t size);

// Decodes frames that may omit their content size, and spends the result's size from the Budget
// before it takes the memory. Damage or more than `max_bytes` of output is kCorrupt.
std::string ZstdDecompress(std::string_view stored, uint64_t max_bytes);

}  // namespace shardkeep
