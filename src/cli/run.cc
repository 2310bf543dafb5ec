#include "cli/run.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <new>

#include "base/error.h"
#include "base/interrupt.h"
#include "cli/command.h"

namespace shardkeep::cli {
namespace {

constexpr std::array kCommands = {LsCommand,        ShowCommand,    VerifyCommand, RepairCommand,
                                  DiffCommand,      ConvertCommand, ExportCommand, AverageCommand,
                                  CopyCommand,      GcCommand,      DoctorCommand, LaunchCommand,
                                  CompletionCommand};

// Plus the signal's number, this is the status that shells give a process that a signal ended.
constexpr int kSignalStatus = 128;

std::atomic<int> stop_signal = 0;

void AskToStop(int signal) { stop_signal = signal; }

// The handler runs once, so a second Ctrl-C does not wait for the clean-up.
class SignalScope {
 public:
  SignalScope(int signal, void (*handler)(int)) : signal_(signal) {
    struct sigaction action {};
    action.sa_handler = handler;
    action.sa_flags = SA_RESETHAND;
    sigaction(signal, nullptr, &previous_);
    // A shell starts a background job with SIGINT ignored, and it should stay that way.
    if (previous_.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
  ~SignalScope() { sigaction(signal_, &previous_, nullptr); }
  SignalScope(const SignalScope&) = delete;
  SignalScope& operator=(const SignalScope&) = delete;

 private:
  int signal_;
  struct sigaction previous_ {};
};

std::string_view KindOf(ErrorCode code) {
  constexpr std::array<std::string_view, 8> kKinds = {
      "not_found", "exists", "mismatch", "corrupt", "peer", "storage", "invalid", "cancelled"};
  return kKinds[static_cast<size_t>(code)];
}

int Report(const Error& error, Console& console) {
  console.PrintError(error.what());
  if (console.json()) {
    JsonText object;
    object.Add("error", JsonQuoted(error.what()));
    object.Add("kind", JsonQuoted(KindOf(error.code())));
    try {
      console.Print(object);
    } catch (const Error& failure) {
      console.PrintError(failure.what());
    }
  }
  if (stop_signal != 0) return kSignalStatus + stop_signal;
  return static_cast<int>(error.code() == ErrorCode::kCorrupt ? Status::kFinding
                                                              : Status::kTrouble);
}

Status Dispatch(const std::vector<std::string>& arguments, Console& console) {
  const InterruptScope interrupts([] {
    if (stop_signal != 0) Fail(ErrorCode::kCancelled, "interrupted");
  });
  std::vector<std::unique_ptr<Command>> commands;
  std::vector<Usage> usages;
  usages.reserve(kCommands.size());
  for (const auto make : kCommands) usages.push_back(commands.emplace_back(make())->usage());
  if (!arguments.empty() && arguments[0] == kCompleteWord) {
    console.PrintAsItIs(Completions(usages, std::span(arguments).subspan(1), console));
    return Status::kSuccess;
  }
  const Parsed parsed = Parse(usages, arguments, console.help_width());
  if (parsed.command) return commands[*parsed.command]->Run(console);
  console.Print(parsed.text);
  return Status::kSuccess;
}

}  // namespace

int Run(const std::vector<std::string>& arguments, const StoreOpener& opener,
        const DeviceChecks& device_checks) {
  stop_signal = 0;
  const SignalScope interrupt(SIGINT, AskToStop);
  const SignalScope terminate(SIGTERM, AskToStop);
  const SignalScope closed_pipe(SIGPIPE, SIG_IGN);
  // Known before parsing, since that can fail too.
  const auto options_end = std::ranges::find(arguments, "--");
  Console console(opener, device_checks,
                  std::find(arguments.begin(), options_end, "--json") != options_end);
  try {
    return static_cast<int>(Dispatch(arguments, console));
  } catch (const Error& error) {
    return Report(stop_signal != 0 ? Error(ErrorCode::kCancelled, "interrupted") : error, console);
  } catch (const std::bad_alloc&) {
    return Report(Error(ErrorCode::kStorage, kOutOfMemoryText), console);
  } catch (const std::exception& exception) {
    return Report(Error(ErrorCode::kInvalid, BugText(exception)), console);
  }
}

}  // namespace shardkeep::cli
