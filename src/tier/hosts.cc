#include "tier/hosts.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/bytes.h"
#include "base/zstd.h"

namespace shardkeep {

std::string Hosts::Introduce(std::string_view address, std::string_view folder,
                             std::string_view machine) {
  ByteWriter out;
  out.String(address);
  out.String(folder);
  out.String(machine);
  return out.Take();
}

std::string Hosts::Table(const std::vector<std::string>& introductions) {
  std::map<std::string_view, size_t> machines;
  std::map<std::string_view, std::vector<int>> folders;
  std::vector<std::vector<const std::vector<int>*>> by_machine;
  ByteWriter out;
  out.Varint(introductions.size());
  for (int rank = 0; rank < std::ssize(introductions); ++rank) {
    ByteReader in(introductions[rank]);
    out.String(in.String());
    std::vector<int>& ranks = folders[in.String()];
    ranks.push_back(rank);
    if (ranks.size() > 1) continue;
    const size_t machine = machines.emplace(in.String(), machines.size()).first->second;
    by_machine.resize(machines.size());
    by_machine[machine].push_back(&ranks);
  }
  int before = 0;
  for (const auto& hosts : by_machine) {
    out.Varint(hosts.size());
    for (const std::vector<int>* ranks : hosts) {
      out.Varint(ranks->size());
      for (const int rank : *ranks) out.SignedVarint(rank - std::exchange(before, rank));
    }
  }
  return ZstdCompress(out.view());
}

Hosts::Hosts(std::string_view table) {
  const std::string raw = ZstdDecompress(table, kGiB);
  ByteReader in(raw);
  addresses_.resize(in.Count());
  host_of_.resize(addresses_.size());
  for (std::string& address : addresses_) address = in.String();
  int before = 0;
  for (int machine = 0; in.remaining() > 0; ++machine) {
    for (size_t hosts = in.Count(); hosts > 0; --hosts) {
      std::vector<int> ranks(in.Count());
      for (int& rank : ranks) {
        rank = before += static_cast<int>(in.SignedVarint());
        host_of_.at(rank) = size();
      }
      ranks_.push_back(std::move(ranks));
      machine_of_.push_back(machine);
    }
  }
}

const std::string& Hosts::AddressOf(int host, int reader) const {
  const std::vector<int>& ranks = RanksOf(host);
  return addresses_[ranks[reader % ranks.size()]];
}

// Looks at the hosts in a ring, from `first`, and stops at one that could not be better.
int Hosts::ChooseHost(const std::vector<int>& holders, const std::vector<int>& loads, int first,
                      int good_load) const {
  int best = -1;
  std::pair<bool, int> least;
  for (int i = 0; i < size(); ++i) {
    const int host = (first + i) % size();
    if (std::ranges::count(holders, host) > 0) continue;
    const auto is_beside = [&](int holder) { return machine_of_[holder] == machine_of_[host]; };
    const std::pair cost(std::ranges::any_of(holders, is_beside), loads[host]);
    if (best < 0 || cost < least) {
      best = host;
      least = cost;
    }
    if (least <= std::pair(false, good_load)) break;
  }
  return best;
}

std::vector<std::vector<int>> Hosts::PlaceCopies(int copies) const {
  // A step this long leads from any host to another machine.
  std::map<int, int> hosts_on;
  int stride = 0;
  for (const int machine : machine_of_) stride = std::max(stride, ++hosts_on[machine]);
  if (hosts_on.size() == 1) stride = 1;

  std::vector<std::vector<int>> holders(size());
  std::vector<int> loads(size());
  for (int host = 0; host < size(); ++host) holders[host] = {host};
  for (int copy = 1; copy < std::min(copies, size()); ++copy) {
    for (std::vector<int>& each : holders) {
      each.push_back(ChooseHost(each, loads, each.back() + stride, copy - 1));
      ++loads[each.back()];
    }
  }
  for (std::vector<int>& each : holders) each.erase(each.begin());
  return holders;
}

std::vector<std::vector<int>> Hosts::ReplaceCopies(const std::vector<std::vector<int>>& holders,
                                                   int copies) const {
  std::vector<int> loads(size());
  for (const std::vector<int>& each : holders) {
    for (const int host : each) ++loads.at(host);
  }
  std::vector<std::vector<int>> added(holders.size());
  for (size_t i = 0; i < holders.size(); ++i) {
    for (std::vector<int> all = holders[i]; std::ssize(all) < std::min(copies, size());) {
      all.push_back(ChooseHost(all, loads, all.empty() ? 0 : all.back() + 1, /*good_load=*/0));
      added[i].push_back(all.back());
      ++loads[all.back()];
    }
  }
  return added;
}

}  // namespace shardkeep
