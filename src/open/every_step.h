// For the tools that report on every step of a run, while its trainer goes on. A step that is
// deleted before its turn is left out, and the report always has a step that was the newest.

#pragma once

#include <functional>
#include <vector>

#include "base/error.h"
#include "open/steps.h"
#include "store/location.h"

namespace shardkeep {

// Calls `read` for each step, newest first and on up to `threads` threads, and returns the steps
// that were still there, by ascending number. `read` throws kNotFound if it finds no checkpoint. If
// the step is committed all the same, that is its own fault, and is passed to `on_unreadable`.
std::vector<Step> ReadEveryStep(
    const Location& run, int threads, const std::function<void(const Step&)>& read,
    const std::function<void(const Step&, const Error&)>& on_unreadable);

}  // namespace shardkeep
