#include "coordinator/text/passage_cache.hpp"

#include <doctest/doctest.h>

namespace tandem {
namespace {

TEST_CASE("a passage's tokens are appended for that text alone") {
  PassageCache cache(4096);
  const std::string text(100, 'a');
  cache.remember(text, std::vector{1, 2});

  std::vector ids{7};
  CHECK_FALSE(cache.recall(text + "a", ids));
  CHECK_FALSE(cache.recall(text.substr(1), ids));
  CHECK(cache.recall(text, ids));
  CHECK(ids == std::vector{7, 1, 2});
}

TEST_CASE("text and tokens count against the limit, and the passage unused for longest goes first") {
  PassageCache cache(5000);
  const std::vector tokens(250, 1);
  const auto text = [](char letter) { return std::string(1000, letter); };
  std::vector<int> ids;
  cache.remember(text('a'), tokens);
  cache.remember(text('b'), tokens);
  CHECK(cache.recall(text('a'), ids));
  cache.remember(text('c'), tokens);
  CHECK_FALSE(cache.recall(text('b'), ids));

  const std::string too_long(5000, 'd');
  cache.remember(too_long, tokens);
  CHECK_FALSE(cache.recall(too_long, ids));
  CHECK(cache.recall(text('a'), ids));
  CHECK(cache.recall(text('c'), ids));
}

}  // namespace
}  // namespace tandem
