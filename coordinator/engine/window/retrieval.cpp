#include "coordinator/engine/window/retrieval.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <set>
#include <unordered_map>

#include "common/limits.hpp"

namespace tandem::engine {
namespace {

constexpr int kQuestionTokens = 256;
/// A term this far before the end counts half: in a long message, the question tends to come last.
constexpr float kHalfWeightDistance = 32;
/// For terms before the question. At full weight, what the last turns asked about outranks what this one does.
constexpr float kEarlierWeight = 0.1F;
/// Of the keys' reciprocal ranks against the wording's. The best page by either rating alone comes among the first.
constexpr float kKeysWeight = 0.5F;

struct Term {
  float weight = 0;
  std::vector<int> pages{};  ///< That hold it, ascending.
};

/// The terms that end at `index`: its token, and the pair with the one before.
std::array<std::uint64_t, 2> terms_at(std::span<const int> tokens, int index) {
  const auto bits = [&](int i) { return std::uint64_t{static_cast<std::uint32_t>(tokens[i])}; };
  return {bits(index), (bits(index - 1) + 1) << 32U | bits(index)};
}

std::vector<int> best_first(std::span<const float> ratings) {
  std::vector<int> order(ratings.size());
  std::iota(order.begin(), order.end(), 0);
  // Among equals the later page wins.
  std::ranges::sort(order, std::greater(), [&](int page) { return std::pair(ratings[page], page); });
  return order;
}

}  // namespace

std::vector<float> rate_by_wording(std::span<const int> tokens, int question, int first, int count) {
  const int length = static_cast<int>(tokens.size());
  std::unordered_map<std::uint64_t, Term> terms;
  for (int i = std::max(1, length - kQuestionTokens); i < length; ++i) {
    const float weight =
        (i < question ? kEarlierWeight : 1) / (1 + static_cast<float>(length - i) / kHalfWeightDistance);
    for (const std::uint64_t term : terms_at(tokens, i)) terms[term].weight = weight;
  }
  for (int i = std::max(1, first * kPageTokens); i < (first + count) * kPageTokens; ++i) {
    const int page = i / kPageTokens - first;
    for (const std::uint64_t term : terms_at(tokens, i)) {
      const auto found = terms.find(term);
      if (found == terms.end()) break;
      std::vector<int>& pages = found->second.pages;
      if (pages.empty() || pages.back() != page) pages.push_back(page);
    }
  }

  std::vector<float> ratings(count);
  for (const auto& [name, term] : terms) {
    const float rarity = std::log(static_cast<float>(count + 1) / static_cast<float>(term.pages.size() + 1));
    for (const int page : term.pages) ratings[page] += term.weight * rarity * rarity;
  }
  return ratings;
}

std::vector<int> choose_pages(std::span<const float> by_wording, std::span<const float> by_keys, int budget) {
  std::vector<float> fused(by_wording.size());
  for (const auto& [ratings, weight] : {std::pair{by_wording, 1.0F}, {by_keys, kKeysWeight}}) {
    float rank = 1;
    for (const int page : best_first(ratings)) fused[page] += weight / rank++;
  }
  std::set<int> chosen;
  for (const int best : best_first(fused)) {
    for (const int page : {best, best + 1, best - 1}) {
      if (std::ssize(chosen) < budget && page >= 0 && page < std::ssize(fused)) chosen.insert(page);
    }
  }
  return {chosen.begin(), chosen.end()};
}

}  // namespace tandem::engine
