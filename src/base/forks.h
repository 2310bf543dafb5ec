// What a forked child needs in order not to hang. A fork copies only the thread that calls it, so
// the child inherits objects whose threads are gone, and locks that nobody will release. It must
// tell those from its own, and neither use nor destroy them.

#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <utility>

namespace shardkeep {

// Remembers the process that made it.
class Origin {
 public:
  // Whether this is a forked child of that process.
  bool forked() const { return getpid() != pid_; }

 private:
  pid_t pid_ = getpid();
};

// The one T of this process. A forked child gets a new one. None is ever destroyed, since a save
// may outlast `main`. Making it takes no lock, as the first use of an ordinary static would.
template <typename T>
T& OnePerProcess() {
  struct Instance {
    Origin origin;
    T value;
  };
  static constinit std::atomic<Instance*> current = nullptr;
  Instance* instance = current;
  if (instance == nullptr || instance->origin.forked()) {
    auto made = std::make_unique<Instance>();
    if (current.compare_exchange_strong(instance, made.get())) instance = made.release();
  }
  return instance->value;
}

// Empties a smart pointer without destroying what it points to.
template <typename Pointer>
void Leak(Pointer& pointer) {
  Pointer taken = std::exchange(pointer, nullptr);
  std::construct_at(&taken);  // In place of the old value, whose destructor does not run.
}

}  // namespace shardkeep
