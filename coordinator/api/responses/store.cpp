#include "coordinator/api/responses/store.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tandem::api {
namespace {

std::size_t size_of(const StoredResponse& record) { return record.input_items.size() + record.response.size(); }

}  // namespace

void ResponseStore::put(StoredResponse response) {
  if (size_of(response) > limits_.bytes) return;
  const std::scoped_lock lock(mutex_);
  bytes_ += size_of(response);
  records_.push_front(std::make_shared<const StoredResponse>(std::move(response)));
  while (records_.size() > limits_.records || bytes_ > limits_.bytes) drop(std::prev(records_.end()));
}

std::shared_ptr<const StoredResponse> ResponseStore::find(std::string_view id) {
  const std::scoped_lock lock(mutex_);
  const auto record = locate(id);
  if (record == records_.end()) return nullptr;
  records_.splice(records_.begin(), records_, record);
  return *record;
}

void ResponseStore::erase(std::string_view id) {
  const std::scoped_lock lock(mutex_);
  if (const auto record = locate(id); record != records_.end()) drop(record);
}

ResponseStore::Records::iterator ResponseStore::locate(std::string_view id) {
  return std::ranges::find(records_, id, &StoredResponse::id);
}

void ResponseStore::drop(Records::iterator record) {
  bytes_ -= size_of(**record);
  records_.erase(record);
}

}  // namespace tandem::api
