#include <array>
#include <map>
#include <mutex>

#include "api/names.h"
#include "array/cast.h"
#include "load/load.h"
#include "load/read.h"
#include "shardkeep/checkpoint.h"
#include "store/local/local_store.h"
#include "tools/verify/verify.h"

namespace shardkeep {
namespace {

LeafInfo InfoOf(const Leaf& leaf) {
  LeafInfo info{api::ToKeys(leaf.path)};
  if (leaf.kind == LeafKind::kString || leaf.kind == LeafKind::kJson) info.dtype = "string";
  if (leaf.kind != LeafKind::kArray) return info;
  const ZarrArray& zarr = leaf.array.zarr;
  info.dtype = NameOf(zarr.dtype);
  info.shape = zarr.shape;
  info.bytes = Volume(zarr.shape) * ItemSize(zarr.dtype);
  return info;
}

}  // namespace

struct CheckpointReader::State {
  Checkpoint checkpoint;
  std::vector<LeafInfo> infos;
  std::multimap<KeyPath, size_t> indices;
  std::once_flag warned;

  size_t IndexOf(const KeyPath& keys) const {
    const size_t count = indices.count(keys);
    if (count == 1) return indices.find(keys)->second;
    if (count == 0) {
      Fail(ErrorCode::kNotFound, "{} has no leaf {}", checkpoint.location.Shown(),
           Shown(api::ToPath(keys)));
    }
    Fail(ErrorCode::kInvalid,
         "{} has {} leaves called {}, whose keys differ only in their Python types. Load it there",
         checkpoint.location.Shown(), count, Shown(api::ToPath(keys)));
  }

  const Leaf& Readable(size_t index) const {
    CheckNotLost(checkpoint, std::array{index});
    return checkpoint.leaves[index];
  }

  void NoteRead() {
    std::call_once(warned, [&] { WarnOfProblems(checkpoint); });
  }

  [[noreturn]] void FailToRead(const Leaf& leaf, std::string_view as) const {
    Fail(ErrorCode::kMismatch, "cannot read {} from {} as {}: it is {}", Shown(leaf.path),
         checkpoint.location.Shown(), as, Describe(leaf));
  }
};

CheckpointReader::CheckpointReader(const std::string& path) : state_(std::make_unique<State>()) {
  state_->checkpoint = OpenForLoad(OpenLocal(path));
  for (const Leaf& leaf : state_->checkpoint.leaves) {
    state_->infos.push_back(InfoOf(leaf));
    state_->indices.emplace(state_->infos.back().keys, state_->infos.size() - 1);
  }
}

CheckpointReader::~CheckpointReader() = default;
CheckpointReader::CheckpointReader(CheckpointReader&&) noexcept = default;
CheckpointReader& CheckpointReader::operator=(CheckpointReader&&) noexcept = default;

const std::vector<LeafInfo>& CheckpointReader::leaves() const { return state_->infos; }
const std::string& CheckpointReader::metadata() const { return state_->checkpoint.metadata; }

const LeafInfo& CheckpointReader::Find(const KeyPath& keys) const {
  return state_->infos[state_->IndexOf(keys)];
}

void CheckpointReader::ReadArray(const KeyPath& keys, std::string_view dtype,
                                 std::span<std::byte> out) const {
  const DType type = api::ToDType(dtype);
  const Leaf& leaf = state_->Readable(state_->IndexOf(keys));
  const ZarrArray& zarr = leaf.array.zarr;
  if (leaf.kind != LeafKind::kArray || (zarr.dtype != type && !CanCast(zarr.dtype, type))) {
    state_->FailToRead(leaf, dtype);
  }
  if (out.size() != Volume(zarr.shape) * ItemSize(type)) {
    state_->FailToRead(leaf, fmt::format("{} bytes of {}", out.size(), dtype));
  }
  const View whole = DenseView(Box::Whole(zarr.shape), out.data(), ItemSize(type));
  ReadOpened(state_->checkpoint, [&] {
    ReadArrays(state_->checkpoint, std::array{ReadRequest{&leaf, {whole}, type}});
  });
  state_->NoteRead();
}

std::string CheckpointReader::ReadString(const KeyPath& keys) const {
  const size_t index = state_->IndexOf(keys);
  const Leaf& leaf = state_->Readable(index);
  if (state_->infos[index].dtype != "string") state_->FailToRead(leaf, "a string");
  state_->NoteRead();
  return leaf.text;
}

VerifyResult VerifyCheckpoint(const std::string& path) {
  const Verification found = Verify(OpenLocal(path), {});
  VerifyResult result{.loads = found.state != Health::kDamaged};
  for (const Problem& problem : found.problems) result.problems.push_back(problem.message);
  for (const LostLeaf& leaf : found.lost) result.lost.push_back(api::ToKeys(leaf.path));
  return result;
}

}  // namespace shardkeep
