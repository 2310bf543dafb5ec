#include "together/share_plan.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "base/zstd.h"

namespace shardkeep {
namespace {

// Only a bound on the memory that a message can ask for.
constexpr uint64_t kMaxPlanBytes = kGiB;
// The readers of some pieces take turns as their owner, and a turn lasts for at least this much.
constexpr uint64_t kTurnBytes = kMiB;

// Ranges mostly follow one another, so each is written as its distance from the last.
void WriteRange(ByteWriter& out, const FileRange& range, FileRange& last) {
  out.SignedVarint(int64_t{range.file} - last.file);
  out.SignedVarint(static_cast<int64_t>(range.offset - (range.file == last.file ? last.end() : 0)));
  out.Varint(range.size);
  last = range;
}

FileRange ReadRange(ByteReader& in, FileRange& last) {
  FileRange range{static_cast<uint32_t>(last.file + in.SignedVarint())};
  range.offset = (range.file == last.file ? last.end() : 0) + in.SignedVarint();
  range.size = in.Bounded(kMaxPieceBytes);
  return last = range;
}

// Processes that want exactly the same.
struct Replicas {
  std::vector<int> ranks;
  std::vector<SharedPiece> pieces;
};

struct ReaderSet {
  std::vector<int> ranks;
  size_t turn = 0;
  uint64_t turn_bytes = 0;
};

// Where a wanted range starts or ends.
struct RangeEdge {
  size_t checkpoint = 0;
  uint32_t file = 0;
  uint64_t offset = 0;
  int change = 0;
  size_t replicas = 0;

  auto place() const { return std::tuple(checkpoint, file, offset); }
};

class SharePlanner {
 public:
  void Add(int rank, std::string_view message) {
    ByteReader in(message);
    addresses_[rank] = in.String();
    const auto [found, is_new] = by_wants_.emplace(in.Raw(in.remaining()), replicas_.size());
    if (is_new) AddReplicas(ZstdDecompress(found->first, kMaxPlanBytes));
    replicas_[found->second].ranks.push_back(rank);
  }

  // Goes through the files from edge to edge. Returns the bytes that the storage is spared.
  uint64_t Cut() {
    std::ranges::sort(edges_, {}, &RangeEdge::place);
    std::map<size_t, int> wanting;
    uint64_t spared = 0;
    for (size_t i = 0; i < edges_.size(); ++i) {
      const RangeEdge& edge = edges_[i];
      if ((wanting[edge.replicas] += edge.change) == 0) wanting.erase(edge.replicas);
      if (wanting.empty() || edges_[i + 1].place() == edge.place()) continue;
      spared += AddPiece({edge.file, edge.offset, edges_[i + 1].offset - edge.offset}, wanting);
    }
    return spared;
  }

  std::map<int, std::shared_ptr<const std::string>> Plans(bool shares) const {
    std::map<int, std::shared_ptr<const std::string>> plans;
    for (const Replicas& each : replicas_) {
      const auto plan = std::make_shared<const std::string>(Encode(shares ? each : Replicas()));
      for (const int rank : each.ranks) plans[rank] = plan;
    }
    return plans;
  }

 private:
  void AddReplicas(const std::string& wants) {
    ByteReader in(wants);
    const size_t checkpoint = checkpoints_.emplace(in.String(), checkpoints_.size()).first->second;
    for (FileRange last; in.remaining() > 0;) {
      const FileRange range = ReadRange(in, last);
      if (range.size == 0) continue;
      edges_.push_back({checkpoint, range.file, range.offset, +1, replicas_.size()});
      edges_.push_back({checkpoint, range.file, range.end(), -1, replicas_.size()});
    }
    replicas_.emplace_back();
  }

