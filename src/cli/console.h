// cli::Run makes one Console and passes it to the command, which opens paths, prints and shows
// progress only through it.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/json.h"
#include "base/progress.h"
#include "store/location.h"
#include "terminal/text_layout.h"
#include "tools/doctor/checks.h"

namespace shardkeep::cli {

// What a command has of the outside: paths, devices, standard output and standard error.
class Console {
 public:
  Console(StoreOpener opener, DeviceChecks device_checks, bool json);
  ~Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  Location Open(const std::string& path) const { return opener_(path); }
  // With the value of --step, if there is one, that step of the run at `path`.
  Location Open(const std::string& path, const std::optional<std::string>& step) const;
  // For a place that the command may change.
  Location OpenToWrite(const std::string& path) const {
    CheckWritable(path);
    return Open(path);
  }
  const DeviceChecks& device_checks() const { return device_checks_; }

  // Whether the command is to print one JSON object instead of text.
  bool json() const { return json_; }
  const Theme& theme() const { return theme_; }
  // Help is for people, so it is wrapped in a pipe too. 0 if nothing says how wide.
  size_t help_width() const;

  // Output that nobody reads any more is dropped. Any other failure is kStorage.
  void PrintAsItIs(std::string_view text);
  void Print(std::string_view text) { PrintAsItIs(theme_.Fit(text)); }
  void Print(const JsonText& object) { PrintAsItIs(object.Object() + "\n"); }
  void PrintError(std::string_view message);

  // Draws a bar on standard error, if that is a terminal and the work takes a while.
  Progress progress();

 private:
  void DrawBar(std::string_view work, uint64_t done, uint64_t total);
  void ClearBar();

  StoreOpener opener_;
  DeviceChecks device_checks_;
  bool json_;
  Theme theme_;
  Stopwatch stopwatch_;
  double next_draw_s_;
  bool bar_is_shown_ = false;
};

}  // namespace shardkeep::cli
