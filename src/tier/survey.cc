#include "tier/survey.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/zstd.h"
#include "commit/commit.h"
#include "record/file_names.h"

namespace shardkeep {
namespace {

// One save, as the hosts have it.
struct Found {
  LocalStep step;
  bool is_of_history = false;
  std::vector<Anchor> anchors;
};

// By step and id.
using AllFound = std::map<std::pair<int64_t, std::string>, Found>;

void AddInventory(std::string_view inventory, int host, const std::optional<History>& history,
                  AllFound& all) {
  for (ByteReader in(inventory); in.remaining() > 0;) {
    const int64_t number = in.SignedVarint();
    const uint64_t record_bytes = in.Varint();
    const Share share = DecodeShare(in.String());
    Found& found = all[{number, share.id}];
    LocalStep& step = found.step;
    step.number = number;
    step.id = share.id;
    step.holders.resize(std::max<size_t>(step.holders.size(), share.processes));
    step.holders[share.rank].push_back(host);
    for (const ShareFile& file : share.files) step.shares[file.path] = share.rank;
    found.is_of_history = history && history->Has(share);
    if (share.rank != 0) continue;
    step.record_bytes = record_bytes;
    found.anchors = share.anchors;
  }
}

std::string MissingShares(const LocalStep& step) {
  std::vector<std::string> ranks;
  for (size_t rank = 0; rank < step.holders.size(); ++rank) {
    if (step.holders[rank].empty()) ranks.push_back(std::to_string(rank));
  }
  return fmt::format("no host here has what {} {} saved of it",
                     ranks.size() == 1 ? "process" : "the processes", Abridged(ranks, 5));
}

// The run's durable steps, of which each record is read at most once.
class DurableSteps {
 public:
  explicit DurableSteps(const std::map<int64_t, Location>& steps) : steps_(steps) {}

  int64_t latest() const { return steps_.empty() ? -1 : steps_.rbegin()->first; }

  Anchor NewestUpTo(int64_t number) {
    auto step = steps_.upper_bound(number);
    if (step == steps_.begin()) return {};
    --step;
    const auto [id, is_new] = ids_.try_emplace(step->first);
    if (is_new) id->second = IdOfRecord(step->second / kRecordName);
    return {step->first, id->second};
  }

 private:
  const std::map<int64_t, Location>& steps_;
  std::map<int64_t, std::string> ids_;
};

}  // namespace

std::string LocalStep::Encode() const {
  ByteWriter out;
  out.SignedVarint(number);
  out.String(id);
  out.String(durable_name);
  out.Varint(record_bytes);
  out.Varint(holders.size());
  for (const std::vector<int>& hosts : holders) {
    out.Varint(hosts.size());
    int before = 0;
    for (const int host : hosts) out.SignedVarint(host - std::exchange(before, host));
  }
  for (const auto& [path, share] : shares) {
    out.String(path);
    out.Varint(share);
  }
  return ZstdCompress(out.view());
}

LocalStep LocalStep::Decode(std::string_view bytes) {
  const std::string raw = ZstdDecompress(bytes, kGiB);
  ByteReader in(raw);
  LocalStep step{in.SignedVarint(), std::string(in.String()), std::string(in.String()),
                 in.Varint()};
  step.holders.resize(in.Count());
  for (std::vector<int>& hosts : step.holders) {
    hosts.resize(in.Count());
    int before = 0;
    for (int& host : hosts) host = before += static_cast<int>(in.SignedVarint());
  }
  while (in.remaining() > 0) {
    const std::string path(in.String());
    step.shares[path] = static_cast<int>(in.Varint());
  }
  return step;
}

int LocalStep::ShareOf(const std::string& path) const {
  const auto listed = shares.find(path);
  return listed != shares.end() ? listed->second : ShareByName(path, id);
}

bool LocalStep::is_whole() const { return std::ranges::none_of(holders, &std::vector<int>::empty); }

// Each share goes with only the files that process 0 could not place by their names.
std::string EncodeInventory(const std::vector<std::pair<int64_t, Share>>& shares) {
  ByteWriter out;
  for (const auto& [step, whole] : shares) {
    Share share{whole.id, whole.history, whole.anchors, whole.rank, whole.processes};
    uint64_t record_bytes = 0;
    for (const ShareFile& file : whole.files) {
      if (file.path == kRecordName) record_bytes = file.size();
      if (ShareByName(file.path, share.id) != share.rank) share.files.push_back({file.path});
    }
    out.SignedVarint(step);
    out.Varint(record_bytes);
    out.String(EncodeShare(share));
  }
  return out.Take();
}

SurveyResult JudgeInventories(const std::vector<std::string>& inventories, const Hosts& hosts,
                              const std::optional<History>& history,
                              const std::map<int64_t, Location>& durable) {
  AllFound all;
  for (int rank = 0; rank < std::ssize(inventories); ++rank) {
    AddInventory(inventories[rank], hosts.HostOf(rank), history, all);
  }
  DurableSteps stored(durable);
  SurveyResult survey;
  std::map<int64_t, std::string> passed_over;
  for (auto& [key, found] : all) {
    LocalStep& step = found.step;
    const Anchor before = stored.NewestUpTo(step.number);
    const bool has_later = stored.latest() > step.number;
    if (before.id == step.id) {
      step.durable_name = BaseName(durable.at(before.step).path);
    } else if (!found.is_of_history) {
      passed_over.emplace(step.number, "the run has since gone back, or been started afresh");
      continue;
    } else if (!step.is_whole()) {
      passed_over[step.number] = MissingShares(step);
      continue;
    } else if (!FollowsFrom(found.anchors, before, has_later) ||
               (before.step == step.number && !before.id.empty())) {
      passed_over[step.number] = "the durable steps have been changed since it was saved";
      continue;
    }
    survey.steps.push_back(std::move(step));
  }

  const int64_t best =
      std::max(stored.latest(), survey.steps.empty() ? -1 : survey.steps.back().number);
  const std::string instead = best < 0 ? "the start" : fmt::format("step {}", best);
  for (const auto& [number, why] : passed_over) {
    if (number <= best) continue;
    survey.warnings.push_back(fmt::format("local step {} cannot be used, so falling back to {}: {}",
                                          number, instead, why));
  }
  if (history && all.empty()) {
    survey.warnings.push_back(fmt::format(
        "no host here has any of the run's local steps, so it goes on from {}", instead));
  }
  return survey;
}

}  // namespace shardkeep
