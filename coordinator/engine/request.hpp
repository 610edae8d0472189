// What every protocol adapter asks of the engine, and what it hears back.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/error.hpp"
#include "common/picture.hpp"
#include "common/sampling.hpp"
#include "coordinator/engine/constraint.hpp"
#include "proto/messages.hpp"

namespace tandem::engine {

using RequestId = std::uint64_t;
using proto::Sample;
using proto::TokenBias;
using proto::TokenLogprob;

/// Its cells, in raster order, replace the prompt's tokens from `first_token` on.
struct PlacedPicture {
  int first_token = 0;
  std::shared_ptr<const Picture> picture;
};

struct Request {
  std::vector<int> prompt;
  SamplingSettings sampling;      ///< The adapter draws a seed if the client gave none.
  std::optional<int> max_tokens;  ///< May be 0. The room left in the context caps it, and stands in when it is unset.
  std::vector<std::string> stop;
  bool ignore_eos = false;
  int top_logprobs = 0;       ///< Alternatives in each Sample. A token's own log-probability always comes.
  bool score_prompt = false;  ///< Report PromptScores. It bypasses the prefix cache.
  bool bypass_cache = false;
  std::vector<TokenBias> logit_bias{};
  std::shared_ptr<Constraint> constraint{};
  std::optional<std::chrono::milliseconds> queue_timeout{};  ///< The longest wait for its first slot.
  std::vector<PlacedPicture> pictures{};                     ///< In the prompt's order.
  bool starts_in_reasoning = false;                          ///< The stop strings then wait for the answer.
  int call_start = -1;  ///< The token that opens a tool call. The answer gets a checkpoint before its first.
};

/// Samples for the next prompt tokens, from the second token on. They all come before any Output.
struct PromptScores {
  std::vector<Sample> tokens;
};

/// What one round produced.
struct Output {
  std::vector<Sample> tokens;  ///< A stop token is included, but adds no text.
  /// Whole UTF-8 characters. It lags behind `tokens` while it may be the start of a stop string, which is left out.
  std::string text;
};

enum class FinishReason : std::uint8_t { kStopToken, kStopString, kLength };

struct CacheUse {
  int cached_tokens = 0;  ///< Of the prompt, which were not read again.
  int shared_tokens = 0;  ///< That it had in common with the closest cached sequence.
  int message = 0;        ///< The one in which it left that sequence, from 1. 0 for a prompt without messages.
  proto::Tier tier = proto::Tier::kGpu;  ///< The slowest that the cached tokens came from.
};

struct Finish {
  [[nodiscard]] int read_tokens() const { return prompt_tokens - cache.cached_tokens; }

  FinishReason reason = FinishReason::kLength;
  std::string stop_string;  ///< The one that matched.
  int prompt_tokens = 0;
  int completion_tokens = 0;
  int drafted_tokens = 0;
  int accepted_drafts = 0;
  double prompt_ms = 0;      ///< From when a slot is free to the end of the prompt, which gives the first token.
  double completion_ms = 0;  ///< From there to the last token.
  CacheUse cache{};
  bool windowed = false;     ///< Attention saw only a part of the context, as `--kvmem` allows.
  int retrieved_tokens = 0;  ///< That were fetched from outside that window.
  int reasoning_tokens = 0;  ///< Of the completion's, with the tag that ends them.
};

/// The server could not finish the request.
struct Failure {
  std::string message;
  bool overloaded = false;  ///< It waited too long, and may succeed later.
};

/// A request ends with one Finish or one Failure, unless it is cancelled.
using Event = std::variant<PromptScores, Output, Finish, Failure>;

/// Runs on the engine's thread, so it must neither block nor throw. It may call Engine::submit and Engine::cancel.
using EventSink = std::function<void(Event)>;

struct RequestProgress {
  enum class Phase : std::uint8_t { kQueued, kReading, kWriting, kSwapped };

  RequestId id = 0;
  Phase phase = Phase::kQueued;
  int prompt_tokens = 0;
  int prompt_tokens_done = 0;  ///< Cached or read.
  int cached_tokens = 0;
  int completion_tokens = 0;
};

/// Why a request was not accepted.
class Refusal : public Error {
 public:
  enum class Reason : std::uint8_t { kInvalid, kContextTooLong, kQueueFull, kUnavailable };

  Refusal(Reason reason, const std::string& message) : Error(message), reason_(reason) {}

  [[nodiscard]] Reason reason() const { return reason_; }

 private:
  Reason reason_;
};

}  // namespace tandem::engine
