#include "support/trees.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "load/read.h"
#include "open/open.h"

namespace shardkeep {
namespace {

Dims RandomShape(std::mt19937_64& random, int64_t max_elements) {
  Dims shape(RandomBetween(random, 0, 3));
  for (int64_t& extent : shape) {
    extent = RandomBetween(random, 1, max_elements);
    max_elements /= extent;
  }
  std::ranges::shuffle(shape, random);
  return shape;
}

void AddRandomLeaf(TestTree& tree, Path path, bool must_hold_elements, std::mt19937_64& random,
                   int64_t max_elements) {
  constexpr std::array kDTypes = {DType::kUint8, DType::kBfloat16, DType::kFloat32, DType::kInt64,
                                  DType::kComplex128};
  switch (must_hold_elements ? -1 : RandomBetween(random, 0, 15)) {
    case 0:
      return tree.Add({.path = path, .kind = LeafKind::kString, .text = std::to_string(random())});
    case 1:
      return tree.Add({.path = path, .kind = LeafKind::kNone});
    case 2:
      return tree.Add({.path = path, .kind = LeafKind::kEmpty});
    case 3:
      tree.AddArray(std::move(path), DType::kFloat32, {3, 0});
      return;
    default:
      const DType dtype = kDTypes.at(random() % kDTypes.size());
      const Dims shape = RandomShape(random, max_elements);
      tree.AddArray(std::move(path), dtype, shape, random());
  }
}

auto Comparable(const Leaf& leaf) {
  const Array& array = leaf.array;
  return std::tie(leaf.path, leaf.kind, leaf.text, leaf.empty, array.zarr.dtype, array.zarr.shape,
                  array.form, array.key_impl);
}

}  // namespace

Leaf& TestTree::AddArray(Path path, DType dtype, const Dims& shape, uint64_t seed) {
  Add({.path = std::move(path),
       .kind = LeafKind::kArray,
       .array = {{.dtype = dtype, .shape = shape}}});
  std::mt19937_64 random(seed);
  const size_t size = Volume(shape) * ItemSize(dtype);
  std::vector<uint64_t> words(size / sizeof(uint64_t) + 1);
  for (uint64_t& word : words) word = random();
  elements.back().assign(reinterpret_cast<const char*>(words.data()), size);
  return contents.leaves.back();
}

void TestTree::Add(Leaf leaf) {
  contents.leaves.push_back(std::move(leaf));
  elements.emplace_back();
}

Sources TestTree::sources() const {
  Sources views;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (contents.leaves[i].kind != LeafKind::kArray) continue;
    const ZarrArray& zarr = contents.leaves[i].array.zarr;
    views[i] = {
        DenseView(Box::Whole(zarr.shape), AsBytes(elements[i]).data(), ItemSize(zarr.dtype))};
  }
  return views;
}

SaveInput TestTree::input() const { return {.contents = contents, .host_arrays = sources()}; }

Path PathOf(const std::vector<std::string>& keys) {
  Path path;
  for (const std::string& key : keys) path.emplace_back(key);
  return path;
}

int64_t RandomBetween(std::mt19937_64& random, int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random() % static_cast<uint64_t>(high - low + 1));
}

TestTree RandomTree(uint64_t seed, const RandomTreeOptions& options) {
  std::mt19937_64 random(seed);
  TestTree tree;
  tree.contents.has_items = !options.items.empty();
  tree.contents.metadata = R"({"seed": )" + std::to_string(seed) + "}";
  for (size_t item = 0; item < std::max<size_t>(options.items.size(), 1); ++item) {
    for (int i = 0; i < options.leaves; ++i) {
      Path path = PathOf({"layer" + std::to_string(i / 3), "w" + std::to_string(i % 3)});
      if (tree.contents.has_items) path.insert(path.begin(), Key{options.items[item]});
      AddRandomLeaf(tree, std::move(path), i == 0, random, options.max_elements);
    }
  }
  return tree;
}

SaveStats SaveTree(const Location& destination, const TestTree& tree, const SaveOptions& options,
                   Group group) {
  Save save(destination, tree.input(), options, std::move(group));
  save.Capture(tree.sources());
  return save.Finish();
}

void SaveStep(Manager& manager, int64_t step, const TestTree& tree) {
  const auto capture = [&](const Location& destination, Group group) {
    SaveInput input = tree.input();
    input.base = manager.Base();
    auto save =
        std::make_shared<Save>(destination, std::move(input), SaveOptions{}, std::move(group));
    save->Capture(tree.sources());
    return save;
  };
  manager.StartSave(step, manager.Check(step, /*force=*/true), capture);
  manager.Wait();
}

TestTree LoadTree(const Location& location) { return ReadTree(OpenCheckpoint(location)); }

TestTree ReadTree(const Checkpoint& checkpoint) {
  TestTree tree{static_cast<const Contents&>(checkpoint),
                std::vector<std::string>(checkpoint.leaves.size())};
  std::vector<ReadRequest> requests;
  for (size_t i = 0; i < checkpoint.leaves.size(); ++i) {
    const Leaf& leaf = checkpoint.leaves[i];
    if (leaf.kind != LeafKind::kArray) continue;
    const ZarrArray& zarr = leaf.array.zarr;
    tree.elements[i].resize(zarr.bytes());
    auto* data = reinterpret_cast<std::byte*>(tree.elements[i].data());
    requests.push_back(
        {&leaf, {DenseView(Box::Whole(zarr.shape), data, ItemSize(zarr.dtype))}, zarr.dtype});
  }
  ReadArrays(checkpoint, requests);
  if (checkpoint.sole_item.empty()) return tree;
  tree.contents.has_items = true;
  for (Leaf& leaf : tree.contents.leaves) {
    leaf.path.insert(leaf.path.begin(), Key{checkpoint.sole_item});
  }
  return tree;
}

testing::AssertionResult SameTree(const TestTree& actual, const TestTree& expected) {
  const Contents& a = actual.contents;
  const Contents& b = expected.contents;
  if (a.metadata != b.metadata || a.leaves.size() != b.leaves.size()) {
    return testing::AssertionFailure()
           << a.leaves.size() << " leaves and the metadata " << a.metadata << ", not "
           << b.leaves.size() << " and " << b.metadata;
  }
  for (size_t i = 0; i < a.leaves.size(); ++i) {
    if (Comparable(a.leaves[i]) != Comparable(b.leaves[i])) {
      return testing::AssertionFailure()
             << Shown(a.leaves[i].path) << ", " << Describe(a.leaves[i]) << ", is not "
             << Shown(b.leaves[i].path) << ", " << Describe(b.leaves[i]);
    }
    if (actual.elements[i] != expected.elements[i]) {
      return testing::AssertionFailure() << Shown(a.leaves[i].path) << " has other elements";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace shardkeep
