#include <algorithm>
#include <map>
#include <utility>

#include "api/names.h"
#include "base/json_cursor.h"
#include "save/save.h"
#include "shardkeep/checkpoint.h"
#include "store/local/local_store.h"

namespace shardkeep {
namespace {

struct Added {
  Leaf leaf;
  Bytes elements;      // The caller's.
  std::string scalar;  // In their place, a number's own bytes.
};

Leaf ArrayLeaf(DType dtype, const Dims& shape, ArrayForm form) {
  return {.kind = LeafKind::kArray,
          .array = {.zarr = {.dtype = dtype, .shape = shape}, .form = form}};
}

template <typename Number>
Added Scalar(DType dtype, Number value) {
  return {.leaf = ArrayLeaf(dtype, {}, ArrayForm::kPythonScalar),
          .scalar = std::string(AsText(std::as_bytes(std::span(&value, 1))))};
}

bool StartsWith(const KeyPath& keys, const KeyPath& start) {
  return std::ranges::mismatch(start, keys).in1 == start.end();
}

void CheckMetadata(const std::string& json) {
  try {
    // A byte-order mark would end up in the middle of a file.
    if (json.empty() || (!json.starts_with('\xef') && CheckedJson(json).starts_with('{'))) return;
  } catch (const Error& error) {
    Fail(ErrorCode::kInvalid, "the metadata is not JSON: {}", error.what());
  }
  Fail(ErrorCode::kInvalid, "the metadata must be a JSON object");
}

}  // namespace

struct CheckpointWriter::State {
  // Sorted keys are in depth-first order, and a leaf's neighbours are all that it can clash with.
  std::map<KeyPath, Added> leaves;

  void Add(const KeyPath& keys, Added added) {
    const Path& path = added.leaf.path = api::ToPath(keys);
    if (!std::ranges::all_of(keys, IsUtf8) || !IsUtf8(added.leaf.text)) {
      Fail(ErrorCode::kInvalid, "cannot add {}: keys and strings must be UTF-8", Shown(path));
    }
    const auto after = leaves.lower_bound(keys);
    auto clash = after != leaves.end() && StartsWith(after->first, keys) ? after : leaves.end();
    if (after != leaves.begin() && StartsWith(keys, std::prev(after)->first)) {
      clash = std::prev(after);
    }
    if (clash != leaves.end()) {
      Fail(ErrorCode::kInvalid, "cannot add {}: the tree already has the leaf {}", Shown(path),
           Shown(clash->second.leaf.path));
    }
    leaves.emplace_hint(after, keys, std::move(added));
  }
};

CheckpointWriter::CheckpointWriter() : state_(std::make_unique<State>()) {}
CheckpointWriter::~CheckpointWriter() = default;
CheckpointWriter::CheckpointWriter(CheckpointWriter&&) noexcept = default;
CheckpointWriter& CheckpointWriter::operator=(CheckpointWriter&&) noexcept = default;

void CheckpointWriter::AddArray(const KeyPath& keys, std::string_view dtype,
                                const std::vector<int64_t>& shape,
                                std::span<const std::byte> elements) {
  DType type{};
  try {
    type = api::ToDType(dtype);
    CheckShape(shape, ItemSize(type));
    if (const uint64_t bytes = Volume(shape) * ItemSize(type); bytes != elements.size()) {
      Fail(ErrorCode::kInvalid, "{} {} takes {} bytes, but {} were given", dtype, ShapeText(shape),
           bytes, elements.size());
    }
  } catch (const Error& error) {
    Fail(ErrorCode::kInvalid, "cannot add {}: {}", Shown(api::ToPath(keys)), error.what());
  }
  state_->Add(keys, {ArrayLeaf(type, shape, ArrayForm::kNumpy), elements});
}

void CheckpointWriter::AddInteger(const KeyPath& keys, int64_t value) {
  state_->Add(keys, Scalar(DType::kInt64, value));
}

void CheckpointWriter::AddFloat(const KeyPath& keys, double value) {
  state_->Add(keys, Scalar(DType::kFloat64, value));
}

void CheckpointWriter::AddBool(const KeyPath& keys, bool value) {
  state_->Add(keys, Scalar(DType::kBool, value));
}

void CheckpointWriter::AddString(const KeyPath& keys, std::string_view value) {
  state_->Add(keys, {{.kind = LeafKind::kString, .text = std::string(value)}});
}

void CheckpointWriter::Save(const std::string& path, const WriteOptions& options) const {
  CheckMetadata(options.metadata);
  SaveOptions save_options{.overwrite = options.overwrite};
  if (!options.compression.empty())
    save_options.compression = CompressionNamed(options.compression);

  SaveInput input{{.metadata = options.metadata}};
  std::vector<Leaf>& leaves = input.contents.leaves;
  Sources sources;
  for (const auto& [keys, added] : state_->leaves) {
    if (added.leaf.kind == LeafKind::kArray) {
      const ZarrArray& zarr = added.leaf.array.zarr;
      const Bytes elements = added.scalar.empty() ? added.elements : AsBytes(added.scalar);
      sources[leaves.size()] = {
          DenseView(Box::Whole(zarr.shape), elements.data(), ItemSize(zarr.dtype))};
    }
    leaves.push_back(added.leaf);
  }
  if (leaves.empty()) leaves.push_back({.kind = LeafKind::kEmpty});

  shardkeep::Save save(OpenLocal(path), std::move(input), save_options);
  save.Capture(sources);
  save.Finish();
}

}  // namespace shardkeep
