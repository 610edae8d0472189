// Fill-in-the-middle, as editors ask for it.
#pragma once

#include <string>
#include <vector>

#include "coordinator/engine/request.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::api {

struct SourceFile {
  std::string name;
  std::string text;
};

/// The text on either side of the cursor.
struct Gap {
  std::string prefix;
  std::string suffix;
  std::vector<SourceFile> other_files{};
};

/// Sets the prompt, in Qwen's format, and adds that format's tags to the stop strings. Throws BadRequest if the
/// vocabulary lacks them.
void ask_for_middle(const Gap& gap, const Tokenizer& tokenizer, engine::Request& request);

}  // namespace tandem::api
