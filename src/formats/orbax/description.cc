#include "formats/orbax/description.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "formats/orbax/msgpack_tree.h"
#include "ocdbt/table.h"
#include "record/file_names.h"
#include "tree/paths.h"

namespace shardkeep::orbax {
namespace {

bool HoldsData(const Slot& slot) {
  return slot.source == Source::kKnown && slot.leaf.kind != LeafKind::kNone &&
         slot.leaf.kind != LeafKind::kEmpty;
}

// A value in the msgpack file comes before one that is stored elsewhere.
void MergeMsgpack(std::vector<Slot> packed, Description& out) {
  std::vector<Slot>& slots = out.tree.slots;
  std::unordered_map<std::string, size_t> numbers;
  for (size_t i = 0; i < slots.size(); ++i) numbers.emplace(IdentityOf(slots[i].leaf.path), i);
  for (Slot& slot : packed) {
    const auto listed = numbers.find(IdentityOf(slot.leaf.path));
    if (listed == numbers.end()) {
      if (!out.has_metadata) slots.push_back(std::move(slot));
    } else if (Slot& own = slots[listed->second];
               own.source == Source::kMsgpack || HoldsData(slot)) {
      own = std::move(slot);
    }
  }
}

void ReadMsgpack(const TreeFiles& files, std::vector<DataFile>& data_files, Description& out) {
  const std::string name(kMsgpackName);
  const std::optional<uint64_t> size = files.SizeOf(name);
  if (!size) {
    if (std::ranges::count(out.tree.slots, Source::kMsgpack, &Slot::source) > 0) {
      out.msgpack_problem = FileProblem(files.directory(), name, "(the msgpack file) is missing");
    }
    return;
  }
  MsgpackTree packed = ReadMsgpackTree(files.directory(), name, *size, data_files);
  if (packed.problem.empty()) {
    out.is_complete = true;
  } else {
    out.msgpack_problem =
        FileProblem(files.directory(), name, "(the msgpack file) is damaged: " + packed.problem);
    // Releases before 0.4.0, which brought these two files, kept small values here by default.
    const bool is_early = !files.SizeOf(kShardingName) && !files.SizeOf(ocdbt::kManifestName);
    if (!out.has_metadata && (is_early || std::ranges::any_of(packed.slots, HoldsData))) {
      out.hidden_leaves = out.msgpack_problem;
    }
    if (!packed.interrupted.empty()) {
      packed.slots.push_back(
          {{.path = std::move(packed.interrupted), .kind = LeafKind::kArray}, Source::kMsgpack});
    }
    // Bytes that are not msgpack at all often start like a number.
    std::erase_if(packed.slots, [](const Slot& slot) { return slot.leaf.path.empty(); });
  }
  MergeMsgpack(std::move(packed.slots), out);
}

void ReadStructure(const TreeFiles& files, std::vector<DataFile>& data_files, Description& out) {
  if (files.SizeOf(kTreeMetadataName) || !files.SizeOf(kMsgpackName)) {
    out.structure_problem = ParseJsonFile(files.directory(), kTreeMetadataName,
                                          [&](auto json) { ParseTreeMetadata(json, out.tree); });
    out.is_complete = out.has_metadata = !out.structure_problem;
  }
  ReadMsgpack(files, data_files, out);
}

// Release 0.4.1 may put the file beside any store, and 0.3.5 puts one in each string's folder.
// The one at the top comes first.
std::vector<std::string> CopiesOf(const TreeFiles& files, std::string_view name) {
  std::vector<std::string> paths;
  if (files.SizeOf(name)) paths.emplace_back(name);
  for (const FileInfo& file : files.own()) {
    if (BaseName(file.name) == name && file.name != name) paths.push_back(file.name);
  }
  return paths;
}

void ReadStrings(const TreeFiles& files, Description& out) {
  for (const std::string& path : CopiesOf(files, kStringsName)) {
    Strings found;
    Problem problem =
        ParseJsonFile(files.directory(), path, [&](auto json) { ParseStrings(json, found); });
    if (!out.strings_problem) out.strings_problem = std::move(problem);
    const std::string_view folder = ParentPath(path);
    if (!folder.empty() && found.size() == 1 && found.contains(BaseName(folder))) {
      out.strings.emplace(folder, found.begin()->second);
    } else {
      out.strings.merge(found);
    }
  }
}

void ReadShardings(const TreeFiles& files, Description& out) {
  const std::vector<std::string> paths = CopiesOf(files, kShardingName);
  const auto is_jax = [](const Slot& slot) {
    return slot.source == Source::kArray && slot.leaf.array.form == ArrayForm::kJax;
  };
  if (paths.empty() && std::ranges::none_of(out.tree.slots, is_jax)) return;
  out.sharding_problem = Adding(
      ParseJsonFile(files.directory(), paths.empty() ? kShardingName : paths[0],
                    [&](auto json) { ParseShardings(json, out.shardings); }),
      "It holds no values, but says how the arrays were laid out over devices, and Orbax cannot "
      "restore them without it unless it is given a target");
}

// Every process lists the arrays that it holds a part of, which is nearly always all of them.
void ReadArrayMetadata(const TreeFiles& files, Description& out) {
  for (const FileInfo& file : files.own()) {
    if (ParentPath(file.name) != kArrayMetadataFolder ||
        !BaseName(file.name).starts_with("process_")) {
      continue;
    }
    out.has_array_metadata = true;
    const Problem problem = ParseJsonFile(
        files.directory(), file.name, [&](auto json) { ParseArrayMetadata(json, out.key_impls); });
    if (!out.array_metadata_problem) {
      out.array_metadata_problem =
          Adding(problem, "It holds no values, but without it PRNG keys load as their uint32 data");
    }
    if (!problem && out.key_impls.size() >= out.shardings.decoded.size()) return;
  }
}

}  // namespace

Description Describe(const TreeFiles& files, std::vector<DataFile>& data_files) {
  Description out;
  ReadStructure(files, data_files, out);
  ReadStrings(files, out);
  ReadShardings(files, out);
  ReadArrayMetadata(files, out);
  if (!out.is_complete && !out.hidden_leaves) out.hidden_leaves = out.strings_problem;
  return out;
}

}  // namespace shardkeep::orbax
