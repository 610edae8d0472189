#pragma once

#include <cstddef>
#include <limits>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

namespace tandem {

/// Forgets the least recently used entries first. Any thread may call it. Values are copied out, so keep them cheap.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(std::size_t max_bytes, std::size_t max_entries = std::numeric_limits<std::size_t>::max())
      : max_bytes_(max_bytes), max_entries_(max_entries) {}

  /// Replaces the key's value. One that is larger than the whole cache is not kept.
  void put(const Key& key, Value value, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    drop(index_.find(key));
    if (bytes > max_bytes_) return;
    std::list<Entry> added{{key, std::move(value), bytes}};  // Spliced in after the last step that can throw.
    index_.emplace(key, added.begin());
    entries_.splice(entries_.begin(), added);
    bytes_ += bytes;
    while (entries_.size() > max_entries_ || bytes_ > max_bytes_) drop(index_.find(entries_.back().key));
  }

  std::optional<Value> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void erase(const Key& key) {
    const std::scoped_lock lock(mutex_);
    drop(index_.find(key));
  }

 private:
  struct Entry {
    Key key;
    Value value;
    std::size_t bytes;
  };
  using Index = std::map<Key, typename std::list<Entry>::iterator>;

  void drop(typename Index::iterator found) {
    if (found == index_.end()) return;
    bytes_ -= found->second->bytes;
    entries_.erase(found->second);
    index_.erase(found);
  }

  std::size_t max_bytes_;
  std::size_t max_entries_;
  std::mutex mutex_;
  std::list<Entry> entries_;  ///< The most recently used comes first.
  Index index_;
  std::size_t bytes_ = 0;
};

}  // namespace tandem
