#include "tools/doctor/doctor.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/json.h"
#include "terminal/reports.h"

namespace shardkeep::cli {
namespace {

std::string JsonFigure(const FigureValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return JsonBool(*flag);
  if (const auto* count = std::get_if<int64_t>(&value)) return std::to_string(*count);
  if (const auto* number = std::get_if<double>(&value)) return JsonNumber(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return JsonQuoted(*text);
  return JsonStrings(std::get<std::vector<std::string>>(value));
}

std::string JsonChecks(const std::vector<DoctorCheck>& checks) {
  JsonText list;
  for (const DoctorCheck& check : checks) {
    JsonText figures;
    for (const auto& [name, value] : check.figures) figures.Add(name, JsonFigure(value));
    JsonText fields;
    fields.Add("name", JsonQuoted(check.name));
    fields.Add("state", JsonQuoted(NameOf(check.state)));
    fields.Add("detail", JsonQuoted(check.detail));
    fields.Add("figures", figures.Object());
    list.Add(fields.Object());
  }
  return list.List();
}

class DoctorImpl final : public Command {
 public:
  Usage usage() override {
    return {"doctor",
            "Try saves and loads on this storage and these devices",
            {{"PATH", "A folder or bucket to try; by default the current one", &path_},
             {"--size SIZE", "How much to time: 64MB, 1GiB; by default 256MiB", &size_}},
            "It checks how the storage commits, direct I/O, links and throughput. With JAX it\n"
            "checks each dtype, donation and offloaded state on every local device, and\n"
            "measures pauses, loads, compilations and device memory. It works in a hidden\n"
            "folder inside PATH, which it removes. Only a wrong result or an error in a check\n"
            "gives the status 1: what is slow or skipped does not.",
            "  shardkeep doctor\n"
            "  shardkeep doctor /mnt/checkpoints --size 4GiB\n"
            "  shardkeep doctor s3://bucket/runs --json"};
  }

  Status Run(Console& console) override {
    DoctorOptions options{.device_checks = console.device_checks()};
    if (size_) options.size_bytes = Size();
    const Location folder = console.OpenToWrite(path_.value_or("."));
    const auto print_text = [&](const std::string& text) {
      if (!console.json()) console.Print(text);
    };
    options.on_start = [&] {
      print_text(fmt::format("shardkeep {} in {}{}, with {} of arrays\n", SHARDKEEP_VERSION,
                             folder.Shown(), path_ ? "" : " (the current folder)",
                             HumanBytes(options.size_bytes)));
    };
    std::vector<DoctorCheck> checks;
    options.on_check = [&](const DoctorCheck& check) {
      checks.push_back(check);
      print_text(CheckText(check, console.theme()));
    };
    RunDoctor(folder, options);
    print_text(CheckSummaryText(checks, console.theme()));

    const bool ok = std::ranges::count(checks, CheckState::kFailed, &DoctorCheck::state) == 0;
    if (console.json()) {
      JsonText fields;
      fields.Add("ok", JsonBool(ok));
      fields.Add("version", JsonQuoted(SHARDKEEP_VERSION));
      fields.Add("path", JsonQuoted(folder.Url()));
      fields.Add("size_bytes", std::to_string(options.size_bytes));
      fields.Add("checks", JsonChecks(checks));
      console.Print(fields);
    }
    return ok ? Status::kSuccess : Status::kFinding;
  }

 private:
  uint64_t Size() const {
    try {
      return ParseSize(size_.value_or(""));
    } catch (const Error& error) {
      throw Explained(error, "--size: ");
    }
  }

  std::optional<std::string> path_;
  std::optional<std::string> size_;
};

}  // namespace

std::unique_ptr<Command> DoctorCommand() { return std::make_unique<DoctorImpl>(); }

}  // namespace shardkeep::cli
