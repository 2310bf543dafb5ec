// Opening a damaged checkpoint goes on as far as it can, and reports what is wrong as Problems (see
// tree/contents.h). Readers word them with these helpers, and gather them in a ProblemList.

#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tree/contents.h"

namespace shardkeep {

// Reports each distinct problem once, however many leaves it touches.
class ProblemList {
 public:
  // Ignores an empty problem.
  void Note(const Problem& problem);
  // `problem` concerns the leaf at `path`, whose value survives.
  void Touch(const Path& path, const Problem& problem);
  // Marks `leaf` as lost, unless it already is. `detail` is what only this leaf has to add.
  void Lose(Leaf& leaf, const Problem& problem, std::string_view detail = "");

  std::vector<Problem> Problems() const;

 private:
  struct Entry {
    Problem problem;
    std::vector<std::string> touched;
    std::vector<std::string> lost;
  };
  Entry& EntryOf(const Problem& problem);

  std::vector<Entry> entries_;
  std::unordered_map<std::string, size_t> numbers_;
};

// "<path> <what>", with the cause if it is a well-known one. `what` is, say, "is missing".
Problem FileProblem(const Location& directory, const std::string& path, std::string_view what);

// Orbax's files take about 1 KiB for each leaf, so this is far beyond any real tree.
inline constexpr uint64_t kMaxJsonFileBytes = kGiB;

// Passes the JSON file `path` to `parse`, and returns what was wrong: the file is missing, or
// `parse` threw kCorrupt.
Problem ParseJsonFile(const Location& directory, std::string_view path,
                      const std::function<void(std::string_view)>& parse);

// `problem`, with one more sentence.
Problem Adding(Problem problem, std::string_view sentence);

}  // namespace shardkeep
