// The commands that run the model, and the StepResult that answers every command after start-up.
#pragma once

#include <cstdint>
#include <vector>

#include "common/picture.hpp"
#include "common/sampling.hpp"

namespace tandem::proto {

struct TokenBias {
  int token = 0;
  float bias = 0;  ///< Added to the token's logit, after the penalties.
};

/// Starts a sequence in `slot`, with no pages and zero state.
struct Open {
  int slot = 0;
  SamplingSettings sampling;
  int top_logprobs = 0;  ///< Alternatives to report with each Sample.
  std::vector<TokenBias> bias{};
  std::vector<int> generated{};  ///< For the penalties: the reply so far, of a sequence that starts again.
};

/// Bit `id % 8` of byte `id / 8` is set for each token that may be drawn, in whole 32-bit words. Empty allows all.
using TokenMask = std::vector<std::uint8_t>;

/// A picture whose cells stand in for some of a chunk's tokens.
struct ChunkPicture {
  int first_row = 0;  ///< Of its first cell; negative if that was in an earlier chunk.
  Picture picture;    ///< Without its pixels if it is the last one that the workers encoded.
};

/// Reads a chunk of one sequence's prompt.
struct Prefill {
  int slot = 0;
  int position = 0;  ///< Of the first token: the tokens that the slot has read so far.
  std::vector<int> tokens;
  /// Appended to the slot's pages, which then cover the chunk and the token that follows it, if one does.
  std::vector<int> new_pages;
  int next_token = -1;  ///< The prompt's token after this chunk, or -1 at the prompt's end.
  bool score = false;   ///< Report a Sample for the prompt token that follows each token of the chunk.
  bool sample = false;  ///< At the prompt's end, draw the first generated token; it comes after any scores.
  TokenMask mask{};     ///< For that token.
  int rope_offset = 0;  ///< A token's rotary position less its index, which differ after a picture.
  /// With pictures, in place of the offset: three rotary positions for each token, and for the one that follows.
  std::vector<int> rope_positions{};
  std::vector<ChunkPicture> pictures{};
  /// Host pages with mean keys, to be rated by how much those resemble the chunk's mean query.
  std::vector<int> pages_to_rate{};
  /// A chunk can pause after `most_layers`, so that other slots' rounds can run. The same command, without its pages
  /// and pictures, takes it up at `first_layer`. A new chunk abandons the one that is paused. Pauses change no bits.
  int first_layer = 0;
  int most_layers = 0;  ///< 0 for all that are left.
  /// From the chunk's end to the next planned checkpoint, or else to the prompt's end. A drafter that sees only a
  /// window skips the tokens that will have left it by then.
  int tokens_to_stop = 0;

  [[nodiscard]] bool is_followed() const { return next_token >= 0 || sample; }
};

struct RoundEntry {
  int slot = 0;
  /// Rows of this slot's last round to commit: its anchor and the drafts that were kept. 0 after any other step.
  int keep = 0;
  int position = 0;         ///< Of the anchor: the tokens that the slot holds once `keep` is applied.
  int anchor = 0;           ///< The latest generated token.
  int draft_count = 0;      ///< Tokens for the drafter to draft, or else
  std::vector<int> drafts;  ///< the coordinator's own.
  /// Appended to the slot's pages, which then cover the anchor, the drafts and one more token.
  std::vector<int> new_pages;
  TokenMask mask{};  ///< For the token after the anchor. The coordinator drops a later sample that is not allowed.
  int rope_offset = 0;

  [[nodiscard]] int rows() const { return 1 + draft_count + static_cast<int>(drafts.size()); }
};

/// The most tokens that the drafter's head holds besides its vocabulary. It has no more places than it lacks tokens.
inline constexpr int kTailPlaces = 2048;

struct TailToken {
  int place = 0;
  int token = 0;
};

/// Changes the tail of the drafter's head, which all slots share.
struct TailUpdate {
  bool empties = false;  ///< Whether all places are vacated first.
  std::vector<TailToken> tokens{};
};

/// Commits, drafts, then samples a token after the anchor and after each draft. Plain decoding has no drafts.
struct Round {
  std::vector<RoundEntry> entries;
  TailUpdate tail{};
};

/// Shows that an idle worker and its device still answer.
struct Ping {};

struct TokenLogprob {
  int token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

/// A token with its log-probability under the raw model, before any sampling setting.
struct Sample {
  int token = 0;  ///< -1 if the logits were not finite.
  float logprob = 0;
  std::vector<TokenLogprob> top;  ///< Most likely first.

  bool operator==(const Sample&) const = default;
};

struct SequenceResult {
  std::vector<int> drafts;      ///< As they ran, of either kind.
  std::vector<Sample> samples;  ///< In a round, one more than the drafts.
};

struct StepResult {
  std::vector<SequenceResult> sequences;  ///< One for a Prefill that has ended, and one for each entry of a Round.
  std::uint64_t digest = 0;   ///< Of the tokens above and of the final residuals. Ranks that disagree are a fault.
  bool transferring = false;  ///< The latest transfer is still under way.
  std::vector<int> failed_moves{};    ///< Indices into it, once it is over. Only the disk can fail.
  std::vector<float> page_ratings{};  ///< For Prefill::pages_to_rate: sums of cosines over the rank's heads.
  bool paused = false;                ///< The Prefill has layers left.
};

}  // namespace tandem::proto
