#include "tier/step_store.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <utility>

#include "base/buffer.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "record/record.h"
#include "record/styles.h"
#include "store/read_only_store.h"

namespace shardkeep {
namespace {

// One copy of one file.
struct FilePlace {
  ReadSource source = ReadSource::kStorage;
  Location file;        // Unless a peer has it.
  std::string address;  // Of that peer.
  std::string name;
};

// Reads from the first of `places` that works, and stays with that one.
class PlacesReader final : public FileReader {
 public:
  PlacesReader(std::vector<FilePlace> places, std::shared_ptr<Peers> peers,
               std::function<void(const std::string&)> on_fallback)
      : places_(std::move(places)),
        peers_(std::move(peers)),
        on_fallback_(std::move(on_fallback)) {}

  void Read(uint64_t offset, std::span<const MutableBytes> parts) override {
    std::string faults;
    for (size_t i = current_; i < places_.size(); ++i) {
      const FilePlace& place = places_[i];
      try {
        place.source == ReadSource::kPeer ? peers_->Read(place.address, place.name, offset, parts)
                                          : Opened(i)->Read(offset, parts);
        if (current_.exchange(i) != i) on_fallback_(faults);
        return;
      } catch (const Error& error) {
        const bool is_durable = place.source == ReadSource::kStorage;
        if (error.code() == ErrorCode::kCancelled ||
            (is_durable && error.code() == ErrorCode::kStorage)) {
          throw;
        }
        const bool names_peer =
            place.source == ReadSource::kPeer && error.code() != ErrorCode::kPeer;
        faults +=
            fmt::format("{}{}{}", faults.empty() ? "" : "; ",
                        names_peer ? fmt::format("at {}, ", place.address) : "", error.what());
      }
    }
    Fail(ErrorCode::kCorrupt, "{}", faults.empty() ? "no host has it" : faults);
  }

  uint64_t PreferredAlignment(uint64_t offset, uint64_t size) override {
    const size_t i = current_;
    if (i >= places_.size() || places_[i].source == ReadSource::kPeer) return 1;
    try {
      return Opened(i)->PreferredAlignment(offset, size);
    } catch (const Error&) {
      return 1;  // Read meets the same, and goes on to the next place.
    }
  }

  ReadSource SourceOf(uint64_t /*offset*/) const override { return places_.at(current_).source; }

 private:
  std::shared_ptr<FileReader> Opened(size_t i) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<FileReader>& reader = opened_[i];
    if (!reader) reader = places_[i].file.store->OpenReader(places_[i].file.path);
    return reader;
  }

  std::vector<FilePlace> places_;
  std::shared_ptr<Peers> peers_;
  std::function<void(const std::string&)> on_fallback_;
  std::atomic<size_t> current_ = 0;
  std::mutex mutex_;
  std::map<size_t, std::shared_ptr<FileReader>> opened_;
};

// Its root holds the one step. What is in that, and how large, is known from the record.
class StepStore final : public ReadOnlyStore, public std::enable_shared_from_this<StepStore> {
 public:
  explicit StepStore(StepPlaces places)
      : places_(std::move(places)),
        is_durable_(!step().durable_name.empty()),
        is_whole_(step().is_whole()),
        name_(is_durable_ ? step().durable_name : std::to_string(step().number)),
        root_(is_durable_ ? places_.durable_run : places_.folder.location()) {}

  Location Open() {
    const Record record = ReadStepRecord();
    for (const DataFile& file : record.files) files_[JoinPath(name_, file.path)] = {file.size};
    for (const auto* listed : {&record.index_files, &record.attached}) {
      for (const FileDigest& file : *listed) {
        files_[JoinPath(name_, file.path)] = {file.size, file.crc};
      }
    }
    for (const std::string_view name : {kRecordName, kRecordCopyName}) {
      files_[JoinPath(name_, name)] = {record_.size()};
    }
    const std::vector<FileDigest> custom = CustomFiles(record);
    if (!is_durable_) FetchForHandlers(record, custom);
    for (const FileDigest& file : custom) files_[JoinPath(name_, file.path)].is_read_by_path = true;
    return {shared_from_this(), name_};
  }

