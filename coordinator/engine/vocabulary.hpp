#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::engine {

struct Vocabulary {
  std::vector<std::string> token_bytes;  ///< By id: what each token adds to a reply's text.
  std::vector<int> stop_tokens;
  int message_start = -1;  ///< <|im_start|>, if there is one.
  /// Text as the model would write it. Without it, lookup does not see through line numbers.
  std::function<std::vector<int>(std::string_view)> encode{};
};

}  // namespace tandem::engine
