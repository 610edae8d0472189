// Flags that say how clients and their requests are treated.
#include <charconv>

#include "coordinator/api/chat/efforts.hpp"
#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

void add_client_flags(Flags& flags, ServeOptions& options) {
  flags.group("Clients");
  flags.toggle("--cors", options.cors, "Let web pages of any origin use the server");
  flags.choice("--chat-template", options.chat_template, template_names(), "Such as qwen3.8 [the model's own]")
      .value_name = "NAME";
  flags.mebibytes("--max-request-mib", options.limits.body_bytes,
                  static_cast<int>(options.limits.buffered_bytes >> 20U), "The largest body of a request [64]");
  flags.text("--request-log-jsonl", "FILE", options.request_log, "Append each request's counts and times [off]");
  flags.toggle("--request-log-text", options.request_log_text, "Add each prompt and reply to that file")
      .needs("--request-log-jsonl");
  flags.whole("--log-stats-interval-ms", options.stats_interval, 0, kMaxInt,
              "Log the open requests' progress this often [0, never]");
  flags.whole("--pending-timeout-ms", options.defaults.queue_timeout, 1, kMaxInt,
              "Fail a request that waits this long for a slot [never]");
  flags.whole("--response-store-max-records", options.response_store.records, 1, kMaxInt,
              "Responses that are kept [1024]");
  flags.mebibytes("--response-store-max-mib", options.response_store.bytes, kMaxInt, "Memory for them [256]");
}

void add_request_flags(Flags& flags, api::RequestDefaults& defaults) {
  flags.group("Defaults for requests");
  TemplateOptions& chat = defaults.template_options;
  api::SamplingChoices& sampling = defaults.sampling;
  flags.toggle("--no-thinking", [&chat] { chat.enable_thinking = false; }, "Answer without reasoning first");
  flags.toggle(
      "--preserve-thinking", [&chat] { chat.preserve_thinking = true; }, "Keep earlier turns' reasoning in the prompt");
  const auto set_effort = [&chat](const std::string& name) {
    if (!api::apply_effort(name, chat)) throw BadFlag("must be " + std::string(api::kEffortNames));
  };
  flags.custom("--default-reasoning-effort", "NAME", set_effort, "Qwen3.8's effort [xhigh]");
  flags.whole("--default-thinking-budget", defaults.thinking_budget, 0, kMaxInt, "Tokens of reasoning [no limit]");
  flags.whole("--default-max-tokens", defaults.max_tokens, 1, kMaxInt, "Tokens in a reply [the room left]");
  flags.real("--temperature", sampling.temperature, 0, api::kMaxTemperature, "0 takes the best token [Qwen's advice]");
  flags.whole("--top-k", sampling.top_k, 0, kMaxInt, "Keep the N likeliest tokens; 0 keeps all [20]");
  flags.real("--top-p", sampling.top_p, 0, 1, "Keep the likeliest tokens that add up to X [Qwen's advice]");
  flags.real("--min-p", sampling.min_p, 0, 1, "Keep tokens at least X times as likely as the best [Qwen's advice]");
  flags.real("--presence-penalty", sampling.presence_penalty, -api::kMaxPenalty, api::kMaxPenalty,
             "Taken once from each token in the reply [Qwen's advice]");
  flags.real("--frequency-penalty", sampling.frequency_penalty, -api::kMaxPenalty, api::kMaxPenalty,
             "Taken for each time that a token is in the reply [Qwen's advice]");
  flags.real("--repetition-penalty", sampling.repetition_penalty, api::kMinRepetitionPenalty,
             api::kMaxRepetitionPenalty, "Scales down the logit of each token in the reply [1, off]");
  const auto set_seed = [&sampling](const std::string& text) {
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, sampling.seed.emplace());
    if (error != std::errc() || stop != end) throw BadFlag('"' + text + "\" is not a whole number of at most 64 bits");
  };
  flags.custom("--seed", "N", set_seed, "Makes replies repeatable [new for each request]");
  flags.toggle("--greedy", defaults.greedy, "Always take the best token, whatever a request asks");
}

}  // namespace tandem::cli
