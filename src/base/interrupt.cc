#include "base/interrupt.h"

#include <utility>

namespace shardkeep {
namespace {

thread_local std::function<void()> current_check;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : outer_(std::exchange(current_check, std::move(check))) {}

InterruptScope::~InterruptScope() { current_check = std::move(outer_); }

void CheckInterrupt() {
  // A copy, because a check may run a signal handler that opens a scope of its own.
  if (const std::function<void()> check = current_check) check();
}

}  // namespace shardkeep
