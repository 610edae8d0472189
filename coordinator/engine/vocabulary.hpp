#pragma once

#include <string>
#include <vector>

namespace tandem::engine {

struct Vocabulary {
  std::vector<std::string> token_bytes;  ///< By id: what each token adds to a reply's text.
  std::vector<int> stop_tokens;
  int message_start = -1;  ///< <|im_start|>, if there is one.
};

}  // namespace tandem::engine
