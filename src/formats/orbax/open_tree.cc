#include "formats/orbax/open_tree.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "formats/orbax/array_finder.h"
#include "formats/orbax/description.h"
#include "formats/orbax/msgpack_tree.h"
#include "record/file_names.h"
#include "record/record.h"
#include "tree/cost.h"

namespace shardkeep::orbax {
namespace {

bool IsLost(const Leaf& leaf) { return !leaf.lost.empty(); }

// Makes sure that a load fails where `problem` may hide leaves, and completes `checkpoint`.
void Conclude(std::vector<Leaf> leaves, const Problem& problem, ProblemList& problems,
              Checkpoint& checkpoint) {
  Budget::Check();
  if (problem && leaves.empty()) Fail(ErrorCode::kCorrupt, "{}", problem.message);
  if (problem && std::ranges::none_of(leaves, IsLost)) {
    problems.Lose(leaves.emplace_back(UnknownLeaves()), problem);
  }
  checkpoint.leaves = Arranged(std::move(leaves));
  checkpoint.problems = problems.Problems();
}

// Orbax calls NumPy's scalars and Python's alike.
ArrayForm ScalarForm(const ZarrArray& zarr) {
  if (!zarr.shape.empty()) return ArrayForm::kNumpy;
  const bool is_python = zarr.dtype == DType::kInt64 || zarr.dtype == DType::kFloat64 ||
                         zarr.dtype == DType::kBool || zarr.dtype == DType::kComplex128;
  return is_python ? ArrayForm::kPythonScalar : ArrayForm::kNumpyScalar;
}

bool HoldsOnlyOurDataFiles(const TreeFiles& files) {
  bool any = false;
  for (const FileInfo& file : files.own()) {
    if (IsLitter(BaseName(file.name))) continue;
    if (ParentPath(file.name) != kDataFolder) return false;
    any |= IsOurDataFileName(BaseName(file.name));
  }
  return any;
}

// Opens one tree from Orbax's files, noting damage and going on wherever it can:
//   1. Read the files that describe the tree (Describe), and gather its Zarr keys (KeySpace).
//   2. Note the problems of those files, and settle the paths on which _METADATA contradicts
//      itself.
//   3. Find the value of each leaf that is described.
//   4. Add the leaves that are stored but not described, by their stored names.
//   5. Arrange the leaves as a tree, and make sure that a load fails if some may be hidden.
class TreeOpener {
 public:
  TreeOpener(TreeFiles& files, const TreeContext& context, Checkpoint& out)
      : files_(files),
        context_(context),
        out_(out),
        about_(Describe(files, out.files)),
        keys_(files),
        arrays_(files, keys_, FinderOptions(), out.files) {}

  void Open() {
    NoteFiles();
    SettleDisputes();
    leaves_.reserve(about_.tree.slots.size());
    array_owners_.reserve(about_.tree.slots.size());
    for (Slot& slot : about_.tree.slots) Resolve(std::move(slot));
    if (!about_.is_complete) AddLeavesByName();
    if (about_.has_metadata) AddUnlistedArrays();
    arrays_.Finish();
    CheckFlags();
    out_.metadata = about_.tree.custom;
    out_.format = Format();
    const Problem hidden = HiddenLeaves();  // Before the leaves are moved.
    Conclude(std::move(leaves_), hidden, problems_, out_);
  }

 private:
  ArrayFinder::Options FinderOptions() const {
    const bool is_recent = context_.from_recent_release || about_.has_array_metadata;
    return {.likely_version = about_.tree.use_zarr3.value_or(false) ? 3 : 2,
            .every_chunk_stored =
                context_.unfinished || about_.tree.every_chunk_stored.value_or(is_recent)};
  }

