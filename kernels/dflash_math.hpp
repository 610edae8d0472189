// The arithmetic of the DFlash2 drafter that both backends share.
#pragma once

#include <cmath>
#include <numbers>

#include "kernels/dflash.hpp"
#include "kernels/sampling_math.hpp"

namespace tandem::kernels {

/// The angle of a RoPE pair, from -1 to 1 in units of pi. FP32 would be too coarse for a late position.
TANDEM_HOST_DEVICE inline float half_turns(int position, float frequency) {
  const double turns = position * double{frequency} * (std::numbers::inv_pi / 2);
  return 2 * static_cast<float>(turns - rint(turns));
}

/// What one sequence's block sees of its rings.
class RingView {
 public:
  TANDEM_HOST_DEVICE RingView(const Rings& rings, const SequenceRows& block)
      : window_(rings.window),
        places_(rings.places()),
        first_(rings.header(block.slot)->first_position),
        anchor_(block.position),
        last_(block.position + block.rows - 1),
        last_place_(last_ % places_) {}

  [[nodiscard]] TANDEM_HOST_DEVICE bool sees(int row, int place) const {
    const int position = last_ - last_place_ + place - (place > last_place_ ? places_ : 0);
    const int distance = anchor_ + row - position;
    return position >= first_ && distance < window_ && -distance < window_;
  }

 private:
  int window_;
  int places_;
  int first_;
  int anchor_;
  int last_;
  int last_place_;
};

/// The place in a row of MergeCandidates::out that entry `index` of all ranks' lists takes, if it is below the count.
TANDEM_HOST_DEVICE inline int merged_place(const Candidate* all, int total, int index) {
  int place = 0;
  for (int i = 0; i < total; ++i) {
    place += (i < index ? !ranks_before(all[index], all[i]) : ranks_before(all[i], all[index])) ? 1 : 0;
  }
  return place;
}

/// The highest of these wins among a row's candidates, whose adjusted() logits are `scores`. A draft is drawn as its
/// sample will be, with the same noise, so the two agree whenever their logits nearly do. It need not be exact, so the
/// filters see the candidates alone.
TANDEM_HOST_DEVICE inline float draft_score(const float* scores, int place, int token, const RowRequest& request) {
  const SamplingSettings& settings = request.settings;
  if (is_greedy(settings)) return scores[place];
  float best = scores[0];
  for (int i = 1; i < kMaxSelectorCandidates; ++i) best = fmaxf(best, scores[i]);
  float total = 0;
  float ahead = 0;
  int better = 0;
  for (int i = 0; i < kMaxSelectorCandidates; ++i) {
    const float odds = relative_odds(scores[i], best, settings);
    total += odds;
    ahead += scores[i] > scores[place] ? odds : 0;
    better += scores[i] > scores[place] ? 1 : 0;
  }
  const bool passes = (settings.top_k == 0 || better < settings.top_k) &&
                      (settings.top_p >= 1 || ahead < settings.top_p * total) &&
                      relative_odds(scores[place], best, settings) >= settings.min_p;
  return passes || better == 0 ? with_noise(scores[place], token, request) : -INFINITY;
}

}  // namespace tandem::kernels