  StoreTraits traits() const override {
    StoreTraits traits = is_whole_ ? StoreTraits() : root_.store->traits();
    traits.abilities = {.answers_quickly = traits.abilities.answers_quickly};
    return traits;
  }

  std::string Url(const std::string& path) const override { return (root_ / path).Url(); }

  bool IsRemote(const std::string& path) const override {
    if (is_whole_ || !root_.store->IsRemote(root_.path)) return false;
    return !files_.contains(path) || PlacesOf(path).size() == 1;
  }

  std::optional<FileInfo> Stat(const std::string& path) override {
    const std::string name(BaseName(path));
    if (const auto file = files_.find(path); file != files_.end()) {
      return FileInfo{name, false, file->second.size};
    }
    const auto below = files_.lower_bound(path + "/");
    if (path.empty() || (below != files_.end() && below->first.starts_with(path + "/"))) {
      return FileInfo{name, true};
    }
    return std::nullopt;
  }

  std::vector<FileInfo> List(const std::string& directory, std::string_view prefix) override {
    const std::string above = directory.empty() ? "" : directory + "/";
    const std::string start = above + std::string(prefix);
    std::map<std::string_view, FileInfo> entries;
    for (auto file = files_.lower_bound(start);
         file != files_.end() && file->first.starts_with(start); ++file) {
      const std::string_view rest = std::string_view(file->first).substr(above.size());
      const std::string_view name = TopName(rest);
      entries[name] = {std::string(name), name != rest, name == rest ? file->second.size : 0};
    }
    std::vector<FileInfo> listing;
    listing.reserve(entries.size());
    for (auto& [name, entry] : entries) listing.push_back(std::move(entry));
    return listing;
  }

  std::string Get(const std::string& path, uint64_t max_bytes) override {
    const Known& file = KnownAt(path);
    CheckFileSize(Url(path), file.size, max_bytes);
    if (path == JoinPath(name_, kRecordName) || path == JoinPath(name_, kRecordCopyName)) {
      return record_;
    }
    std::string bytes(file.size, '\0');
    FromAnyPlace(path, [&](FileReader& reader) {
      reader.ReadInto(0, AsMutableBytes(bytes));
      if (file.crc && *file.crc != Crc32c(bytes)) FailChecksum();
    });
    return bytes;
  }

  std::unique_ptr<FileReader> OpenReader(const std::string& path) override {
    KnownAt(path);
    return ReaderOf(PlacesOf(path));
  }

  std::unique_ptr<FileReader> OpenPlace(const std::string& path, size_t place) override {
    const std::vector<FilePlace> places = PlacesOf(path);
    return place < places.size() ? ReaderOf({places[place]}) : nullptr;
  }

  void NoteDamage(const std::string& path) override {
    WarnOfFallback(fmt::format("a copy of {} is damaged", Printable(path)));
  }

 private:
  struct Known {
    uint64_t size = 0;
    std::optional<uint32_t> crc;
    bool is_read_by_path = false;  // Then the copy at its Url is the only one that matters.
  };

  const LocalStep& step() const { return places_.step; }

  [[noreturn]] static void FailChecksum() {
    Fail(ErrorCode::kCorrupt, "its checksum does not match");
  }

  const Known& KnownAt(const std::string& path) const {
    const auto file = files_.find(path);
    if (file == files_.end()) {
      Fail(ErrorCode::kNotFound, "there is no file {}", Printable(Url(path)));
    }
    return file->second;
  }

  void WarnOfFallback(const std::string& why) {
    if (has_warned_.exchange(true)) return;
    Log(LogLevel::kWarning,
        fmt::format("reading parts of local step {} from another copy: {}", step().number, why));
  }

