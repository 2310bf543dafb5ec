#include "record/problems.h"

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "record/bad_file.h"

namespace shardkeep {
namespace {

// Keeps a problem's message short, however many leaves it touches.
constexpr size_t kLeavesShown = 5;

}  // namespace

ProblemList::Entry& ProblemList::EntryOf(const Problem& problem) {
  Budget::Spend(problem.message.size());
  const auto [place, is_new] = numbers_.try_emplace(problem.message, entries_.size());
  if (is_new) entries_.push_back({problem});
  return entries_[place->second];
}

void ProblemList::Note(const Problem& problem) {
  if (problem) EntryOf(problem);
}

void ProblemList::Touch(const Path& path, const Problem& problem) {
  EntryOf(problem).touched.push_back(Shown(path));
}

void ProblemList::Lose(Leaf& leaf, const Problem& problem, std::string_view detail) {
  if (!leaf.lost.empty()) return;
  leaf.lost = detail.empty() ? problem.message : fmt::format("{}: {}", detail, problem.message);
  EntryOf(problem).lost.push_back(Shown(leaf.path));
}

std::vector<Problem> ProblemList::Problems() const {
  std::vector<Problem> problems;
  for (const auto& [problem, touched, lost] : entries_) {
    const std::vector<std::string>& leaves = lost.empty() ? touched : lost;
    std::string message = problem.message;
    if (!leaves.empty()) {
      message +=
          fmt::format(". This {} {}: {}", lost.empty() ? "concerns" : "loses",
                      Counted(leaves.size(), "leaf", "leaves"), Abridged(leaves, kLeavesShown));
    }
    problems.push_back({problem.kind, std::move(message), !lost.empty()});
  }
  return problems;
}

Problem Adding(Problem problem, std::string_view sentence) {
  if (sentence.ends_with('.')) sentence.remove_suffix(1);
  if (problem && !sentence.empty()) problem.message.append(". ").append(sentence);
  return problem;
}

Problem FileProblem(const Location& directory, const std::string& path, std::string_view what) {
  const std::string text = fmt::format("{} {}", Printable(path), what);
  if (!StaysInside(path)) return {"unsafe_path", text};
  const Location file = directory / path;
  const std::optional<FileInfo> info = file.store->Stat(file.path);
  if (!info || info->is_directory) {
    return Adding({"missing_file", text}, ExplainBadFile(file, std::nullopt));
  }
  return Adding({"damaged_file", text}, ExplainBadFile(file, info->size));
}

Problem ParseJsonFile(const Location& directory, std::string_view path,
                      const std::function<void(std::string_view)>& parse) {
  try {
    parse(directory.store->Get((directory / path).path, kMaxJsonFileBytes));
    return {};
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotFound) {
      return FileProblem(directory, std::string(path), "is missing");
    }
    if (error.code() != ErrorCode::kCorrupt) throw;
    return FileProblem(directory, std::string(path), fmt::format("is damaged: {}", error.what()));
  }
}

}  // namespace shardkeep
