#include "cli/output_options.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/json.h"
#include "formats/safetensors/format.h"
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
  if (report.plan) fields.Add("plan", JsonQuoted(*report.plan));
  return fields;
}

std::pair<std::string, std::string> SplitAtEquals(const std::string& text, std::string_view usage) {
  const size_t sign = text.find('=');
  if (sign == std::string::npos)
    Fail(ErrorCode::kInvalid, "{}, not \"{}\"", usage, Printable(text));
  return {text.substr(0, sign), text.substr(sign + 1)};
}

}  // namespace

std::vector<Argument> OutputOptions::After(std::vector<Argument> arguments,
                                           const Offered& offered) {
  arguments.insert(
      arguments.end(),
      {{"--select RULE", "Only leaves with this dotted prefix or glob; repeatable", &select_},
       {"--rename OLD=NEW", "Replace a prefix; either may be empty; repeatable", &rename_},
       {"--dtype TYPE", "Cast floating arrays, to bf16 for example", &dtype_},
       {"--max-shard-size SIZE", "Write safetensors shards and an index: 5GB, 500MiB",
        &max_shard_size_},
       {"--overwrite", "Replace the checkpoint or model that is there", &overwrite_}});
  if (offered.compression) {
    arguments.push_back(
        {"--compression KIND", "none (the default), fast, small or zstd", &compression_});
  }
  if (!offered.rules) return arguments;
  arguments.insert(
      arguments.end(),
      {{"--rules PATH", "A TOML file of rules that stack, transpose and join tensors", &rules_},
       {"--metadata KEY=VALUE", "Add an entry to the metadata; repeatable", &metadata_},
       {"--dry-run", "Check and print the plan, and write nothing", &dry_run_}});
  return arguments;
}

ConvertOptions OutputOptions::Parsed(Console& console) const {
  ConvertOptions options{.overwrite = overwrite_, .on_progress = console.progress()};
  options.selection.select = select_;
  for (const std::string& rule : rename_) {
    options.selection.rename.push_back(SplitAtEquals(rule, "--rename takes OLD=NEW"));
  }
  for (const std::string& entry : metadata_) {
    const auto [key, value] = SplitAtEquals(entry, "--metadata takes KEY=VALUE");
    JsonText member;
    member.Add(key, JsonQuoted(value));
    options.metadata = safetensors::MergedMetadata(options.metadata, member.Object());
  }
  if (rules_) options.rules = ReadRules(console.Open(*rules_));
  options.dry_run = dry_run_;
  if (dtype_) options.dtype = FloatingDTypeNamed(*dtype_);
  if (compression_ && compression_ != "none") options.compression = CompressionNamed(*compression_);
  if (max_shard_size_) options.max_shard_bytes = ParseSize(*max_shard_size_);
  return options;
}

Status RunAndReport(const std::function<ConvertReport()>& tool, Console& console) {
  try {
    const ConvertReport report = tool();
    if (report.plan && !console.json()) console.PrintAsItIs(*report.plan);
    console.json() ? console.Print(ReportFields(report)) : console.Print(ConvertText(report));
    return Status::kSuccess;
  } catch (const Error& error) {
    // The core names options as Python spells them.
    std::string message = error.what();
    for (const auto& [in_python, here] :
         {std::pair<std::string_view, std::string_view>("overwrite=True", "--overwrite"),
          {"missing=\"keep\"", "--missing keep"},
          {"extra=\"ignore\"", "--extra ignore"}}) {
      const size_t at = message.rfind(in_python);
      if (at != std::string::npos) message.replace(at, in_python.size(), here);
    }
    throw Error(error.code(), message, error.error_number());
  }
}

}  // namespace shardkeep::cli
