#include "cli/output_options.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/json.h"
#include "terminal/reports.h"

namespace shardkeep::cli {
namespace {

JsonText ReportFields(const ConvertReport& report) {
  JsonText sources;
  for (const Location& source : report.sources) sources.Add(JsonQuoted(source.Url()));
  JsonText fields;
  fields.Add("sources", sources.List());
  fields.Add("path", JsonQuoted(report.out.Url()));
  fields.Add("files", JsonStrings(report.files));
  fields.Add("leaves", std::to_string(report.leaves));
  fields.Add("bytes", std::to_string(report.bytes));
  fields.Add("left_out", JsonPaths(report.left_out));
  fields.Add("other_items", JsonStrings(report.other_items));
  return fields;
}

}  // namespace

std::vector<Argument> OutputOptions::After(std::vector<Argument> arguments) {
  arguments.insert(
      arguments.end(),
      {{"--select RULE", "Only leaves with this dotted prefix or glob; repeatable", &select_},
       {"--rename OLD=NEW", "Replace a prefix; either may be empty; repeatable", &rename_},
       {"--dtype TYPE", "Cast floating arrays, to bf16 for example", &dtype_},
       {"--compression KIND", "none (the default), fast, small or zstd", &compression_},
       {"--max-shard-size SIZE", "Write safetensors shards and an index: 5GB, 500MiB",
        &max_shard_size_},
       {"--overwrite", "Replace the checkpoint or model that is there", &overwrite_}});
  return arguments;
}

ConvertOptions OutputOptions::Parsed(Console& console) const {
  ConvertOptions options{.overwrite = overwrite_, .on_progress = console.progress()};
  options.selection.select = select_;
  for (const std::string& rule : rename_) {
    const size_t sign = rule.find('=');
    if (sign == std::string::npos) {
      Fail(ErrorCode::kInvalid, "--rename takes OLD=NEW, not \"{}\"", Printable(rule));
    }
    options.selection.rename.emplace_back(rule.substr(0, sign), rule.substr(sign + 1));
  }
  if (dtype_) options.dtype = FloatingDTypeNamed(*dtype_);
  if (compression_ && compression_ != "none") options.compression = CompressionNamed(*compression_);
  if (max_shard_size_) options.max_shard_bytes = ParseSize(*max_shard_size_);
  return options;
}

Status RunAndReport(const std::function<ConvertReport()>& tool, Console& console) {
  try {
    const ConvertReport report = tool();
    console.json() ? console.Print(ReportFields(report)) : console.Print(ConvertText(report));
    return Status::kSuccess;
  } catch (const Error& error) {
    constexpr std::string_view kInPython = "overwrite=True.";
    const std::string_view message = error.what();
    if (!message.ends_with(kInPython)) throw;
    Fail(error.code(), "{}--overwrite.", message.substr(0, message.size() - kInPython.size()));
  }
}

}  // namespace shardkeep::cli
