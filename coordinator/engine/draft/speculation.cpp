#include "coordinator/engine/draft/speculation.hpp"

#include <spdlog/spdlog.h>

#include "coordinator/engine/draft/draft_vocabulary.hpp"

namespace tandem::engine {

Speculation plan_speculation(const SpeculationOptions& options, bool model_has_mtp, const TextAssets& text) {
  if (options.mode == "off") {
    if (options.draft_tokens) spdlog::warn("--draft-tokens has no effect with --spec off");
    spdlog::info("Speculation: off");
    return {};
  }
  Speculation speculation{.draft_tokens = options.draft_tokens, .lookup = options.lookup};
  if (model_has_mtp) {
    speculation.drafter = proto::DrafterKind::kMtp;
    speculation.draft_vocabulary = choose_draft_vocabulary(text);
    spdlog::info("Speculation: MTP (--draft-tokens {}, a head of {} tokens){}",
                 options.draft_tokens ? std::to_string(*options.draft_tokens) : "auto",
                 speculation.draft_vocabulary.size(), options.lookup ? " and context lookup" : "");
  } else {
    const bool mtp_was_asked_for = options.mode == "mtp" || options.draft_tokens;
    spdlog::log(mtp_was_asked_for ? spdlog::level::warn : spdlog::level::info,
                "Speculation: this model file has no MTP head, so it decodes plainly{}",
                options.lookup ? ", with drafts from context lookup only" : "");
  }
  return speculation;
}

}  // namespace tandem::engine
