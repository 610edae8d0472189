#include "coordinator/engine/draft/speculation.hpp"

#include <spdlog/spdlog.h>

#include "coordinator/engine/draft/draft_vocabulary.hpp"

namespace tandem::engine {

Speculation plan_speculation(const SpeculationOptions& options, proto::DrafterKind drafter, const TextAssets& text) {
  if (options.mode == "off") {
    if (options.draft_tokens) spdlog::warn("--draft-tokens has no effect with --spec off");
    spdlog::info("Speculation: off");
    return {};
  }
  Speculation speculation{.drafter = drafter, .draft_tokens = options.draft_tokens, .lookup = options.lookup};
  if (speculation.has_drafter()) {
    if (const int most = proto::most_drafts(drafter); options.draft_tokens > most) {
      spdlog::warn("{} makes at most {} drafts, so --draft-tokens is lowered to that", name_of(drafter), most);
      speculation.draft_tokens = most;
    }
    speculation.draft_vocabulary = choose_draft_vocabulary(text);
    spdlog::info("Speculation: {} (--draft-tokens {}, a head of {} tokens){}", name_of(drafter),
                 options.draft_tokens ? std::to_string(*speculation.draft_tokens) : "auto",
                 speculation.draft_vocabulary.size(), options.lookup ? " and context lookup" : "");
  } else {
    spdlog::log(!options.mode.empty() || options.draft_tokens ? spdlog::level::warn : spdlog::level::info,
                "Speculation: this model has no drafter, so it decodes plainly{}",
                options.lookup ? ", with drafts from context lookup only" : "");
  }
  return speculation;
}

}  // namespace tandem::engine
