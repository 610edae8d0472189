#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace tandem::api {

/// Each holds its whole history, so it outlives the responses that it followed.
struct StoredResponse {
  std::string id;
  std::string input_items;  ///< A JSON array.
  std::string response;     ///< The JSON object, with the output items.
};

struct StoreLimits {
  std::size_t records = 1024;
  std::size_t bytes = 256UL << 20U;
};

/// Forgets the least recently used first. Any thread may call it.
class ResponseStore {
 public:
  explicit ResponseStore(const StoreLimits& limits = {}) : limits_(limits) {}

  /// One that is larger than the whole store is not kept.
  void put(StoredResponse response);
  /// Null if it is unknown.
  std::shared_ptr<const StoredResponse> find(std::string_view id);
  void erase(std::string_view id);

 private:
  using Records = std::list<std::shared_ptr<const StoredResponse>>;

  Records::iterator locate(std::string_view id);
  void drop(Records::iterator record);

  StoreLimits limits_;
  std::mutex mutex_;
  Records records_;  ///< The most recently used comes first.
  std::size_t bytes_ = 0;
};

}  // namespace tandem::api
