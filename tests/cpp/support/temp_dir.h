#pragma once

#include <filesystem>
#include <string>

#include "base/random.h"
#include "store/local/local_store.h"

namespace shardkeep {

// A new folder on the local disk, removed with all its contents when this is destroyed.
class TempDir {
 public:
  TempDir()
      : path_(std::filesystem::canonical(std::filesystem::temp_directory_path()) /
              ("shardkeep-test-" + RandomHex(16))) {
    std::filesystem::create_directory(path_);
  }
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  Location location() const { return OpenLocal(path_); }

 private:
  std::filesystem::path path_;
};

}  // namespace shardkeep
