#include "support/job.h"

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "base/log.h"
#include "support/errors.h"

namespace shardkeep {
namespace {

struct Board {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::string, std::string> values;
};

class MemoryCoordinator final : public Coordinator {
 public:
  MemoryCoordinator(Board& board, int rank, int size) : board_(board), rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void Put(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(board_.mutex);
    board_.values[key] = value;
    board_.changed.notify_all();
  }

  std::optional<std::string> Get(const std::string& key,
                                 std::chrono::milliseconds timeout) override {
    std::unique_lock lock(board_.mutex);
    if (!board_.changed.wait_for(lock, timeout, [&] { return board_.values.contains(key); })) {
      return std::nullopt;
    }
    return board_.values[key];
  }

  std::vector<std::string> List(const std::string& directory) override {
    const std::lock_guard lock(board_.mutex);
    std::vector<std::string> names;
    for (const auto& [key, value] : board_.values) {
      if (key.starts_with(directory + "/")) names.push_back(key.substr(key.rfind('/') + 1));
    }
    return names;
  }

  void Remove(const std::string& key) override {
    const std::lock_guard lock(board_.mutex);
    std::erase_if(board_.values,
                  [&](const auto& entry) { return (entry.first + "/").starts_with(key + "/"); });
  }

 private:
  Board& board_;
  int rank_;
  int size_;
};

std::mutex log_mutex;
std::string log_text;

}  // namespace

JobResult RunJob(int processes, const std::function<void(Group)>& process, double timeout_s) {
  Board board;
  JobResult result;
  result.errors.resize(processes);
  std::vector<std::thread> threads;
  threads.reserve(processes);
  for (int rank = 0; rank < processes; ++rank) {
    threads.emplace_back([&, rank] {
      const auto coordinator = std::make_shared<MemoryCoordinator>(board, rank, processes);
      result.errors[rank] = ErrorOf([&] { process(Group(coordinator, "job", timeout_s)); });
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const auto& [key, value] : board.values) result.keys_left.push_back(key);
  return result;
}

CapturedLog::CapturedLog() {
  log_text.clear();
  SetLogSink([](LogLevel level, const std::string& message) {
    const std::lock_guard lock(log_mutex);
    if (level != LogLevel::kInfo) log_text += message + "\n";
  });
}

CapturedLog::~CapturedLog() { SetLogSink(nullptr); }

std::string CapturedLog::text() const {
  const std::lock_guard lock(log_mutex);
  return log_text;
}

}  // namespace shardkeep
