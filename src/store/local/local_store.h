// The Store for paths on this machine, network mounts included. Entry points pass what the user
// typed to OpenLocal.

#pragma once

#include <memory>
#include <string>

#include "store/location.h"

namespace shardkeep {

// The file system of this machine, rooted at `/`. Large transfers bypass the page cache where the
// file system allows that. It takes no file locks.
std::shared_ptr<Store> LocalStore();

// The StoreOpener for local paths: absolute, relative, `~` or `file://`, with symbolic links
// resolved. Any other URL is kInvalid.
Location OpenLocal(const std::string& url);

}  // namespace shardkeep
