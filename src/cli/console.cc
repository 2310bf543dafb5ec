#include "cli/console.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "run/step_choice.h"

namespace shardkeep::cli {
namespace {

// The progress bar waits before it first appears, so that a quick command shows none, and is then
// redrawn at a bounded rate.
constexpr double kFirstDrawSeconds = 0.25;
constexpr double kRedrawSeconds = 0.1;
constexpr std::string_view kClearLine = "\r\x1b[K";

std::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool IsCapableTerminal(int fd) { return isatty(fd) == 1 && Environment("TERM") != "dumb"; }

// 0 if it is not set.
size_t ColumnsVariable() {
  const std::string_view text = Environment("COLUMNS");
  uint16_t columns = 0;
  std::from_chars(text.begin(), text.end(), columns);
  return columns;
}

// The width is 0 for anything but a terminal, so that a program reads whole lines.
Theme ThemeOf(int fd) {
  winsize size{};
  ioctl(fd, TIOCGWINSZ, &size);
  return {.color = IsCapableTerminal(fd) && Environment("NO_COLOR").empty(),
          .width = size.ws_col == 0 && isatty(fd) == 1 ? ColumnsVariable() : size.ws_col};
}

// Returns `errno`, or 0. A signal cuts it short.
int WriteAll(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written < 0 && errno != EAGAIN) return errno;
    text.remove_prefix(std::max<ssize_t>(written, 0));
    pollfd ready{.fd = fd, .events = POLLOUT};
    if (written < 0 && poll(&ready, 1, -1) < 0) return errno;
  }
  return 0;
}

}  // namespace

Console::Console(StoreOpener opener, DeviceChecks device_checks, bool json)
    : opener_(std::move(opener)),
      device_checks_(std::move(device_checks)),
      json_(json),
      theme_(ThemeOf(STDOUT_FILENO)),
      next_draw_s_(kFirstDrawSeconds) {}

Console::~Console() { ClearBar(); }

size_t Console::help_width() const { return theme_.width > 0 ? theme_.width : ColumnsVariable(); }

Location Console::Open(const std::string& path, const std::optional<std::string>& step) const {
  return StepAt(Open(path), step);
}

void Console::PrintAsItIs(std::string_view text) {
  ClearBar();
  // A pipe takes this much whole or not at all, so a signal is never lost in a partial write.
  for (constexpr size_t kPiece = PIPE_BUF; !text.empty(); CheckInterrupt()) {
    const std::string_view piece = text.substr(0, kPiece);
    const int error = WriteAll(STDOUT_FILENO, piece);
    if (error == EPIPE) return;
    if (error == 0) {
      text.remove_prefix(piece.size());
    } else if (error != EINTR) {
      Fail(ErrorCode::kStorage, "cannot write the output: {}",
           std::generic_category().message(error));
    }
  }
}

void Console::PrintError(std::string_view message) {
  ClearBar();
  const Theme theme = ThemeOf(STDERR_FILENO);
  WriteAll(STDERR_FILENO,
           theme.Fit(fmt::format("{} {}\n", theme.Paint(Tone::kBad, "shardkeep:"), message)));
}

Progress Console::progress() {
  if (!IsCapableTerminal(STDERR_FILENO)) return nullptr;
  return
      [this](std::string_view work, uint64_t done, uint64_t total) { DrawBar(work, done, total); };
}

void Console::DrawBar(std::string_view work, uint64_t done, uint64_t total) {
  if (stopwatch_.Seconds() < next_draw_s_ || total == 0) return;
  next_draw_s_ = stopwatch_.Seconds() + kRedrawSeconds;
  WriteAll(STDERR_FILENO,
           fmt::format("{}{}", kClearLine,
                       ProgressLine(work, done, total, ThemeOf(STDERR_FILENO).width)));
  bar_is_shown_ = true;
}

void Console::ClearBar() {
  if (std::exchange(bar_is_shown_, false)) WriteAll(STDERR_FILENO, kClearLine);
}

}  // namespace shardkeep::cli
