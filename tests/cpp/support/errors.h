#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string_view>

#include "shardkeep/error.h"

namespace shardkeep {

// The Error that `action` throws, if any.
inline std::optional<Error> ErrorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

inline testing::AssertionResult FailsWith(const std::function<void()>& action, ErrorCode code,
                                          std::string_view text) {
  const std::optional<Error> error = ErrorOf(action);
  if (!error) return testing::AssertionFailure() << "nothing was thrown";
  if (error->code() == code && std::string_view(error->what()).find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "the error has code " << static_cast<int>(error->code()) << ": " << error->what();
}

}  // namespace shardkeep

// EXPECT_ERROR(store.Get("a", 1), kNotFound, "part of the message");
#define EXPECT_ERROR(expression, code, text)                                 \
  EXPECT_TRUE(::shardkeep::FailsWith([&] { static_cast<void>(expression); }, \
                                     ::shardkeep::ErrorCode::code, text))
