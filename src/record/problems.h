#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tree/contents.h"

namespace shardkeep::orbax {

// Something that is wrong: a Problem before its cost is known. Empty if nothing is.
struct Fault {
  std::string kind;
  std::string text;

  explicit operator bool() const { return !kind.empty(); }
};

// Gathers one Problem for each distinct fault, however many leaves it touches.
class Findings {
 public:
  // Ignores an empty fault.
  void Note(const Fault& fault);
  // `fault` concerns the leaf at `path`, whose value survives.
  void Touch(const Path& path, const Fault& fault);
  // Marks `leaf` as lost, unless it already is. `detail` is what only this leaf has to add.
  void Lose(Leaf& leaf, const Fault& fault, std::string_view detail = "");

  std::vector<Problem> Problems() const;

 private:
  struct Entry {
    Fault fault;
    std::vector<std::string> touched;
    std::vector<std::string> lost;
  };
  Entry& EntryOf(const Fault& fault);

  std::vector<Entry> entries_;
  std::unordered_map<std::string, size_t> numbers_;
};

// "<path> <what>", with the cause if it is a well-known one. `what` is, say, "is missing".
Fault FileFault(const Location& directory, const std::string& path, std::string_view what);

// Passes the JSON file `path` to `parse`, and returns what was wrong: the file is missing, or
// `parse` threw kCorrupt.
Fault ParseFile(const Location& directory, std::string_view path,
                const std::function<void(std::string_view)>& parse);

// `fault`, with one more sentence.
Fault Adding(Fault fault, std::string_view sentence);

}  // namespace shardkeep::orbax