  void NoteFiles() {
    if (about_.tree.is_ours && !context_.has_bad_records) {
      problems_.Note({"missing_record",
                      fmt::format("{} and {} are missing, so the files for Orbax were read. They "
                                  "do not keep the kinds of containers and keys",
                                  kRecordName, kRecordCopyName)});
    }
    Problem structure =
        about_.structure_problem ? about_.structure_problem : about_.msgpack_problem;
    problems_.Note(about_.is_complete
                       ? structure
                       : Adding(structure,
                                "The tree was rebuilt from the stored names, so a key with a dot "
                                "in it is split, and None and empty containers are left out"));
    if (about_.structure_problem) problems_.Note(about_.msgpack_problem);
    for (const Problem& problem : keys_.root_problems()) problems_.Note(problem);
    problems_.Note(about_.strings_problem);
    problems_.Note(about_.sharding_problem);
    problems_.Note(about_.array_metadata_problem);
  }

  bool IsStored(const std::string& name) const {
    return arrays_.Has(name) || about_.strings.contains(name);
  }

  void SettleDisputes() {
    for (auto& [number, other] : about_.tree.disputed) {
      Path& path = about_.tree.slots[number].leaf.path;
      if (!IsStored(NameOf(path)) && IsStored(NameOf(other))) path = std::move(other);
      problems_.Touch(path, {"damaged_file",
                             "_METADATA is damaged: it gives each path twice, and "
                             "the two differ. The stored names decided"});
    }
  }

  void FillString(Leaf& leaf, const std::string& name) {
    leaf.kind = LeafKind::kString;
    if (const auto found = about_.strings.find(name); found != about_.strings.end()) {
      Budget::Spend(found->second.size());
      leaf.text = found->second;
      return;
    }
    if (!about_.strings_problem) {
      const std::string file(kStringsName);
      about_.strings_problem = FileProblem(files_.directory(), file,
                                           files_.SizeOf(file) ? "lacks strings" : "is missing");
    }
    problems_.Lose(leaf, about_.strings_problem);
  }

  void FillArray(Leaf& leaf, const std::string& name, bool form_is_known, ProblemList& problems) {
    leaf.kind = LeafKind::kArray;
    arrays_.Fill(leaf, name, problems);
    Array& array = leaf.array;
    for (const Shardings::ByName* table : {&about_.shardings.decoded, &about_.shardings.literal}) {
      const auto found = table->find(name);
      if (found == table->end()) continue;
      if (!form_is_known) array.form = ArrayForm::kJax;
      if (array.form == ArrayForm::kJax) array.sharding = found->second;
      break;
    }
    Budget::Spend(CostOfValue(leaf));
    if (array.form == ArrayForm::kPythonScalar) array.form = ScalarForm(array.zarr);
    if (array.zarr.dtype != DType::kUint32 || array.zarr.shape.empty()) return;
    if (const auto found = about_.key_impls.find(name); found != about_.key_impls.end()) {
      Budget::Spend(found->second.size());
      array.key_impl = found->second;
    }
  }

  // Only one of the leaves that share a name was kept, and nothing says which.
  void Claim(std::unordered_map<std::string, size_t>& owners, std::string name, Leaf& leaf) {
    const auto [owner, is_new] = owners.try_emplace(std::move(name), leaves_.size());
    if (is_new) return;
    const Problem problem{
        "name_collision",
        "Orbax stores a leaf under its keys joined by dots, and several leaves have "
        "the same name that way. One overwrote the others, and nothing says which"};
    problems_.Lose(leaves_[owner->second], problem);
    problems_.Lose(leaf, problem);
  }

  void Resolve(Slot slot) {
    CheckInterrupt();
    Leaf& leaf = slot.leaf;
    const std::string name = NameOf(leaf.path);
    const bool is_open = slot.source == Source::kEither || slot.source == Source::kMsgpack;
    if (slot.source == Source::kKnown) {
      if (IsLost(leaf)) problems_.Lose(leaf, {"missing_record", std::exchange(leaf.lost, "")});
    } else if (slot.source == Source::kMsgpack && !IsStored(name) && about_.msgpack_problem) {
      problems_.Lose(leaf, about_.msgpack_problem);
    } else if (slot.source == Source::kString ||
               (is_open && !arrays_.Has(name) &&
                (about_.strings.contains(name) || about_.strings_problem))) {
      FillString(leaf, name);
      Claim(string_owners_, name, leaf);
    } else {
      FillArray(leaf, name, !is_open, problems_);
      Claim(array_owners_, PrefixOf(name), leaf);
    }
    leaves_.push_back(std::move(leaf));
  }

