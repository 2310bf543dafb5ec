#include "tier/step_writer.h"

#include <algorithm>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "commit/commit.h"
#include "record/file_names.h"

namespace shardkeep {

class StepWriter::Tee final : public FileWriter {
 public:
  Tee(std::shared_ptr<StepWriter> step, std::string path, std::unique_ptr<FileWriter> first)
      : step_(std::move(step)), path_(std::move(path)), first_(std::move(first)) {}

  uint64_t Append(Bytes block) override {
    const uint64_t offset = first_ ? first_->Append(block) : size_.fetch_add(block.size());
    step_->Use(path_, [&](FileWriter& writer) {
      std::vector<Extent> extents;
      AddExtents(offset, block, extents);
      writer.WriteAt(offset, block);
      const std::lock_guard lock(step_->mutex_);
      std::ranges::copy(extents, std::back_inserter(step_->files_[path_].extents));
    });
    return offset;
  }

  void Finish() override {
    if (first_) first_->Finish();
    step_->Use(path_, [&](FileWriter& writer) {
      writer.Finish();
      const std::lock_guard lock(step_->mutex_);
      step_->files_[path_].writer.reset();
    });
  }

 private:
  std::shared_ptr<StepWriter> step_;
  std::string path_;
  std::unique_ptr<FileWriter> first_;
  std::atomic<uint64_t> size_ = 0;
};

StepWriter::StepWriter(LocalFolder folder, int64_t step, int rank, bool is_only_place)
    : folder_(std::move(folder)), step_(step), rank_(rank), is_only_place_(is_only_place) {}

// Under the mutex. The files are closed, since one that is open keeps its space.
void StepWriter::Stop(Error why) {
  if (!failure_) failure_ = std::move(why);
  for (auto& [path, file] : files_) file.writer.reset();
}

template <typename Action>
void StepWriter::Use(const std::string& path, Action action) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<FileWriter> writer = files_[path].writer;
  if (!writer) return;
  lock.unlock();
  try {
    action(*writer);
  } catch (const Error& error) {
    lock.lock();
    Stop(error);
  }
}

std::unique_ptr<FileWriter> StepWriter::Open(const std::string& path, uint64_t expected_bytes,
                                             std::unique_ptr<FileWriter> first) {
  // Held throughout, so that no file appears after the step has been given up and removed.
  const std::lock_guard lock(mutex_);
  try {
    if (const Location file = location() / path; !failure_) {
      MakeDirectories(file.Parent());
      files_[path].writer = file.store->OpenWriter(file.path, expected_bytes);
    }
  } catch (const Error& error) {
    Stop(error);
  }
  return std::make_unique<Tee>(shared_from_this(), path, std::move(first));
}

// Under the mutex. False if it has ended before.
bool StepWriter::End() {
  if (std::exchange(has_ended_, true)) return false;
  if (!is_only_place_) busy_ = {};
  changed_.notify_all();
  return true;
}

double StepWriter::SecondsBusy() {
  const std::lock_guard lock(mutex_);
  return busy_.Seconds();
}

void StepWriter::NoteCommitted(const Location& saved, const Contents& contents,
                               std::vector<DataFile> own_files) {
  const std::lock_guard lock(mutex_);
  if (!End()) return;
  saved_ = saved;
  id_ = contents.id;
  own_files_ = std::move(own_files);
  try {
    if (rank_ == 0 && !failure_) index_ = MakeIndexFiles(contents);
  } catch (const Error& error) {
    Stop(error);
  }
}

// A durable save reports its own failure.
void StepWriter::NoteFailed(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (End()) Stop(Error(is_only_place_ ? ErrorCode::kStorage : ErrorCode::kCancelled, reason));
}

void StepWriter::GiveUpIfUncommitted() {
  if (!is_only_place_) NoteFailed("a newer step takes its place");
}

// For a file that has not come through Open: a handler's own, or one that an incremental save has
// taken over from the step before.
ShareFile StepWriter::Adopt(const DataFile& file) const {
  ShareFile adopted{file.path};
  const auto read_all = [&](FileWriter* copy) {
    const std::unique_ptr<FileReader> reader = saved_.store->OpenReader((saved_ / file.path).path);
    Buffer space;
    for (uint64_t done = 0; done < file.size; CheckInterrupt()) {
      const MutableBytes block = space.Reserve(std::min(file.size - done, kMaxExtentBytes));
      reader->ReadInto(done, block);
      AddExtents(done, block, adopted.extents);
      if (copy != nullptr) copy->Append(block);
      done += block.size();
    }
  };
  if (is_only_place_) {
    read_all(nullptr);
  } else {
    folder_.PutFile(step_, file.path, file.size, [&](FileWriter& copy) { read_all(&copy); });
  }
  return adopted;
}

Share StepWriter::Seal() {
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return has_ended_; });
    if (failure_) throw Error(*failure_);
  }
  Share share{.id = id_, .rank = rank_};
  for (const DataFile& file : own_files_) {
    const auto written = files_.find(file.path);
    share.files.push_back(written == files_.end() ? Adopt(file)
                                                  : ShareFile{file.path, written->second.extents});
  }
  if (!index_) return share;

  // In the order of a commit in place, for whoever reads the union of the folders.
  IndexFiles index = *std::exchange(index_, std::nullopt);
  const std::vector<NamedBytes> stages[] = {{{std::string(kRecordName), std::move(index.record)}},
                                            std::move(index.others),
                                            {std::move(index.marker)}};
  for (const std::vector<NamedBytes>& files : stages) {
    PutFiles(location(), files, PutMode::kReplace);
    for (const NamedBytes& file : files) {
      AddExtents(0, AsBytes(file.bytes), share.files.emplace_back(ShareFile{file.path}).extents);
    }
  }
  return share;
}

}  // namespace shardkeep
