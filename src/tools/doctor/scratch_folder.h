// Where `shardkeep doctor` writes. RunDoctor makes one ScratchFolder for all its checks, and
// removes it at the end.

#pragma once

// A temporary folder inside one of the user's, which leaves that as it was.

#include <string_view>
#include <vector>

#include "store/location.h"
#include "store/writer_id.h"

namespace shardkeep {

// Its name is hidden, and is that of a staging folder. So no reader takes it for a step or an item,
// and if this process is killed, `gc` or the next ScratchFolder of the same name removes it.
class ScratchFolder {
 public:
  // Creates it in `parent`, and `parent` too if that is missing. `name` starts with a dot. Throws,
  // having left nothing, unless a file can be written there.
  ScratchFolder(const Location& parent, std::string_view name);
  // Calls Remove if nobody has, and logs a failure.
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const Location& location() const { return location_; }

  // Removes it with all that it holds, and the parents that were made for it unless somebody else
  // has put files there. Deaf to interrupts.
  void Remove();

 private:
  void Create();
  void RemoveOrLog() noexcept;

  WriterId id_;
  Location location_;
  std::vector<Location> new_parents_;  // The outermost first.
  bool may_hold_files_ = false;
};

}  // namespace shardkeep
