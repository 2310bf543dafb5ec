#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "run/manager.h"
#include "save/save.h"

namespace shardkeep {

// A tree together with the elements of its arrays.
struct TestTree {
  // Adds an array of random elements, and returns its leaf.
  Leaf& AddArray(Path path, DType dtype, const Dims& shape, uint64_t seed = 0);
  void Add(Leaf leaf);

  // Views of every array, whole. They point into this tree.
  Sources sources() const;
  SaveInput input() const;

  Contents contents;
  std::vector<std::string> elements;  // For each leaf, in C order. Empty if it is no array.
};

// String keys of nested dicts: PathOf({"params", "kernel"}).
Path PathOf(const std::vector<std::string>& keys);

// From `low` to `high`, both included.
int64_t RandomBetween(std::mt19937_64& random, int64_t low, int64_t high);

struct RandomTreeOptions {
  int leaves = 8;               // In each item.
  int64_t max_elements = 2000;  // Of one array.
  // If there are any, the tree is a step with these items.
  std::vector<std::string> items;
};

// Mostly arrays, of several dtypes and ranks, with some other leaves. The first is always an array
// with elements, so trees of different seeds differ in their data files.
TestTree RandomTree(uint64_t seed, const RandomTreeOptions& options = {});

SaveStats SaveTree(const Location& destination, const TestTree& tree,
                   const SaveOptions& options = {}, Group group = {});

// Reads everything. The paths of a step start with their item, even if there is only one.
TestTree LoadTree(const Location& location);
TestTree ReadTree(const Checkpoint& checkpoint);

// Saves a step whatever the schedule, and waits for it and for retention.
void SaveStep(Manager& manager, int64_t step, const TestTree& tree);

// Compares the metadata, and the paths, kinds, types, shapes and values of the leaves.
testing::AssertionResult SameTree(const TestTree& actual, const TestTree& expected);

}  // namespace shardkeep
