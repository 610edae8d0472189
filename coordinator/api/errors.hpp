#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "common/error.hpp"
#include "common/http/message.hpp"

namespace tandem::api {

/// Input that the client must change: a 400.
class BadRequest : public Error {
 public:
  /// The message reads on from the field's name: ("top_p", "must be a number").
  BadRequest(std::string field, const std::string& problem) : Error(field + " " + problem), field_(std::move(field)) {}

  [[nodiscard]] const std::string& field() const { return field_; }

 private:
  std::string field_;
};

/// A 404.
class NotFound : public Error {
 public:
  using Error::Error;
};

inline constexpr const char* kOverflowCode = "context_length_exceeded";

enum class Dialect : std::uint8_t { kOpenAi, kAnthropic };

struct Problem {
  int status = 400;
  std::string message;
  std::string field = {};
  std::string code = {};
};

/// The statuses that ask for patience come with Retry-After.
http::Response error_response(const Problem& problem, Dialect dialect = Dialect::kOpenAi);

}  // namespace tandem::api
