// What one run keeps in one host's local folder:
//
//   <the folder>/shardkeep-<a hash of the run's path>/
//     .run                     The run's path, for people.
//     <step>/                  Some of the files of an ordinary step, under their usual names.
//       .shardkeep-share-<n>   The list of each share that is here; see share.h.
//
// So several runs can use one folder, and the union of all hosts' folders is an ordinary run.
// Methods throw as a Store does, and are thread-safe.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "peer/network.h"
#include "store/location.h"
#include "tier/share.h"

namespace shardkeep {

class LocalFolder {
 public:
  // `run_name` tells the run from any other. Touches no storage.
  LocalFolder(const Location& top, std::string run_name);

  const Location& location() const { return location_; }
  Location StepAt(int64_t step) const { return location_ / std::to_string(step); }

  // Makes the folder, for this user alone, unless it is there.
  void Create() const;

  // The text of whichever process is the first to call this here with this `job`.
  std::string FirstToArrive(const std::string& job, const std::string& text) const;
  void ForgetArrivals(const std::string& job) const;

  // A warning about the space that other runs take beside this one, or nothing.
  std::string OtherRunsWarning() const;

  // Each share whose list is here and intact, with its step.
  std::vector<std::pair<int64_t, Share>> Shares() const;

  // Removes all but these steps, and returns the steps that went.
  std::vector<int64_t> RemoveAllBut(const std::vector<int64_t>& steps) const;

  // For Network::Listen: `name` is "<step>/<path>". Nothing outside this run's steps is offered.
  OfferedFile Offer(const std::string& name) const;

  // Has `write` fill a draft, which then takes the place of the file `path` of the step. So a file
  // that is only partly copied never stands in for a whole one.
  void PutFile(int64_t step, const std::string& path, uint64_t size,
               const std::function<void(FileWriter&)>& write) const;

  // Makes the names of the share's files durable, and then writes its list.
  void PutList(int64_t step, const Share& share) const;

 private:
  Store& store() const { return *location_.store; }

  std::string run_name_;
  Location location_;
};

}  // namespace shardkeep
