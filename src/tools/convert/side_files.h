// The files that lie beside a model's weights, such as its config and its tokenizer. An export
// copies those of its template: it makes a SideFiles before any data moves, calls Write just before
// the model appears, and Keep once it has.

#pragma once

#include <string>
#include <vector>

#include "store/location.h"

namespace shardkeep {

class SideFiles {
 public:
  // Takes the files directly in `from`, but for hidden ones, weights of any format and their
  // indexes. Without `overwrite`, kExists if `to` has one of those names with other contents.
  SideFiles(Location from, Location to, bool overwrite);
  // Removes the new files, unless they are kept.
  ~SideFiles();
  SideFiles(const SideFiles&) = delete;
  SideFiles& operator=(const SideFiles&) = delete;

  const std::vector<std::string>& names() const { return names_; }

  void Write();
  void Keep() { added_.clear(); }

 private:
  Location from_;
  Location to_;
  std::vector<std::string> names_;
  std::vector<std::string> added_;
};

}  // namespace shardkeep
