#include "open/model_files.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/orbax/open_tree.h"
#include "formats/orbax/structure.h"
#include "formats/safetensors/format.h"
#include "record/bad_file.h"
#include "record/problems.h"

namespace shardkeep {
namespace {

bool IsModelFileName(std::string_view name) {
  return name.ends_with(safetensors::kSuffix) || name.ends_with(kFlaxSuffix) ||
         IsModelIndexName(name);
}

bool IsModelShardName(std::string_view name) {
  return safetensors::IsShardName(name) || safetensors::IsShardName(name, kFlaxSuffix);
}

// "model", for its shards, its variants and their indexes alike.
std::string_view ModelStem(std::string_view name) {
  return name.substr(0, name.find_first_of("-."));
}

// Takes out of `models` the files that an index among them lists, however they are named. MLX, for
// one, writes an index for a single model.safetensors.
void DropIndexedFiles(const Location& folder, std::vector<std::string>& models) {
  if (models.size() < 2) return;
  const Budget budget;
  std::set<std::string> listed;
  const auto parse = [&](std::string_view json) {
    Budget::Earn(json.size());
    for (const auto& [name, file] : safetensors::ParseIndex(json)) listed.insert(file);
  };
  for (const std::string& name : models) {
    // A damaged one lists nothing here. Opening it says what is wrong.
    if (IsModelIndexName(name)) static_cast<void>(ParseJsonFile(folder, name, parse));
  }
  std::erase_if(models, [&](const std::string& name) {
    return listed.contains(name) && !IsModelIndexName(name);
  });
}

Path PathAtSlashes(std::string_view name) {
  Path path;
  for (size_t start = 0; start <= name.size();) {
    const std::string_view key = TopName(name.substr(start));
    path.emplace_back(std::string(key));
    start += key.size() + 1;
    if (path.size() > kMaxTreeDepth) break;
  }
  orbax::AdmitLeaf(path);
  return path;
}

std::string NameWithSlashes(const Path& path) {
  std::string name;
  for (const Key& key : path) name = JoinPath(name, key.text());
  return name;
}

// Adds the files of a shard to `model`, and returns its leaves. Otherwise it sets `problem`.
std::vector<Leaf> OpenFlaxShard(const std::string& name, Checkpoint& model, Problem& problem) {
  Checkpoint shard;
  try {
    shard = orbax::OpenMsgpackFile(model.directory / name);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound && error.code() != ErrorCode::kCorrupt) throw;
    const bool is_missing = error.code() == ErrorCode::kNotFound;
    problem = FileProblem(model.directory, name,
                          is_missing ? "is missing" : fmt::format("is damaged: {}", error.what()));
    model.files.push_back({name});
    return {};
  }
  problem = {"missing_array", fmt::format("{} lacks what the index puts in it", Printable(name))};
  if (!shard.problems.empty()) problem = shard.problems[0];
  model.committed_ns = std::max(model.committed_ns, shard.committed_ns);
  std::erase_if(shard.leaves,
                [](const Leaf& leaf) { return !leaf.lost.empty() || leaf.path.empty(); });
  for (Leaf& leaf : shard.leaves) {
    for (ChunkRef& chunk : leaf.array.chunks) chunk.file += model.files.size();
  }
  for (DataFile& file : shard.files) {
    file.path = JoinPath(ParentPath(name), file.path);
    model.files.push_back(std::move(file));
  }
  return std::move(shard.leaves);
}

}  // namespace

bool IsModelIndexName(std::string_view name) {
  return safetensors::IsIndexName(name) || safetensors::IsIndexName(name, kFlaxSuffix);
}

std::vector<std::string> ModelsIn(const Folder& folder) {
  std::vector<std::string> models;
  std::vector<std::string> shards;
  for (const FileInfo& entry : folder.entries()) {
    const std::string& name = entry.name;
    if (entry.is_directory || !IsModelFileName(name)) continue;
    (IsModelShardName(name) ? shards : models).push_back(name);
  }
  const auto is_usual = [](std::string_view name) {
    return name == "model.safetensors" || name == "model.safetensors.index.json";
  };
  if (folder.HasFile("config.json") && std::ranges::any_of(models, is_usual)) {
    std::erase_if(models, [&](const std::string& name) { return !is_usual(name); });
    DropIndexedFiles(folder.location(), models);
    return models;
  }
  DropIndexedFiles(folder.location(), models);
  // An index may name any file. Beside a single file of their name, shards are what it replaced.
  for (const std::string& shard : shards) {
    const auto accounts_for_it = [&](const std::string& model) {
      return IsModelIndexName(model) || ModelStem(model) == ModelStem(shard);
    };
    if (std::ranges::any_of(models, accounts_for_it)) continue;
    RefuseBrokenModelLinks(folder.location());
    Fail(ErrorCode::kNotFound,
         "{} has shards of a {} model, such as {}, but no index. Fetch or write the model again, "
         "or name one shard to read only that",
         folder.location().Shown(), shard.ends_with(kFlaxSuffix) ? "Flax" : "safetensors",
         Printable(shard));
  }
  return models;
}

void RefuseBrokenModelLinks(const Location& folder) {
  for (const BrokenLink& link : folder.store->BrokenLinks(folder.path)) {
    if (!IsModelFileName(link.name)) continue;
    const Location file = folder / link.name;
    Fail(ErrorCode::kNotFound, "there is no file {}. {}", file.Shown(),
         ExplainBadFile(file, std::nullopt));
  }
}

Checkpoint OpenFlaxShards(const Location& index) {
  const Budget budget;
  Checkpoint model;
  model.location = index;
  model.directory = index.Parent();
  std::map<std::string, std::string> file_of;
  std::map<std::string, std::set<std::string>> names_in;
  const auto parse = [&](std::string_view json) {
    Budget::Earn(json.size());
    for (const auto& [name, file] : safetensors::ParseIndex(json)) {
      file_of.emplace(name, file);
      names_in[file].insert(name);
    }
  };
  if (const Problem problem = ParseJsonFile(model.directory, BaseName(index.path), parse)) {
    Fail(ErrorCode::kCorrupt, "{}", problem.message);
  }
  Budget::Spend(safetensors::kShardCost * names_in.size());
  model.format = fmt::format("Flax (msgpack, {})", Counted(names_in.size(), "shard", "shards"));

  ProblemList problems;
  std::vector<Leaf> leaves;
  for (auto& [file, unseen] : names_in) {
    Problem problem;
    for (Leaf& leaf : OpenFlaxShard(file, model, problem)) {
      const std::string name = NameWithSlashes(leaf.path);
      // As in safetensors, what the index does not list counts too, but only once.
      if (file_of.try_emplace(name, file).first->second != file) continue;
      unseen.erase(name);
      if (leaf.path.size() == 1) leaf.path = PathAtSlashes(name);
      leaves.push_back(std::move(leaf));
    }
    for (const std::string& name : unseen) {
      leaves.push_back({.path = PathAtSlashes(name), .kind = LeafKind::kArray});
      problems.Lose(leaves.back(), problem);
    }
  }
  Budget::Check();
  model.leaves = orbax::Arranged(std::move(leaves));
  model.problems = problems.Problems();
  return model;
}

}  // namespace shardkeep
