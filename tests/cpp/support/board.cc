#include "support/board.h"

#include <algorithm>

namespace shardkeep {

class Board::Client final : public Coordinator {
 public:
  Client(Board& board, int rank) : board_(board), values_(board.values_), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(board_.traffic_.size()); }

  void Put(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(board_.mutex_);
    Count(key.size() + value.size());
    values_[key] = value;
    const auto [first, end] = board_.waiters_.equal_range(key);
    for (auto waiter = first; waiter != end; ++waiter) waiter->second->notify_one();
  }

  std::optional<std::string> Get(const std::string& key,
                                 std::chrono::milliseconds timeout) override {
    if (timeout.count() > 0) timeout = std::max(timeout, board_.least_wait_);
    std::unique_lock lock(board_.mutex_);
    std::condition_variable arrived;
    const auto waiter = board_.waiters_.emplace(key, &arrived);
    const bool found = arrived.wait_for(lock, timeout, [&] { return values_.contains(key); });
    board_.waiters_.erase(waiter);
    if (!found) return std::nullopt;
    Count(key.size() + values_[key].size());
    return values_[key];
  }

  std::map<std::string, std::string> GetAll(const std::string& directory) override {
    const std::lock_guard lock(board_.mutex_);
    std::map<std::string, std::string> found;
    uint64_t bytes = directory.size();
    for (auto at = Below(directory), end = After(directory); at != end; ++at) {
      found.emplace(at->first.substr(at->first.rfind('/') + 1), at->second);
      bytes += at->first.size() + at->second.size();
    }
    Count(bytes);
    return found;
  }

  void Remove(const std::string& key) override {
    const std::lock_guard lock(board_.mutex_);
    Count(key.size());
    values_.erase(key);
    values_.erase(Below(key), After(key));
  }

 private:
  using Values = std::map<std::string, std::string>;

  Values::iterator Below(const std::string& key) { return values_.lower_bound(key + '/'); }
  Values::iterator After(const std::string& key) {
    return values_.lower_bound(key + char('/' + 1));
  }

  void Count(uint64_t bytes) {
    board_.traffic_[rank_].calls += 1;
    board_.traffic_[rank_].bytes += bytes;
  }

  Board& board_;
  Values& values_;
  int rank_;
};

std::shared_ptr<Coordinator> Board::Connect(int rank) {
  return std::make_shared<Client>(*this, rank);
}

std::vector<std::string> Board::Keys() const {
  std::vector<std::string> keys;
  keys.reserve(values_.size());
  for (const auto& [key, value] : values_) keys.push_back(key);
  return keys;
}

}  // namespace shardkeep
