#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "group/group.h"
#include "shardkeep/error.h"
#include "support/board.h"

namespace shardkeep {

struct JobResult {
  std::vector<std::optional<Error>> errors;  // By rank.
  std::vector<std::string> keys_left;        // In the coordinator.
  std::vector<Traffic> traffic;              // By rank.
};

// Runs `process` once for each rank, on threads that share a coordinator in memory.
JobResult RunJob(int processes, const std::function<void(Group)>& process, double timeout_s = 60);

// Collects the log's warnings and errors, in place of printing them, while it lives.
class CapturedLog {
 public:
  CapturedLog();
  ~CapturedLog();
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;

  std::string text() const;
};

}  // namespace shardkeep
