#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "group/group.h"

namespace shardkeep {

// Calls `hook` with the key before each request to another coordinator. It may throw, or sleep.
class HookedCoordinator final : public Coordinator {
 public:
  using Hook = std::function<void(const std::string& key)>;

  HookedCoordinator(Coordinator& inner, Hook hook) : inner_(inner), hook_(std::move(hook)) {}

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }

  void Put(const std::string& key, const std::string& value) override {
    hook_(key);
    inner_.Put(key, value);
  }
  std::optional<std::string> Get(const std::string& key,
                                 std::chrono::milliseconds timeout) override {
    hook_(key);
    return inner_.Get(key, timeout);
  }
  std::map<std::string, std::string> GetAll(const std::string& directory) override {
    hook_(directory);
    return inner_.GetAll(directory);
  }
  void Remove(const std::string& key) override {
    hook_(key);
    inner_.Remove(key);
  }

 private:
  Coordinator& inner_;
  Hook hook_;
};

// The processes of `group`, which must outlive the result, with a hook and a timeout of their own.
inline Group Hooked(
    const Group& group, double timeout_s,
    HookedCoordinator::Hook hook = [](const std::string& /*key*/) {}) {
  return {std::make_shared<HookedCoordinator>(group.coordinator(), std::move(hook)), "hooked",
          timeout_s};
}

}  // namespace shardkeep
