#include "worker/device/graph_cache.hpp"

#include <doctest/doctest.h>

#include <memory>
#include <random>

namespace tandem::worker {
namespace {

/// A graph is a share of `alive`, whose count of owners then tells how many exist.
struct CountedCache {
  /// Returns whether the graph was there.
  bool use(std::uint64_t key, std::size_t nodes) {
    if (cache.find(key) != nullptr) return true;
    cache.make_room(nodes);
    cache.add(key, nodes, alive);
    return false;
  }

  std::shared_ptr<int> alive = std::make_shared<int>();
  GraphCache<std::shared_ptr<int>> cache;
};

TEST_CASE("the least recently used graphs make room") {
  CountedCache graphs;
  graphs.cache.limit(1000);
  for (const int key : {1, 2, 3}) CHECK_FALSE(graphs.use(key, 300));
  CHECK(graphs.use(1, 300));
  CHECK_FALSE(graphs.use(4, 100));
  CHECK(graphs.cache.evictions() == 0);
  CHECK_FALSE(graphs.use(5, 500));
  CHECK(graphs.cache.evictions() == 2);
  for (const int key : {1, 4, 5}) CHECK(graphs.cache.find(key) != nullptr);
  CHECK(graphs.alive.use_count() == 1 + 3);
}

TEST_CASE("a round's two graphs stay under any limit") {
  CountedCache graphs;
  graphs.cache.limit(0);
  for (const int key : {1, 2, 3, 4}) graphs.use(key, 550);
  CHECK(graphs.use(3, 550));
  CHECK(graphs.use(4, 550));
  CHECK(graphs.cache.size() == 2);
}

TEST_CASE("hundreds of shapes stay within the limit") {
  CountedCache graphs;
  graphs.cache.limit(7 * 550);
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    graphs.use(random() % 630, 550);
    REQUIRE(graphs.alive.use_count() <= 1 + 7);
  }
  CHECK(graphs.cache.size() == 7);
}

}  // namespace
}  // namespace tandem::worker
