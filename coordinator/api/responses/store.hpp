#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/lru_cache.hpp"

namespace tandem::api {

struct StoredItem {
  std::string id;
  std::string json;
};

/// Each holds its whole history, so it outlives the responses that it followed.
struct StoredResponse {
  std::string id;
  std::vector<StoredItem> input;
  std::vector<StoredItem> output;
  std::string response;  ///< The JSON object, with the output items.
};

struct StoreLimits {
  std::size_t records = 1024;
  std::size_t bytes = 256UL << 20U;
};

/// Forgets the least recently used first. Any thread may call it.
class ResponseStore {
 public:
  explicit ResponseStore(const StoreLimits& limits = {}) : records_(limits.bytes, limits.records) {}

  /// One that is larger than the whole store is not kept.
  void put(StoredResponse response) {
    const auto record = std::make_shared<const StoredResponse>(std::move(response));
    std::size_t bytes = record->response.size();
    for (const StoredItem& item : record->input) bytes += item.id.size() + item.json.size();
    for (const StoredItem& item : record->output) bytes += item.id.size() + item.json.size();
    records_.put(record->id, record, bytes);
  }
  /// Null if it is unknown.
  std::shared_ptr<const StoredResponse> find(std::string_view id) {
    return records_.find(std::string(id)).value_or(nullptr);
  }
  void erase(const std::string& id) { records_.erase(id); }

 private:
  LruCache<std::string, std::shared_ptr<const StoredResponse>> records_;
};

}  // namespace tandem::api