  // The names of arrays of which any trace is left.
  std::set<std::string> TracedNames() const {
    std::set<std::string> names;
    for (const StoredKey& stored : keys_.keys()) {
      if (IsMetadataKey(stored.key)) names.emplace(ParentPath(stored.key));
    }
    for (const StoredKey& stored : keys_.keys()) {
      const auto owner = ChunkOwner(stored.key);
      // The chunk "a/c/0" may be one of "a" or, in Zarr v2, of "a/c".
      if (owner && !names.contains(std::string(ParentPath(stored.key)))) names.emplace(*owner);
    }
    for (const auto& [name, impl] : about_.key_impls) names.insert(name);
    if (!files_.SizeOf(kMsgpackName)) {
      for (const auto& [name, sharding] : about_.shardings.decoded) {
        if (IsUtf8(name)) names.insert(name);
      }
    }
    return names;
  }

  void AddByName(const std::string& name, Source source) {
    Slot slot{{.path = GuessPath(name)}, source};
    AdmitLeaf(slot.leaf.path);
    Resolve(std::move(slot));
  }

  void AddLeavesByName() {
    for (const std::string& name : TracedNames()) {
      if (!array_owners_.contains(PrefixOf(name))) AddByName(name, Source::kEither);
    }
    for (const auto& [name, text] : about_.strings) {
      if (!string_owners_.contains(name)) AddByName(name, Source::kString);
    }
  }

  // _METADATA has no checksum, so a whole array that it does not list is offered too.
  void AddUnlistedArrays() {
    for (const StoredKey& stored : keys_.keys()) {
      if (!IsMetadataKey(stored.key)) continue;
      std::string prefix = stored.key.substr(0, stored.key.rfind('/') + 1);
      if (!array_owners_.try_emplace(std::move(prefix), leaves_.size()).second) continue;
      const std::string name(ParentPath(stored.key));
      Leaf leaf{.path = GuessPath(name)};
      AdmitLeaf(leaf.path);
      ProblemList ignored;
      FillArray(leaf, name, false, ignored);
      if (IsLost(leaf)) continue;
      problems_.Touch(leaf.path, {"unlisted_array",
                                  "arrays are stored that _METADATA does not list, so Orbax leaves "
                                  "them out. That file was edited, or is from another save"});
      leaves_.push_back(std::move(leaf));
    }
  }

  bool UsesOcdbt() const {
    return !arrays_.origins().empty() && *arrays_.origins().begin() != Origin::kPlainFile;
  }

  void CheckFlags() {
    if (!about_.has_metadata || arrays_.versions().empty()) return;
    const auto note = [&](std::string_view flag, bool value, std::string_view truth) {
      problems_.Note({"wrong_flag", fmt::format("_METADATA has {} as {}, but the arrays are {}, so "
                                                "Orbax looks for them in the wrong place",
                                                flag, value, truth)});
    };
    const bool says_v3 = about_.tree.use_zarr3.value_or(false);
    if (arrays_.versions().contains(says_v3 ? 2 : 3)) {
      note("use_zarr3", says_v3, says_v3 ? "in Zarr v2" : "in Zarr v3");
    }
    const bool has_plain = arrays_.origins().contains(Origin::kPlainFile);
    if (about_.tree.use_ocdbt == true && has_plain) note("use_ocdbt", true, "in plain folders");
    if (about_.tree.use_ocdbt == false && UsesOcdbt()) note("use_ocdbt", false, "in OCDBT");
  }

  std::string Format() const {
    std::vector<std::string> parts;
    if (UsesOcdbt()) parts.emplace_back("OCDBT");
    for (const int version : arrays_.versions()) parts.push_back(fmt::format("Zarr v{}", version));
    if (files_.SizeOf(kMsgpackName)) parts.emplace_back("msgpack");
    return parts.empty() ? "Orbax" : fmt::format("Orbax ({})", Abridged(parts, parts.size()));
  }

