#pragma once

#include "coordinator/text/conversation.hpp"
#include "coordinator/text/template_style.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem {

/// A rendered conversation. Control tokens that are spelled inside its messages are marked to stay text.
struct Prompt : MarkedText {
  struct PlacedAttachment {
    std::size_t offset = 0;  ///< It comes before this byte of the text.
    std::shared_ptr<const Attachment> attachment;
  };

  void append_content(const Content& content, AddedTokens allowed);

  std::vector<PlacedAttachment> attachments;
  bool starts_in_reasoning = false;  ///< It ends inside an open <think> block.
};

/// Gives the bytes that the published template of this style gives. Histories that a template refuses or cuts are
/// rendered too, because clients send them: one without a user query, and one with later system messages, which stay in
/// place. Throws Error if there are no messages, or a tool is not JSON.
Prompt render_prompt(const TemplateStyle& style, const Conversation& conversation, const TemplateOptions& options = {});

}  // namespace tandem
