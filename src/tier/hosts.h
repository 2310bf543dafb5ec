// Which processes of a job share a local folder, and so are one "host", and which hosts keep copies
// of each other's files. A host is known by its folder alone, never by a rank, since ranks change
// from one job to the next. No I/O happens here.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shardkeep {

class Hosts {
 public:
  // What a process says of itself. Equal texts mean the same folder, or the same machine.
  static std::string Introduce(std::string_view address, std::string_view folder,
                               std::string_view machine);
  // On process 0: the table that every process then decodes.
  static std::string Table(const std::vector<std::string>& introductions);

  Hosts() = default;
  explicit Hosts(std::string_view table);

  int size() const { return static_cast<int>(ranks_.size()); }
  int processes() const { return static_cast<int>(host_of_.size()); }
  int HostOf(int rank) const { return host_of_.at(rank); }
  // Ascending. The first is the host's "keeper", which lists and cleans its folder.
  const std::vector<int>& RanksOf(int host) const { return ranks_.at(host); }
  // Where `reader` asks for a file of `host`. Readers spread over the host's processes.
  const std::string& AddressOf(int host, int reader) const;

  // For each host, the others that keep its files, so that `copies` hosts have them if there are
  // that many. They are on other machines where possible, and then as evenly loaded as can be.
  std::vector<std::vector<int>> PlaceCopies(int copies) const;

  // The same for files that have lost some of their hosts: for each entry of `holders`, the hosts
  // to add.
  std::vector<std::vector<int>> ReplaceCopies(const std::vector<std::vector<int>>& holders,
                                              int copies) const;

 private:
  int ChooseHost(const std::vector<int>& holders, const std::vector<int>& loads, int first,
                 int good_load) const;

  std::vector<std::string> addresses_;  // By rank.
  std::vector<int> host_of_;            // By rank.
  std::vector<std::vector<int>> ranks_;
  std::vector<int> machine_of_;  // By host. The hosts of a machine are numbered in a row.
};

}  // namespace shardkeep
