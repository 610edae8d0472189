#include "coordinator/engine/validation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/engine/window/window_view.hpp"

namespace tandem::engine {
namespace {

void require(bool holds, const std::string& message) {
  if (!holds) throw Refusal(Refusal::Reason::kInvalid, message);
}

void check_length(const Request& request, const Vocabulary& vocabulary, const plan::MemoryPlan& plan) {
  const std::size_t length = request.prompt.size() + (request.max_tokens == 0 ? 0 : 1);
  if (std::cmp_greater(length, plan.max_context)) {
    // Coding agents compact their history when they read these very words, and take both numbers from them.
    const int most = std::cmp_equal(request.prompt.size(), plan.max_context) ? plan.max_context - 1 : plan.max_context;
    throw Refusal(Refusal::Reason::kContextTooLong,
                  fmt::format("prompt is too long: {} tokens > {} maximum (maximum context length is {} tokens)",
                              request.prompt.size(), most, plan.max_context));
  }
  require(std::cmp_less_equal(length, context_for(request.prompt, plan, vocabulary)),
          fmt::format("the system prompt and tools have about {} tokens, and --kvmem can keep only {} in view beside "
                      "the recent ones; shorten them, or start the server with a larger --kv-capacity",
                      fixed_pages(request.prompt, vocabulary) * kPageTokens,
                      (plan.window.pages - plan.window.recent_pages) * kPageTokens));
}

}  // namespace

void validate(const Request& request, const Vocabulary& vocabulary, const plan::MemoryPlan& plan) {
  const auto is_token = [&](int token) { return token >= 0 && token < std::ssize(vocabulary.token_bytes); };
  const std::size_t last_token = vocabulary.token_bytes.size() - 1;
  require(!request.prompt.empty(), "the prompt is empty");
  require(std::ranges::all_of(request.prompt, is_token),
          fmt::format("the prompt's token ids must be from 0 to {}", last_token));
  require(std::ranges::all_of(request.logit_bias,
                              [&](const TokenBias& each) { return is_token(each.token) && std::isfinite(each.bias); }),
          fmt::format("logit_bias must give numbers for token ids from 0 to {}", last_token));
  require(request.sampling.is_valid(), "a sampling setting is out of range");
  require(request.max_tokens.value_or(0) >= 0, "the token limit must not be negative");
  require(request.top_logprobs >= 0 && request.top_logprobs <= kMaxTopLogprobs,
          fmt::format("the number of log-probabilities must be from 0 to {}", kMaxTopLogprobs));
  int end = 0;
  for (const auto& [first_token, picture] : request.pictures) {
    require(first_token >= end && first_token + picture->cells() <= std::ssize(request.prompt),
            "pictures must lie in the prompt, one after another");
    end = first_token + picture->cells();
  }
  check_length(request, vocabulary, plan);
}

}  // namespace tandem::engine
