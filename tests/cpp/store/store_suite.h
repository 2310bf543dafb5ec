#pragma once

// The promises of store.h. store_test.cc checks them on the stores that need no Python, and
// tests/python/cloud on S3 and GCS.

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "store/location.h"
#include "support/temp_dir.h"

namespace shardkeep {

struct StoreKind {
  std::string name;
  // Gives a folder that is empty, or does not exist yet.
  std::function<Location(const TempDir&)> open;
};

inline std::string KindName(const testing::TestParamInfo<StoreKind>& kind) {
  return kind.param.name;
}

class AnyStore : public testing::TestWithParam<StoreKind> {
 protected:
  AnyStore() : root_(GetParam().open(temp_)), store_(*root_.store) { MakeDirectories(root_); }

  std::string At(std::string_view name) const { return (root_ / name).path; }
  std::string Get(std::string_view name) { return store_.Get(At(name), kGiB); }

  void Put(std::string_view name, std::string_view contents, PutMode mode = PutMode::kUnseen) {
    MakeDirectories((root_ / name).Parent());
    store_.Put(At(name), contents, mode);
  }

  static std::string Names(const std::vector<FileInfo>& entries) {
    std::string names;
    for (const FileInfo& entry : entries) names += entry.name + (entry.is_directory ? "/ " : " ");
    return names;
  }

  TempDir temp_;
  Location root_;
  Store& store_;
};

}  // namespace shardkeep
