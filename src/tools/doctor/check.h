// The result of one check of `shardkeep doctor`, and how results get from a check to the report.
// The storage checks in C++ and the device checks in Python both pass theirs to a CheckSink.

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

}  // namespace shardkeep
