// Splits an s3:// or gs:// URL into its parts before a store is opened for it, and checks the names
// of objects before they go into a request.

#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace shardkeep {

struct BucketUrl {
  std::string scheme;  // "s3" or "gs".
  std::string bucket;
  std::string path;  // Taken literally, as the services' own tools do: `%` escapes nothing.
};

// Nothing for any other kind of path. kInvalid for one that no bucket could hold.
std::optional<BucketUrl> ParseBucketUrl(std::string_view url);

// Whether an object can be asked for by this name. One that was read from a file may be anything.
bool IsObjectKey(std::string_view key);

}  // namespace shardkeep
