#include "support/job.h"

#include <mutex>
#include <thread>

#include "base/log.h"
#include "support/errors.h"

namespace shardkeep {
namespace {

std::mutex log_mutex;
std::string log_text;

}  // namespace

JobResult RunJob(int processes, const std::function<void(Group)>& process, double timeout_s) {
  Board board(processes);
  JobResult result;
  result.errors.resize(processes);
  std::vector<std::thread> threads;
  threads.reserve(processes);
  for (int rank = 0; rank < processes; ++rank) {
    threads.emplace_back([&, rank] {
      const auto coordinator = board.Connect(rank);
      result.errors[rank] = ErrorOf([&] { process(Group(coordinator, "job", timeout_s)); });
    });
  }
  for (std::thread& thread : threads) thread.join();
  result.keys_left = board.Keys();
  result.traffic = board.traffic();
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