  uint64_t AddPiece(const FileRange& range, const std::map<size_t, int>& wanting) {
    std::vector<size_t> key;
    key.reserve(wanting.size());
    for (const auto& each : wanting) key.push_back(each.first);
    const auto [found, is_new] = by_replicas_.emplace(key, sets_.size());
    if (is_new) {
      ReaderSet& made = sets_.emplace_back(ReaderSet{.turn = found->second});
      for (const size_t each : key) {
        made.ranks.insert(made.ranks.end(), replicas_[each].ranks.begin(),
                          replicas_[each].ranks.end());
      }
    }
    ReaderSet& set = sets_[found->second];
    if (set.ranks.size() == 1) return 0;
    const SharedPiece piece{range, set.ranks[set.turn % set.ranks.size()], found->second};
    for (const size_t each : key) replicas_[each].pieces.push_back(piece);
    if ((set.turn_bytes += range.size) >= kTurnBytes) {
      ++set.turn;
      set.turn_bytes = 0;
    }
    return range.size * (set.ranks.size() - 1);
  }

  std::string Encode(const Replicas& replicas) const {
    ByteWriter out;
    std::map<size_t, size_t> numbers;
    std::vector<size_t> used;
    FileRange last;
    int last_owner = 0;
    out.Varint(replicas.pieces.size());
    for (const SharedPiece& piece : replicas.pieces) {
      const auto [number, is_new] = numbers.emplace(piece.readers, used.size());
      if (is_new) used.push_back(piece.readers);
      WriteRange(out, piece, last);
      out.SignedVarint(piece.owner - std::exchange(last_owner, piece.owner));
      out.Varint(number->second);
    }
    std::set<int> ranks;
    out.Varint(used.size());
    for (const size_t set : used) {
      out.Varint(sets_[set].ranks.size());
      int before = 0;
      for (const int rank : sets_[set].ranks) out.SignedVarint(rank - std::exchange(before, rank));
      ranks.insert(sets_[set].ranks.begin(), sets_[set].ranks.end());
    }
    for (const int rank : ranks) out.String(addresses_.at(rank));
    return ZstdCompress(out.view());
  }

  std::map<int, std::string> addresses_;
  std::map<std::string, size_t> checkpoints_;
  std::map<std::string_view, size_t> by_wants_;
  std::vector<Replicas> replicas_;
  std::vector<RangeEdge> edges_;
  std::map<std::vector<size_t>, size_t> by_replicas_;
  std::vector<ReaderSet> sets_;
};

}  // namespace

std::string EncodeWants(std::string_view address, std::string_view checkpoint,
                        const std::vector<FileRange>& ranges) {
  ByteWriter wants;
  wants.String(checkpoint);
  FileRange last;
  for (const FileRange& range : ranges) WriteRange(wants, range, last);
  ByteWriter out;
  out.String(address);
  out.Raw(ZstdCompress(wants.view()));
  return out.Take();
}

SharePlan SharePlan::Decode(std::string_view bytes) {
  const std::string raw = ZstdDecompress(bytes, kMaxPlanBytes);
  ByteReader in(raw);
  SharePlan plan;
  plan.pieces.resize(in.Count());
  FileRange last;
  int owner = 0;
  for (SharedPiece& piece : plan.pieces) {
    piece = {ReadRange(in, last), owner += static_cast<int>(in.SignedVarint()), in.Varint()};
  }
  plan.reader_sets.resize(in.Count());
  for (std::vector<int>& set : plan.reader_sets) {
    set.resize(in.Count());
    int before = 0;
    for (int& rank : set) plan.addresses[rank = before += static_cast<int>(in.SignedVarint())];
  }
  for (auto& [rank, address] : plan.addresses) address = in.String();
  in.ExpectEnd();
  return plan;
}

size_t SharePlan::FirstFrom(uint32_t file, uint64_t offset) const {
  const auto end_of = [](const SharedPiece& piece) { return std::pair(piece.file, piece.end()); };
  return std::ranges::upper_bound(pieces, std::pair(file, offset), {}, end_of) - pieces.begin();
}

std::map<int, std::shared_ptr<const std::string>> PlanSharing(
    const std::map<int, std::string>& wants, uint64_t least_bytes) {
  SharePlanner planner;
  for (const auto& [rank, message] : wants) planner.Add(rank, message);
  return planner.Plans(/*shares=*/planner.Cut() >= least_bytes);
}

}  // namespace shardkeep