  // Whether nothing shows a release from 0.4.0 on, and the msgpack file of earlier ones is absent.
  bool MayHaveLostItsMsgpack() const {
    const std::array names = {kMsgpackName, kTreeMetadataName, kShardingName, kStringsName,
                              kStepMetadataName};
    return std::ranges::none_of(names,
                                [&](auto name) { return files_.SizeOf(name).has_value(); }) &&
           !context_.from_recent_release && !about_.has_array_metadata && !UsesOcdbt() &&
           arrays_.versions() == std::set{2};
  }

  Problem HiddenLeaves() const {
    if (about_.tree.omits_leaves) {
      return {"missing_record",
              "the tree has keys such as 1 and \"1\", which only the record tells apart, and that "
              "is gone"};
    }
    if (about_.is_complete) return {};
    if (about_.hidden_leaves) return about_.hidden_leaves;
    if (MayHaveLostItsMsgpack()) {
      return {"missing_file",
              "there is no msgpack file (`checkpoint`) either. If Orbax before 0.4 wrote this "
              "tree, that file held its small values, which nothing else lists"};
    }
    if (keys_.has_every_name() && !context_.unfinished && !leaves_.empty()) return {};
    const Problem& structure =
        about_.structure_problem ? about_.structure_problem : about_.msgpack_problem;
    const Problem doubt = keys_.Doubt("");
    return Adding(structure, fmt::format("Nothing else lists all the leaves{}{}",
                                         doubt ? ", because " : "", doubt.message));
  }

  TreeFiles& files_;
  const TreeContext& context_;
  Checkpoint& out_;
  Description about_;
  const KeySpace keys_;
  ArrayFinder arrays_;
  ProblemList problems_;
  std::vector<Leaf> leaves_;
  // The index of the first leaf with each prefix of keys, and with each name of a string.
  std::unordered_map<std::string, size_t> array_owners_;
  std::unordered_map<std::string, size_t> string_owners_;
};

}  // namespace

Checkpoint OpenTree(const Location& directory, const TreeContext& context) {
  const Budget budget;
  TreeFiles files(directory);
  if (HoldsOnlyOurDataFiles(files)) {
    Fail(ErrorCode::kCorrupt,
         "it holds data files but no record of them. Its save did not finish, or each process "
         "saved to a folder of its own and that of process 0 has not been copied here");
  }
  Checkpoint checkpoint;
  checkpoint.directory = checkpoint.location = directory;
  TreeOpener(files, context, checkpoint).Open();
  return checkpoint;
}

Checkpoint OpenMsgpackFile(const Location& file) {
  const std::optional<FileInfo> info = file.store->Stat(file.path);
  if (!info) Fail(ErrorCode::kNotFound, "there is no file {}", file.Shown());
  const std::string name(BaseName(file.path));
  Checkpoint checkpoint;
  checkpoint.directory = file.Parent();
  checkpoint.location = file;
  checkpoint.format = "Flax (msgpack)";
  checkpoint.committed_ns = info->modified_ns;
  const Budget budget;
  Budget::Earn(info->size);
  MsgpackTree tree = ReadMsgpackTree(checkpoint.directory, name, info->size, checkpoint.files);

  Problem problem;
  if (!tree.problem.empty())
    problem = FileProblem(file.Parent(), name, "is damaged: " + tree.problem);
  ProblemList problems;
  std::vector<Leaf> leaves;
  for (auto& [leaf, source] : tree.slots) {
    if (problem && leaf.path.empty()) continue;
    if (source != Source::kKnown) {
      problems.Lose(leaf, {"missing_array", "the file only refers to an array stored elsewhere"});
    }
    leaves.push_back(std::move(leaf));
  }
  if (!leaves.empty() && !tree.interrupted.empty()) {
    leaves.push_back({.path = tree.interrupted, .kind = LeafKind::kArray});
    problems.Lose(leaves.back(), Adding(problem, "What came after that is not even known by name"));
  }
  Conclude(std::move(leaves), problem, problems, checkpoint);
  return checkpoint;
}

}  // namespace shardkeep::orbax
