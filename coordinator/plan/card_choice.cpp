#include "coordinator/plan/card_choice.hpp"

#include <algorithm>
#include <limits>
#include <tuple>

namespace tandem::plan {
namespace {

/// A display or another small program on a card should not cost it its NVLink partner.
constexpr double kLeastShareOfBestMemory = 0.8;
/// Free memory counts in these steps, so that noise does not change the choice from start to start.
constexpr std::uint64_t kMemoryStep = std::uint64_t{256} << 20U;

/// More is better, in the order of the fields.
auto rate(const std::vector<const Device*>& cards) {
  int fewest_nvlinks = std::numeric_limits<int>::max();
  int all_nvlinks = 0;
  bool one_model = true;
  bool peer_access = true;
  std::uint64_t least_free = std::numeric_limits<std::uint64_t>::max();
  for (const Device* card : cards) {
    least_free = std::min(least_free, card->free_bytes);
    for (const Device* other : cards) {
      if (other == card) continue;
      const std::optional<int> nvlinks = card->nvlinks_to(*other);
      fewest_nvlinks = std::min(fewest_nvlinks, nvlinks.value_or(0));
      all_nvlinks += nvlinks.value_or(0);
      one_model &= card->name == other->name;
      peer_access &= nvlinks.has_value();
    }
  }
  return std::tuple(fewest_nvlinks, all_nvlinks, one_model, peer_access, least_free / kMemoryStep);
}

}  // namespace

std::vector<Device> choose_cards(const std::vector<Device>& cards, int count) {
  std::vector<std::uint64_t> free(cards.size());
  std::ranges::transform(cards, free.begin(), &Device::free_bytes);
  std::ranges::sort(free, std::greater());
  const double enough = kLeastShareOfBestMemory * static_cast<double>(free.at(count - 1));
  std::vector<const Device*> candidates;
  for (const Device& card : cards) {
    if (static_cast<double>(card.free_bytes) >= enough) candidates.push_back(&card);
  }

  std::vector<const Device*> best;
  std::vector<char> taken(candidates.size());
  std::fill_n(taken.begin(), count, 1);
  do {
    std::vector<const Device*> set;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      if (taken[i] != 0) set.push_back(candidates[i]);
    }
    if (best.empty() || rate(set) > rate(best)) best = set;
  } while (std::prev_permutation(taken.begin(), taken.end()));

  std::vector<Device> chosen;
  for (const Device* card : best) chosen.push_back(*card);
  return chosen;
}

}  // namespace tandem::plan
