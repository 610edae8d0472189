#include <doctest/doctest.h>

#include <numeric>

#include "coordinator/engine/draft/draft_vocabulary.hpp"
#include "coordinator/engine/draft/lookup.hpp"
#include "coordinator/engine/draft/speculation.hpp"

namespace tandem::engine {
namespace {

std::vector<int> counting(int first, int count) {
  std::vector<int> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

struct Context {
  void append(const std::vector<int>& more) {
    tokens.insert(tokens.end(), more.begin(), more.end());
    lookup.extend(tokens);
  }
  std::vector<int> propose(int limit = 15) { return lookup.propose(limit); }

  std::vector<int> tokens;
  Vocabulary vocabulary;
  ListingEncoder encoder{vocabulary};
  Lookup lookup{0, encoder};
};

TEST_CASE_FIXTURE(Context, "a lookup needs a long match, grows while it hits, and backs off while it misses") {
  append(counting(0, 100));
  append(counting(10, Lookup::kMatchTokens - 1));
  CHECK(propose().empty());
  append({21});
  CHECK(propose() == counting(22, 7));
  lookup.record(7, 7);
  CHECK(propose() == counting(22, 15));
  CHECK(propose(2) == counting(22, 2));
  for (const int pause : {1, 2, 4}) {
    lookup.record(7, 0);
    for (int round = 0; round < pause; ++round) CHECK(propose().empty());
    CHECK(propose().size() == 7);
  }
}

TEST_CASE_FIXTURE(Context, "a lookup stays with its source through a passage that also occurs later") {
  for (const int block : {100, 0, 200, 0, 300, 100, 0}) append(counting(block, 20));
  CHECK(propose() == counting(200, 7));
}

TEST_CASE_FIXTURE(Context, "a lookup continues a short repeating pattern") {
  for (int i = 0; i < 10; ++i) append({1, 2});
  CHECK(propose(5) == std::vector{1, 2, 1, 2, 1});
}

TEST_CASE("the draft vocabulary takes the first tokens of each script, and all that are essential") {
  // In the byte alphabet: a word, U+4E2D, U+0434, then one byte, part of a character and a fullwidth comma.
  TextAssets text;
  for (const char* spelling : {"Ġword", "ä¸Ń", "Ð´"}) text.tokens.insert(text.tokens.end(), 1000, spelling);
  text.tokens.insert(text.tokens.end(), {"x", "ä¸", "ï¼Į", "<think>"});
  text.added = {{.id = 3003}};

  const std::vector<int> ids = choose_draft_vocabulary(text, 104);
  std::vector<int> expected;
  for (const auto& run : {counting(0, 63), counting(1000, 30), counting(2000, 7), counting(3000, 4)}) {
    expected.insert(expected.end(), run.begin(), run.end());
  }
  CHECK(ids == expected);
  CHECK(choose_draft_vocabulary(text) == counting(0, 3004));
}

TEST_CASE("a vocabulary of one script still fills the draft head") {
  const TextAssets text{.tokens = std::vector<std::string>(248320, "word")};
  CHECK(choose_draft_vocabulary(text) == counting(0, kDraftVocabularySize));
}

TEST_CASE("speculation follows the flags and the file") {
  const TextAssets text{.tokens = {"a", "b"}};
  CHECK(plan_speculation({}, proto::DrafterKind::kMtp, text).has_drafter());
  CHECK_FALSE(plan_speculation({.mode = "off"}, proto::DrafterKind::kMtp, text).any());
  CHECK_FALSE(plan_speculation({.lookup = false}, proto::DrafterKind::kNone, text).any());
  const Speculation headless = plan_speculation({.mode = "mtp"}, proto::DrafterKind::kNone, text);
  CHECK(headless.lookup);
  CHECK_FALSE(headless.has_drafter());
}

}  // namespace
}  // namespace tandem::engine
