// Bounds the memory and the work of opening a checkpoint. Compression, shared prefixes and repeated
// references let a few crafted bytes stand for gigabytes, so what parsers may spend follows what is
// really stored:
//   1. Whoever starts to parse opens a Budget. One that is opened inside another, on the same
//      thread, joins it, so all the files of a checkpoint share one total.
//   2. Stored bytes are reported with Earn.
//   3. A parser calls Spend before it builds or visits anything that its input does not pay for
//      byte by byte. Costs are in bytes of memory, and work counts as the bytes that it touches.
// Nothing is given back, so a budget that has run out stays so. Where no Budget is open, as for the
// messages between the processes of a save, these calls do nothing.

#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

#include "base/bytes.h"

namespace shardkeep {

class Budget {
 public:
  // What may be spent on any input. It covers the record of 4,096 processes in tests/scale.
  static constexpr uint64_t kFreeBytes = 512 * kMiB;
  // What each stored byte adds. Orbax's own files, which have little to spare, need about 16.
  static constexpr uint64_t kExpansion = 64;
  // The total, whatever is stored: 8 KiB for each of the most leaves that a record can have.
  static constexpr uint64_t kMaxBytes = 32 * kGiB;

  // `more_stored` gives stored bytes that are costly to count. It is called at most once, when the
  // budget would otherwise run out.
  explicit Budget(std::function<uint64_t()> more_stored = nullptr);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void Earn(uint64_t stored_bytes);

  // More than is left is kCorrupt.
  static void Spend(uint64_t cost);

  // Fails as Spend did, if it has. Readers go on after kCorrupt to save what they can, and call
  // this so that input beyond the budget is refused whole.
  static void Check() { Spend(0); }

  // For a writer: the fewest stored bytes that pay for `cost`, which is at most kMaxBytes.
  static uint64_t StoredBytesFor(uint64_t cost);

 private:
  uint64_t limit() const;

  Budget* const outer_;
  Budget* const outermost_;  // Keeps the totals.
  std::function<uint64_t()> more_stored_;
  uint64_t stored_bytes_ = 0;
  uint64_t spent_ = 0;
};

// Threads that open checkpoints side by side each hold one of these, made from the same mutex. Only
// one of them at a time then spends more than a little, so their budgets do not add up.
class SpendingInTurn {
 public:
  explicit SpendingInTurn(std::mutex& turn);
  ~SpendingInTurn();
  SpendingInTurn(const SpendingInTurn&) = delete;
  SpendingInTurn& operator=(const SpendingInTurn&) = delete;

 private:
  std::unique_lock<std::mutex> turn_;
  std::unique_lock<std::mutex>* const outer_;
};

}  // namespace shardkeep
