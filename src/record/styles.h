// A style (ItemStyle) is how a program written for Orbax asked for an item to be stored. It may
// bring attached files, which the record lists by size and checksum but cannot make again. These
// functions look both up, check attached files, and encode both for the record.

#pragma once

#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "tree/contents.h"

namespace shardkeep {

// The item that holds `leaf`: "" outside a step.
std::string_view ItemOf(const Contents& contents, const Leaf& leaf);

// The default for an item that has no style of its own.
const ItemStyle& StyleOf(const Contents& contents, std::string_view item);

// The attached files that custom handlers wrote.
std::vector<FileDigest> CustomFiles(const Contents& contents);

// Whether `file`, below `directory`, has its size and checksum. Reads it in bounded memory.
bool IsIntact(const Location& directory, const FileDigest& file);
FileDigest DigestOf(const Location& directory, const FileInfo& file);

void WriteDigests(ByteWriter& out, const std::vector<FileDigest>& files);
std::vector<FileDigest> ReadDigests(ByteReader& in);

// The optional end of a record: the styles and the attached files. Nothing if there is no style.
void WriteStyles(ByteWriter& out, const Contents& contents);
void ReadStyles(ByteReader& in, Contents& contents);

}  // namespace shardkeep
