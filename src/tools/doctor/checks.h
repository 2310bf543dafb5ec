// The checks of `shardkeep doctor`, and how their results get to the report. Those here need only a
// store: they run the engine's own saves, loads and file operations, and report what those did. The
// checks of devices are Python's. RunDoctor calls both, and both pass their results to a CheckSink.

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "store/location.h"

namespace shardkeep {

enum class CheckState : uint8_t {
  kOk,
  kFailed,   // A result was wrong, or the check threw. Never for being slow.
  kSkipped,  // It cannot be tried here.
};

// Something that a check measured or found. The name of a number ends with its unit, if it has one:
// `_bytes`, `_seconds`, `_bytes_per_second` or `_ratio`.
using FigureValue = std::variant<bool, int64_t, double, std::string, std::vector<std::string>>;
using Figure = std::pair<std::string, FigureValue>;

struct DoctorCheck {
  std::string name;
  CheckState state = CheckState::kOk;
  std::string detail;  // What was found, what went wrong, or why it was skipped.
  std::vector<Figure> figures;
};

// Hears of each check as it ends.
using CheckSink = std::function<void(const DoctorCheck& check)>;

// Tries JAX's devices on a state of about `size_bytes`, and writes only below `scratch`. It is open
// to interrupts, and has stopped writing when it returns or throws.
using DeviceChecks =
    std::function<void(const Location& scratch, uint64_t size_bytes, const CheckSink& report)>;

// Reports `commit`, `direct_io`, `links` and `throughput`, the last on `size_bytes` of arrays and
// in bounded memory. Each works in a folder of its own below `scratch`, and removes it. An Error in
// a check fails that check; only an interrupt is thrown.
void CheckStorage(const Location& scratch, uint64_t size_bytes, const CheckSink& report);

}  // namespace shardkeep
