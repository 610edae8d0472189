#include "coordinator/engine/cache/cuts.hpp"

#include <algorithm>

namespace tandem::engine {
namespace {

/// In a long prompt, a chunk's end is kept once it is this far from the last checkpoint. That adds no cut.
constexpr int kInterval = 8192;
/// A prompt with no more new tokens than this is read in one pass. Most turns go on from the reply's end, and the
/// others read these tokens again.
constexpr int kShortTurnTokens = 2 * kCutTokens;
/// Text that is appended to a prompt may change its last few tokens.
constexpr int kUnstableTokens = 4;

/// A place that a later prompt may well leave this one at.
struct Place {
  int length = 0;
  int least_gain = 0;  ///< It is worth a cut if it lies this far beyond the checkpoint before it.
};

std::vector<Place> likely_branches(std::span<const int> prompt, int shared, int message_start) {
  const int length = static_cast<int>(prompt.size());
  std::vector<int> starts;
  for (int i = 0; i < length; ++i) {
    if (prompt[i] == message_start) starts.push_back(i);
  }
  // Templates and clients rewrite what follows the reply's opener when it becomes history.
  const bool has_opener = !starts.empty() && length - starts.back() <= kCutTokens;
  const int end = has_opener ? starts.back() : length - kUnstableTokens;
  if (has_opener) starts.pop_back();

  std::vector<Place> places{{end, kShortTurnTokens + 1 - (length - end)}};
  if (starts.size() > 1) places.push_back({starts[1], 2 * kCutTokens});       // After system and tools.
  if (starts.size() > 2) places.push_back({starts.back(), 16 * kCutTokens});  // Before the last message.
  if (shared + kCutTokens <= end) places.push_back({shared, 4 * kCutTokens});
  std::erase_if(places, [&](const Place& place) { return place.length > end; });
  std::ranges::sort(places, {}, &Place::length);
  return places;
}

}  // namespace

std::vector<int> plan_checkpoints(std::span<const int> prompt, int resumed, int shared, const CutSettings& settings) {
  const int interval = (kInterval + settings.chunk - 1) / settings.chunk * settings.chunk;
  std::vector<int> lengths;
  int last = resumed;
  for (const Place& place : likely_branches(prompt, shared, settings.message_start)) {
    while (last + interval <= place.length) lengths.push_back(last += interval);
    if (place.length - last >= place.least_gain) lengths.push_back(last = place.length);
  }
  return lengths;
}

}  // namespace tandem::engine
