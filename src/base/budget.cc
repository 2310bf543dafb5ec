#include "base/budget.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

thread_local Budget* innermost_budget = nullptr;
thread_local std::unique_lock<std::mutex>* spending_turn = nullptr;

// What a thread may spend out of turn: enough for some 10,000 leaves.
constexpr uint64_t kOutOfTurnBytes = 16 * kMiB;

// Beyond any limit, and small enough that no sum or product here overflows.
constexpr uint64_t kBeyondBudget = Budget::kMaxBytes + 1;

void AddCapped(uint64_t& total, uint64_t amount) {
  total = std::min(total + std::min(amount, kBeyondBudget), kBeyondBudget);
}

}  // namespace

Budget::Budget(std::function<uint64_t()> more_stored)
    : outer_(std::exchange(innermost_budget, this)),
      outermost_(outer_ != nullptr ? outer_->outermost_ : this),
      more_stored_(std::move(more_stored)) {}

Budget::~Budget() { innermost_budget = outer_; }

uint64_t Budget::limit() const {
  return std::min(kFreeBytes + kExpansion * stored_bytes_, kMaxBytes);
}

void Budget::Earn(uint64_t stored_bytes) {
  if (innermost_budget == nullptr) return;
  Budget& totals = *innermost_budget->outermost_;
  if (totals.spent_ != kBeyondBudget) AddCapped(totals.stored_bytes_, stored_bytes);
}

void Budget::Spend(uint64_t cost) {
  if (innermost_budget == nullptr) return;
  Budget& totals = *innermost_budget->outermost_;
  AddCapped(totals.spent_, cost);
  for (Budget* each = innermost_budget; totals.spent_ > totals.limit(); each = each->outer_) {
    if (each == nullptr || totals.spent_ == kBeyondBudget) {
      totals.spent_ = kBeyondBudget;
      Fail(ErrorCode::kCorrupt,
           "its index and metadata expand to more than the limit of {} for files of their size, "
           "so they are damaged or crafted",
           HumanBytes(totals.limit()));
    }
    if (each->more_stored_) Earn(std::exchange(each->more_stored_, nullptr)());
  }
  if (totals.spent_ > kOutOfTurnBytes && spending_turn != nullptr && !spending_turn->owns_lock()) {
    spending_turn->lock();
  }
}

uint64_t Budget::StoredBytesFor(uint64_t cost) {
  return RoundUp(cost - std::min(cost, kFreeBytes), kExpansion) / kExpansion;
}

SpendingInTurn::SpendingInTurn(std::mutex& turn)
    : turn_(turn, std::defer_lock), outer_(std::exchange(spending_turn, &turn_)) {}

SpendingInTurn::~SpendingInTurn() { spending_turn = outer_; }

}  // namespace shardkeep
