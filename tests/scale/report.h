#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "base/text.h"
#include "support/board.h"

namespace shardkeep {

inline void Print(std::string_view name, const std::string& value) {
  fmt::print("{:<52}{}\n", name, value);
}

inline std::string SecondsText(double seconds) { return fmt::format("{:.2f} s", seconds); }

inline void ReportTraffic(std::string_view name, const Board& board) {
  Traffic all;
  for (const Traffic& one : board.traffic()) all = {all.calls + one.calls, all.bytes + one.bytes};
  const auto text = [](const Traffic& traffic) {
    return fmt::format("{} calls, {}", traffic.calls, HumanBytes(traffic.bytes));
  };
  Print(fmt::format("{}: all processes", name), text(all));
  Print(fmt::format("{}: process 0", name), text(board.traffic()[0]));
}

}  // namespace shardkeep
