#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace tandem {

/// The list that exec takes for arguments or an environment. It points into `words`.
inline std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

}  // namespace tandem
