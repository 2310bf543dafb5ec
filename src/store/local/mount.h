// Finds out what the file system under a path can do, for use by the local store. Network file
// systems, mounted buckets and overlays each lack something that a local disk has. All paths here
// are absolute.

#pragma once

#include <optional>
#include <string>

#include "store/store.h"

namespace shardkeep {

// Whether `errno` says that the file system lacks the call that just failed.
bool IsUnsupported();

// The same for a hard link, which is refused in more ways: rclone answers EIO.
bool IsLinkRefused();

// `path`, or the nearest folder above it that exists.
std::string NearestExisting(const std::string& path);

// Whether the open file may take only writes in order through one descriptor, as on mounted
// buckets. All of FUSE is treated so: its kernel side lets one write at a time into a file anyway.
bool NeedsWritesInOrder(int fd);

// Whether the mount may remember that a name is missing after another host has made it.
bool MayRememberMissingNames(const std::string& path);

// Makes the kernel ask the server again about a path that seems missing. Returns whether it exists.
bool LookAgain(const std::string& path);

// Tries renames inside `folder`. Nothing if that cannot be written to.
std::optional<Renames> TryRenames(const std::string& folder);

// Tries beside the folder `path` all that Store::CanExchange asks about.
bool TryExchange(const std::string& path);

// Store::CopyAccess. Returns whether the mode, the group and the access lists all carried over.
bool CopyFolderAccess(const std::string& from, const std::string& to);

}  // namespace shardkeep
