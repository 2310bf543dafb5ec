#include "record/problems.h"

#include "base/error.h"
#include "base/text.h"
#include "record/bad_file.h"
#include "record/file_names.h"

namespace shardkeep::orbax {
namespace {

constexpr size_t kLeavesShown = 5;

}  // namespace

Findings::Entry& Findings::EntryOf(const Fault& fault) {
  const auto [place, is_new] = numbers_.try_emplace(fault.text, entries_.size());
  if (is_new) entries_.push_back({fault});
  return entries_[place->second];
}

void Findings::Note(const Fault& fault) {
  if (fault) EntryOf(fault);
}

void Findings::Touch(const Path& path, const Fault& fault) {
  EntryOf(fault).touched.push_back(Shown(path));
}

void Findings::Lose(Leaf& leaf, const Fault& fault, std::string_view detail) {
  if (!leaf.lost.empty()) return;
  leaf.lost = detail.empty() ? fault.text : fmt::format("{}: {}", detail, fault.text);
  EntryOf(fault).lost.push_back(Shown(leaf.path));
}

std::vector<Problem> Findings::Problems() const {
  std::vector<Problem> problems;
  for (const auto& [fault, touched, lost] : entries_) {
    const std::vector<std::string>& leaves = lost.empty() ? touched : lost;
    std::string message = fault.text;
    if (!leaves.empty()) {
      message +=
          fmt::format(". This {} {}: {}", lost.empty() ? "concerns" : "loses",
                      Counted(leaves.size(), "leaf", "leaves"), Abridged(leaves, kLeavesShown));
    }
    problems.push_back({fault.kind, std::move(message), !lost.empty()});
  }
  return problems;
}

Fault Adding(Fault fault, std::string_view sentence) {
  if (sentence.ends_with('.')) sentence.remove_suffix(1);
  if (fault && !sentence.empty()) fault.text.append(". ").append(sentence);
  return fault;
}

Fault FileFault(const Location& directory, const std::string& path, std::string_view what) {
  const std::string text = fmt::format("{} {}", Printable(path), what);
  if (!StaysInside(path)) return {"unsafe_path", text};
  const Location file = directory / path;
  const std::optional<FileInfo> info = file.store->Stat(file.path);
  if (!info || info->is_directory) {
    return Adding({"missing_file", text}, ExplainBadFile(file, std::nullopt));
  }
  return Adding({"damaged_file", text}, ExplainBadFile(file, info->size));
}

Fault ParseFile(const Location& directory, std::string_view path,
                const std::function<void(std::string_view)>& parse) {
  try {
    parse(directory.store->Get((directory / path).path, kMaxJsonFileBytes));
    return {};
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotFound) {
      return FileFault(directory, std::string(path), "is missing");
    }
    if (error.code() != ErrorCode::kCorrupt) throw;
    return FileFault(directory, std::string(path), fmt::format("is damaged: {}", error.what()));
  }
}

}  // namespace shardkeep::orbax
