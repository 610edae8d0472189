#include "coordinator/text/passage_cache.hpp"

#include <functional>

namespace tandem {
namespace {

constexpr std::size_t kBookkeepingBytes = 256;  ///< An entry's nodes and allocation headers.

std::size_t hash(std::string_view text) { return std::hash<std::string_view>{}(text); }

}  // namespace

bool PassageCache::recall(std::string_view text, std::vector<int>& ids) {
  if (text.size() < kMinTextBytes) return false;
  const std::shared_ptr<const Passage> passage = entries_.find(hash(text)).value_or(nullptr);
  if (!passage || passage->text != text) return false;
  ids.insert(ids.end(), passage->ids.begin(), passage->ids.end());
  return true;
}

void PassageCache::remember(std::string_view text, std::span<const int> ids) {
  const std::size_t bytes = text.size() + ids.size_bytes() + kBookkeepingBytes;
  if (text.size() < kMinTextBytes || bytes > max_bytes_) return;
  entries_.put(hash(text), std::make_shared<const Passage>(Passage{std::string(text), {ids.begin(), ids.end()}}),
               bytes);
}

}  // namespace tandem
