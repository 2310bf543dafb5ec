// Works out, as a job resumes, which local steps its hosts hold between them. The keeper of each
// host sends process 0 an inventory of its folder, and process 0 judges them.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tier/history.h"
#include "tier/hosts.h"

namespace shardkeep {

// Where the files of one local step are.
struct LocalStep {
  std::string Encode() const;
  static LocalStep Decode(std::string_view bytes);

  int ShareOf(const std::string& path) const;
  bool is_whole() const;

  int64_t number = 0;
  std::string id;
  std::string durable_name;  // If the run has the same save as a durable step. Otherwise empty.
  uint64_t record_bytes = 0;
  std::vector<std::vector<int>> holders;  // The hosts that have each share.
  std::map<std::string, int> shares;      // Of the files for which ShareByName is wrong.
};

// `shares` are those of LocalFolder::Shares.
std::string EncodeInventory(const std::vector<std::pair<int64_t, Share>>& shares);

struct SurveyResult {
  std::vector<LocalStep> steps;  // Ascending. Each is whole, or else is durable too.
  std::vector<std::string> warnings;
};

// `inventories` are by rank, and `durable` has the run's committed steps.
SurveyResult JudgeInventories(const std::vector<std::string>& inventories, const Hosts& hosts,
                              const std::optional<History>& history,
                              const std::map<int64_t, Location>& durable);

}  // namespace shardkeep
