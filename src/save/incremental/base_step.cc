#include "save/incremental/base_step.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "record/record_reader.h"

namespace shardkeep {
namespace {

// `stored` is a chunk with its padding.
bool IsIntact(std::string_view stored, uint64_t length) {
  const std::string_view checked = stored.substr(0, length - kCrcBytes);
  return ByteReader(stored.substr(checked.size())).U32() == Crc32c(checked) &&
         stored.find_first_not_of('\0', length) == std::string_view::npos;
}

}  // namespace

bool TryToShare(const Location& base, const std::function<void()>& attempt) {
  try {
    attempt();
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    Log(LogLevel::kWarning,
        fmt::format("writing anew what cannot be shared with {}: {}", base.Shown(), error.what()));
    return false;
  }
}

std::string IdOf(const BaseStep& base) {
  std::string id = base.id;
  if (!base.location || !id.empty()) return id;
  TryToShare(*base.location, [&] {
    std::vector<Problem> ignored;
    if (const std::optional<Record> record = ReadRecord(*base.location, ignored)) id = record->id;
  });
  return id;
}

bool CanShareWith(BaseStep& base, const OwnFiles& own, std::string_view item,
                  const Location& step) {
  if (base.can_link) return *base.can_link;
  const std::string original = own.At(own.Beside(item, "probe"));
  const std::string link = own.At(own.Beside(item, "link"));
  own.store().Put(original, "\n", PutMode::kUnseen);
  const bool works = own.store().Link(original, link);
  own.store().Remove(link);
  own.store().Remove(original);
  if (!works) {
    Log(LogLevel::kWarning,
        fmt::format("{} allows no {}, so every step is written in full", step.Parent().Shown(),
                    own.store().abilities().hard_links ? "hard links" : "copies on the server"));
  }
  base.can_link = works;
  return works;
}

HashFile ReadHashes(const OwnFiles& base, std::string_view item) {
  HashFile hashes;
  TryToShare(base.directory, [&] {
    try {
      hashes = DecodeHashFile(base.store().Get(base.At(base.Hashes(item)), kMaxRecordBytes));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
    }
  });
  return hashes;
}

std::string StampOf(const FileInfo& info) {
  return info.version.empty() ? std::to_string(info.modified_ns) : info.version;
}

void CheckChunks(const Location& file, std::vector<ChunkRef> chunks, uint64_t read_bytes) {
  std::ranges::sort(chunks, {}, &ChunkRef::offset);
  const std::unique_ptr<FileReader> reader = file.store->OpenReader(file.path);
  Buffer space;
  for (auto first = chunks.begin(); first != chunks.end(); CheckInterrupt()) {
    const uint64_t begin = first->offset;
    uint64_t end = EndOf(*first);
    auto last = first + 1;
    for (; last != chunks.end() && EndOf(*last) - begin <= read_bytes; ++last) {
      end = std::max(end, EndOf(*last));
    }
    const MutableBytes read = space.Reserve(end - begin);
    reader->ReadInto(begin, read);
    for (; first != last; ++first) {
      const uint64_t size = first->length + first->padding;
      if (IsIntact(AsText(read).substr(first->offset - begin, size), first->length)) continue;
      Fail(ErrorCode::kCorrupt,
           "the chunk at byte {} of {} is damaged. Run `shardkeep verify` on the run's older steps",
           first->offset, file.Shown());
    }
  }
}

}  // namespace shardkeep
