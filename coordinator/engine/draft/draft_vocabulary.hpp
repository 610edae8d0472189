// The rows of the shortened head that the drafter drafts with.
#pragma once

#include <vector>

#include "common/model/model_file.hpp"

namespace tandem::engine {

inline constexpr int kDraftVocabularySize = 98304;

/// Ascending ids: the file's own choice if it has one, the whole vocabulary if that has at most `size` tokens, and
/// otherwise `size` of the most useful.
std::vector<int> choose_draft_vocabulary(const TextAssets& text, int size = kDraftVocabularySize);

}  // namespace tandem::engine
