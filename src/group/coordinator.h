// The channel through which the processes of a job reach one another. The Python bindings implement
// it, and Group builds its rounds on it. A process's rank is its index, from 0.

#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

namespace shardkeep {

// A key-value store that the processes of one job share. Keys are paths with `/`. Methods are
// thread-safe, and throw kPeer if that store is unreachable.
class Coordinator {
 public:
  virtual ~Coordinator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Replaces any earlier value.
  virtual void Put(const std::string& key, const std::string& value) = 0;

  // Waits for the key to appear. Nothing if it has not after `timeout`, which may be zero.
  virtual std::optional<std::string> Get(const std::string& key,
                                         std::chrono::milliseconds timeout) = 0;

  // All values in `directory` with one request, by the last components of their keys.
  virtual std::map<std::string, std::string> GetAll(const std::string& directory) = 0;

  // Removes the key and all keys below it. A missing one is fine.
  virtual void Remove(const std::string& key) = 0;
};

}  // namespace shardkeep
