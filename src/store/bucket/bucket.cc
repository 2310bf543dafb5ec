#include "store/bucket/bucket.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <random>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "store/location.h"

namespace shardkeep {
namespace {

// Services fail now and then. Only a request that keeps failing is worth a warning.
constexpr int kFailuresToWarn = 5;
// An endpoint that has never answered is more likely wrong than down. And whoever supplies
// credentials may be seconds late with the next ones, but if it is more they will not come.
constexpr int kRetriesIfHopeless = 5;
// For this long after a request was given up, the service counts as down.
constexpr int64_t kOutageNanos = 15 * kNanosPerSecond;
constexpr int kRetriesInOutage = 1;
// Secrets are blanked out of error messages. One shorter than this protects nothing, and would
// blank out parts of ordinary words.
constexpr size_t kMinSecretBytes = 4;
// Bounds how much of the service's own text goes into an error message.
constexpr size_t kMaxDescriptionBytes = 600;

bool IsDenied(const RequestError& error) {
  return error.status() == 401 || error.status() == 403 || error.code() == "InvalidToken";
}

// GCS has no code for the refusals of a zonal bucket, only these words.
bool IsFromZonalBucket(const RequestError& error) {
  const std::string_view text = error.what();
  return error.status() == 400 &&
         std::ranges::any_of(std::array{"appendable objects", "Zonal ", "zonal bucket"},
                             [&](const char* words) { return text.find(words) != text.npos; });
}

void Pause(double longest_s) {
  std::random_device random;
  Clock::System().Sleep(std::uniform_real_distribution(longest_s / 2, longest_s)(random));
}

}  // namespace

bool IsMissing(const RequestError& error) {
  // The answer to a HEAD request has no body, and so no code.
  return error.status() == 404 && (error.code().empty() || error.code() == "NoSuchKey");
}

bool IsTransient(const RequestError& error) {
  // 408 is a timeout, 409 a conflict with another write, and 429 throttling. Of the server's own
  // errors only 501, "not implemented", is permanent. The codes are for a body that stalled,
  // or was cut or changed on its way.
  const int status = error.status();
  return status == RequestError::kNoAnswer || status == 408 || status == 409 || status == 429 ||
         (status >= 500 && status != 501) || error.code() == "RequestTimeout" ||
         error.code() == "IncompleteBody" || error.code() == "BadDigest" ||
         error.code() == "XAmzContentSHA256Mismatch" || error.code() == RequestError::kExpired;
}

Bucket::Bucket(std::shared_ptr<ObjectClient> client, std::string url, const RetryPolicy& policy)
    : client_(std::move(client)), url_(std::move(url)), policy_(policy) {}

std::string Bucket::Url(const std::string& key) const { return JoinPath(url_, key); }

// A request is retried as follows. RetryUpTo has steps 2 to 4.
//   1. Allow the policy's number of retries, or kRetriesInOutage if a request was just given up, so
//      that the clean-up after a failure does not wait through the same outage again.
//   2. Send the request. If it fails in a way that is not transient, throw at once.
//   3. Give up if the retries or the policy's patience are spent.
//   4. Otherwise pause, double the next pause, and go back to step 2. Pauses are partly random, so
//      that processes which failed together do not retry together.
//   5. Note the time of giving up for step 1, or clear it after a success.
void Bucket::Retry(std::string_view action, const std::string& key,
                   const std::function<void()>& request) const {
  const bool in_outage = Clock::System().UnixNanos() - *gave_up_ns_ < kOutageNanos;
  try {
    RetryUpTo(in_outage ? std::min(policy_.retries, kRetriesInOutage) : policy_.retries, action,
              key, request);
  } catch (const Error& error) {
    if (!in_outage && error.error_number() == ETIMEDOUT) *gave_up_ns_ = Clock::System().UnixNanos();
    throw;
  }
  *gave_up_ns_ = 0;
}

void Bucket::RetryUpTo(int retries, std::string_view action, const std::string& key,
                       const std::function<void()>& request) const {
  std::optional<Stopwatch> failing;
  double pause_s = policy_.first_pause_s;
  for (int attempts = 1;; ++attempts) {
    try {
      return request();
    } catch (const RequestError& error) {
      const Error failure = Explain(action, key, error);
      if (!IsTransient(error)) throw Error(failure);
      if (!failing) failing.emplace();
      const bool expired = error.code() == RequestError::kExpired;
      if (expired || error.code() == RequestError::kUnreached) {
        retries = std::min(retries, kRetriesIfHopeless);
      }
      if (attempts > retries || failing->Seconds() + pause_s > policy_.patience_s) {
        if (expired) throw Error(failure);
        throw Explained(
            failure, "",
            fmt::format(". Gave up after {}: check the endpoint, the network and the service",
                        Counted(attempts, "attempt", "attempts")));
      }
      Log(attempts == kFailuresToWarn ? LogLevel::kWarning : LogLevel::kInfo,
          fmt::format("{}; trying again after attempt {}", failure.what(), attempts));
    }
    Pause(pause_s);
    pause_s = std::min(2 * pause_s, policy_.longest_pause_s);
  }
}

Error Bucket::Explain(std::string_view action, const std::string& key,
                      const RequestError& error) const {
  const std::string url = Printable(Url(key));
  if (IsMissing(error)) return {ErrorCode::kNotFound, fmt::format("there is no file {}", url)};
  const auto failure = [&](int number, const std::string& reason) {
    return Error(ErrorCode::kStorage, fmt::format("cannot {} {}: {}", action, url, reason), number);
  };
  if (error.code() == "NoSuchBucket") {
    return failure(ENXIO, fmt::format("the bucket {} does not exist. Check its name and the "
                                      "endpoint, or create it",
                                      Printable(url_)));
  }
  if (url_.starts_with("gs:") && IsFromZonalBucket(error)) {
    return failure(ENOTSUP, fmt::format("{} is a zonal bucket (Rapid Storage), which needs gRPC, "
                                        "and shardkeep uses HTTP ({}). Use a regional bucket, or "
                                        "mount this one with gcsfuse",
                                        Printable(url_), Describe(error)));
  }
  if (error.code() == RequestError::kExpired) {
    return failure(EACCES, fmt::format("access is denied, since the credentials have expired and "
                                       "no newer ones were found ({}). Renew them, or use a kind "
                                       "that renews itself, such as a profile or an identity",
                                       Describe(error)));
  }
  if (IsDenied(error)) {
    return failure(EACCES, fmt::format("access is denied ({}). Check the credentials and what "
                                       "they are allowed to do",
                                       Describe(error)));
  }
  return failure(IsTransient(error) ? ETIMEDOUT : EIO, Describe(error));
}

std::string Bucket::Describe(const RequestError& error) const {
  std::string text = error.what();
  for (const std::string& secret : client_->Secrets()) {
    if (secret.size() < kMinSecretBytes) continue;
    for (size_t at = 0; (at = text.find(secret, at)) != std::string::npos; at += 3) {
      text.replace(at, secret.size(), "***");
    }
  }
  return Printable(std::string_view(text).substr(0, kMaxDescriptionBytes));
}

}  // namespace shardkeep
