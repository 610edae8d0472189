#pragma once

#include <cstddef>
#include <stop_token>
#include <utility>

#include "common/error.hpp"

namespace tandem::grammar {

/// A schema asks for something that its grammar would not guarantee. The text says what.
class Unenforceable : public Error {
 public:
  using Error::Error;
};

/// The same for a single keyword, without which the rest of the schema can still be enforced.
class UnenforceableKeyword : public Unenforceable {
 public:
  using Unenforceable::Unenforceable;
};

/// Bounds the time and memory of a compilation. A step is a few nanoseconds of work, or a few bytes that are kept.
class Budget {
 public:
  Budget(std::size_t steps, std::stop_token cancelled) : left_(steps), cancelled_(std::move(cancelled)) {}

  /// Throws Unenforceable when the steps are used up, and Error once the compilation is cancelled.
  void spend(std::size_t steps) {
    if (cancelled_.stop_requested()) throw Error("the request was cancelled");
    if (steps > left_) {
      left_ = 0;
      throw Unenforceable("it is too complex; simplify its patterns, or use fewer combinations of alternatives");
    }
    left_ -= steps;
  }

  [[nodiscard]] std::size_t left() const { return left_; }

 private:
  std::size_t left_;
  std::stop_token cancelled_;
};

}  // namespace tandem::grammar
