#include "record/styles.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "base/budget.h"
#include "base/buffer.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "record/leaf_codec.h"
#include "record/record.h"
#include "tree/cost.h"

namespace shardkeep {
namespace {

// The flags of a style, from the lowest bit.
constexpr std::array kFlags = {&ItemStyle::custom, &ItemStyle::zarr2, &ItemStyle::chunk_files,
                               &ItemStyle::v1};

}  // namespace

std::string_view ItemOf(const Contents& contents, const Leaf& leaf) {
  return contents.has_items ? std::string_view(leaf.path[0].text()) : std::string_view();
}

const ItemStyle& StyleOf(const Contents& contents, std::string_view item) {
  static const ItemStyle kDefault;
  const auto found = contents.styles.find(item);
  return found == contents.styles.end() ? kDefault : found->second;
}

std::vector<FileDigest> CustomFiles(const Contents& contents) {
  std::vector<FileDigest> files;
  for (const FileDigest& file : contents.attached) {
    const std::string item =
        contents.styles.contains("") ? "" : file.path.substr(0, file.path.find('/'));
    if (StyleOf(contents, item).custom) files.push_back(file);
  }
  return files;
}

FileDigest DigestOf(const Location& directory, const FileInfo& file) {
  FileDigest digest{file.name};
  const Location location = directory / file.name;
  const std::unique_ptr<FileReader> reader = location.store->OpenReader(location.path);
  const uint64_t block_bytes = location.store->traits().read_bytes;
  for (Buffer space; digest.size < file.size; CheckInterrupt()) {
    const MutableBytes block = space.Reserve(std::min(file.size - digest.size, block_bytes));
    reader->ReadInto(digest.size, block);
    digest.crc = Crc32c(block, digest.crc);
    digest.size += block.size();
  }
  return digest;
}

bool IsIntact(const Location& directory, const FileDigest& file) {
  const std::optional<FileInfo> info = directory.store->Stat((directory / file.path).path);
  return info && !info->is_directory && info->size == file.size &&
         DigestOf(directory, {.name = file.path, .size = file.size}).crc == file.crc;
}

void WriteDigests(ByteWriter& out, const std::vector<FileDigest>& files) {
  out.Varint(files.size());
  for (const FileDigest& file : files) {
    out.String(file.path);
    out.Varint(file.size);
    out.U32(file.crc);
  }
}

std::vector<FileDigest> ReadDigests(ByteReader& in) {
  std::vector<FileDigest> files;
  std::unordered_set<std::string> paths;  // A repeated one would have its file read again.
  for (size_t left = in.Count(); left > 0; --left) {
    FileDigest file{ReadFilePath(in), in.Varint(), in.U32()};
    if (paths.insert(file.path).second) files.push_back(std::move(file));
  }
  return files;
}

void WriteStyles(ByteWriter& out, const Contents& contents) {
  if (contents.styles.empty()) return;
  out.Varint(contents.styles.size());
  for (const auto& [item, style] : contents.styles) {
    out.String(item);
    out.String(style.handler);
    out.String(style.json_name);
    uint64_t flags = 0;
    for (size_t bit = 0; bit < kFlags.size(); ++bit) flags |= uint64_t{style.*kFlags[bit]} << bit;
    out.Varint(flags);
  }
  WriteDigests(out, contents.attached);
}

void ReadStyles(ByteReader& in, Contents& contents) {
  if (in.remaining() == 0) return;
  for (size_t left = in.Count(); left > 0; --left) {
    Budget::Spend(kEntryCost);
    const std::string item(in.String());
    ItemStyle style{std::string(in.String()), std::string(in.String())};
    const uint64_t flags = in.Bounded((1U << kFlags.size()) - 1);
    for (size_t bit = 0; bit < kFlags.size(); ++bit) style.*kFlags[bit] = (flags >> bit & 1) != 0;
    if (!(contents.has_items ? IsItemName(item) : item.empty()) ||
        !(style.json_name.empty() || IsItemName(style.json_name))) {
      Fail(ErrorCode::kCorrupt, "the name of an item, or of its file, is not a file name");
    }
    contents.styles[item] = std::move(style);
  }
  contents.attached = ReadDigests(in);
  if (contents.attached.empty()) return;
  std::unordered_map<std::string_view, uint32_t> crcs;
  for (const FileDigest& file : contents.attached) crcs[file.path] = file.crc;
  for (DataFile& file : contents.files) {
    if (const auto found = crcs.find(file.path); found != crcs.end()) file.crc = found->second;
  }
}

}  // namespace shardkeep