  std::vector<FilePlace> PlacesOf(const std::string& path) const {
    const FilePlace at_url{is_durable_ ? ReadSource::kStorage : ReadSource::kLocal, root_ / path};
    const auto known = files_.find(path);
    if (known != files_.end() && known->second.is_read_by_path) return {at_url};

    const std::string inside = path.substr(name_.size() + 1);
    const auto share = static_cast<size_t>(step().ShareOf(inside));
    std::vector<FilePlace> places;
    for (size_t i = 0; share < step().holders.size() && i < step().holders[share].size(); ++i) {
      const std::vector<int>& holders = step().holders[share];
      const int host = holders[(i + places_.rank) % holders.size()];
      if (host == places_.hosts->HostOf(places_.rank)) {
        places.insert(places.begin(),
                      {ReadSource::kLocal, places_.folder.StepAt(step().number) / inside});
      } else {
        places.push_back({.source = ReadSource::kPeer,
                          .address = places_.hosts->AddressOf(host, places_.rank),
                          .name = fmt::format("{}/{}", step().number, inside)});
      }
    }
    if (is_durable_) places.push_back(at_url);
    return places;
  }

  std::unique_ptr<FileReader> ReaderOf(std::vector<FilePlace> places) {
    return std::make_unique<PlacesReader>(
        std::move(places), places_.peers,
        [self = shared_from_this()](const std::string& why) { self->WarnOfFallback(why); });
  }

  // Has `read` read each copy in turn, until it finds one intact.
  void FromAnyPlace(const std::string& path, const std::function<void(FileReader&)>& read) {
    std::string fault = "no host has it";
    for (size_t place = 0; const auto reader = OpenPlace(path, place); ++place) {
      try {
        read(*reader);
        if (place > 0) WarnOfFallback(fmt::format("{}: {}", Printable(path), fault));
        return;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::kCorrupt) throw;
        fault = error.what();
      }
    }
    Fail(ErrorCode::kCorrupt, "no copy of {} is intact: {}", Printable(path), fault);
  }

  Record ReadStepRecord() {
    std::optional<Record> record;
    for (const std::string_view name : {kRecordName, kRecordCopyName}) {
      const std::string path = JoinPath(name_, name);
      const auto decode = [&] {
        record = DecodeRecord(record_);
        if (record->id != step().id) Fail(ErrorCode::kCorrupt, "it is of another save");
      };
      try {
        if (step().holders.at(0).empty()) {
          record_ = root_.store->Get((root_ / path).path, kMaxRecordBytes);
          decode();
          break;
        }
        CheckFileSize(Url(path), step().record_bytes, kMaxRecordBytes);
        record_.resize(step().record_bytes);
        FromAnyPlace(path, [&](FileReader& reader) {
          reader.ReadInto(0, AsMutableBytes(record_));
          decode();
        });
        break;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::kCorrupt || name == kRecordCopyName) throw;
      }
    }
    return std::move(*record);
  }

  void FetchForHandlers(const Record& record, const std::vector<FileDigest>& files) {
    const Location own = root_ / name_;
    try {
      for (const auto& [item, style] : record.styles) {
        if (style.custom) MakeDirectories(own / item);
      }
      ParallelFor(files.size(), own.store->traits().parallelism, [&](size_t i, int /*worker*/) {
        if (!IsIntact(own, files[i])) FetchForHandler(files[i]);
      });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kStorage) throw;
      Fail(ErrorCode::kCorrupt, "its handlers' files cannot be brought here: {}", error.what());
    }
  }

  void FetchForHandler(const FileDigest& file) {
    FromAnyPlace(JoinPath(name_, file.path), [&](FileReader& reader) {
      places_.folder.PutFile(step().number, file.path, file.size, [&](FileWriter& writer) {
        Buffer space;
        uint32_t crc = 0;
        for (uint64_t done = 0; done < file.size; done += kMaxExtentBytes) {
          const MutableBytes block = space.Reserve(std::min(file.size - done, kMaxExtentBytes));
          reader.ReadInto(done, block);
          crc = Crc32c(block, crc);
          writer.Append(block);
        }
        if (crc != file.crc) FailChecksum();
      });
    });
  }

  const StepPlaces places_;
  const bool is_durable_;
  const bool is_whole_;
  const std::string name_;
  const Location root_;  // What its paths are called after.
  std::string record_;
  std::map<std::string, Known> files_;
  std::atomic<bool> has_warned_ = false;
};

}  // namespace

Location OpenLocalStep(StepPlaces places) {
  return std::make_shared<StepStore>(std::move(places))->Open();
}

}  // namespace shardkeep
