#pragma once

#include <functional>
#include <memory>

#include "peer/network.h"

namespace shardkeep {

// A network for processes that are threads. Each listener is on a machine of its own.
// `before_fetch` sees every request, and may throw.
std::shared_ptr<Network> MemoryNetwork(
    std::function<void(const PeerRequest&)> before_fetch = nullptr, double patience_s = 60);

}  // namespace shardkeep
