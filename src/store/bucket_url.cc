#include "store/bucket_url.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "store/location.h"

namespace shardkeep {

bool IsObjectKey(std::string_view key) {
  return StaysInside(key) && IsUtf8(key) &&
         std::ranges::none_of(key, [](unsigned char c) { return c < 0x20 || c == 0x7f; });
}

std::optional<BucketUrl> ParseBucketUrl(std::string_view url) {
  if (!url.starts_with("s3:/") && !url.starts_with("gs:/")) return std::nullopt;
  BucketUrl parsed{.scheme = std::string(url.substr(0, 2))};
  // `pathlib` turns the two slashes into one, and no local folder is meant by that.
  std::string_view rest = url.substr(url.substr(3).starts_with("//") ? 5 : 4);
  parsed.bucket = rest.substr(0, rest.find('/'));
  constexpr std::string_view kNameCharacters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  if (parsed.bucket.empty() || parsed.bucket.starts_with('.') ||
      parsed.bucket.find_first_not_of(kNameCharacters) != std::string::npos) {
    // Without the path, in case somebody has put a key into it.
    Fail(ErrorCode::kInvalid,
         "a path must have the name of a bucket after {}://. An endpoint or credentials go into "
         "the environment or storage_options",
         parsed.scheme);
  }
  rest.remove_prefix(parsed.bucket.size());
  while (!rest.empty()) {
    rest.remove_prefix(1);
    const std::string_view name = rest.substr(0, rest.find('/'));
    parsed.path = JoinPath(parsed.path, name);
    rest.remove_prefix(name.size());
  }
  if (!parsed.path.empty() && !IsObjectKey(parsed.path)) {
    Fail(ErrorCode::kInvalid,
         "{} is not a path in a bucket: that must be UTF-8, with no control character and no . "
         "or .. in it",
         Printable(url));
  }
  return parsed;
}

}  // namespace shardkeep
