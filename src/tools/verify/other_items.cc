#include "tools/verify/other_items.h"

#include <set>
#include <string_view>

#include "base/text.h"
#include "open/folder.h"
#include "open/steps.h"
#include "record/file_names.h"

namespace shardkeep {

std::vector<std::string> OtherItems(const Checkpoint& checkpoint) {
  if (!checkpoint.has_items && checkpoint.sole_item.empty()) return {};
  std::set<std::string_view> known = {checkpoint.sole_item, orbax::kMetricsName};
  for (const Leaf& leaf : checkpoint.leaves) {
    if (checkpoint.has_items && !leaf.path.empty()) known.insert(leaf.path[0].text());
  }
  std::vector<std::string> others;
  const Folder step(checkpoint.directory);
  for (const FileInfo& entry : step.entries()) {
    if (!entry.is_directory || known.contains(FinalName(entry.name))) continue;
    if (!Folder(step.location() / entry.name).entries().empty()) others.push_back(entry.name);
  }
  return others;
}

std::string FoldersText(const std::vector<std::string>& folders) {
  std::vector<std::string> names;
  names.reserve(folders.size());
  for (const std::string& folder : folders) names.push_back(Printable(folder) + "/");
  return Abridged(names, names.size());
}

std::string OtherItemsLine(const std::vector<std::string>& folders) {
  return folders.empty() ? ""
                         : "Not loaded, being in another format: " + FoldersText(folders) + "\n";
}

}  // namespace shardkeep
