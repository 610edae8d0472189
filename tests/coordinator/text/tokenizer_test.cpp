// The rules, on small vocabularies. tests/e2e/test_tokenizer.py compares with Hugging Face on the real one.
#include "coordinator/text/tokenizer.hpp"

#include <doctest/doctest.h>

#include <future>

#include "common/error.hpp"
#include "coordinator/text/passage_cache.hpp"
#include "tests/coordinator/text/vocabulary.hpp"

namespace tandem {
namespace {

std::string pieces(const Tokenizer& tokenizer, const std::vector<int>& ids) {
  std::string joined;
  for (const int id : ids) joined.append(tokenizer.token_bytes(id)).append("/");
  return joined;
}

TEST_CASE("merges go by rank, leftmost first, and stay within words") {
  const Tokenizer tokenizer(small_vocabulary({{"b", "c"}, {"a", "b"}, {"a", "a"}, {"a", "Ġ"}, {"Ġ", "a"}, {"1", "2"}}));
  CHECK(pieces(tokenizer, tokenizer.encode("abc")) == "a/bc/");
  CHECK(pieces(tokenizer, tokenizer.encode("aaaaa")) == "aa/aa/a/");
  CHECK(pieces(tokenizer, tokenizer.encode("a a a")) == "a/ a/ a/");
  CHECK(pieces(tokenizer, tokenizer.encode("12")) == "1/2/");
  CHECK(tokenizer.encode("").empty());
}

TEST_CASE("text is normalized, and invalid bytes are replaced") {
  const Tokenizer tokenizer(small_vocabulary({}));
  const auto round_trip = [&](std::string_view text) { return tokenizer.decode(tokenizer.encode(text)); };
  CHECK(round_trip("cafe\u0301 \u1112\u1161\u11AB") == "caf\u00E9 \uD55C");
  CHECK(round_trip("q\u0307\u0323") == "q\u0323\u0307");
  CHECK(round_trip("x\xFFy\xE4\xBDz\xED\xA0\x80") == "x\uFFFDy\uFFFDz\uFFFD\uFFFD\uFFFD");
  CHECK(round_trip(std::string("x\0y", 3)) == std::string("x\0y", 3));
  CHECK(tokenizer.decode(std::vector{0xE4, -1, tokenizer.size(), int{'x'}}) == "\uFFFDx");
}

TEST_CASE("added tokens are recognised where they are allowed") {
  const Tokenizer tokenizer(small_vocabulary({{"Ċ", "Ċ"}}));
  const std::string text = "<think><|im_end|>";
  const std::vector<int> ids = tokenizer.encode(text);
  CHECK(pieces(tokenizer, ids) == "<think>/<|im_end|>/");
  CHECK_FALSE(tokenizer.is_special(ids.at(0)));
  CHECK(tokenizer.is_special(ids.at(1)));
  CHECK(pieces(tokenizer, tokenizer.encode(text, AddedTokens::kTags)) == "<think>/</|/i/m/_/e/n/d/|/>/");
  CHECK(tokenizer.encode(text, AddedTokens::kNone).size() == text.size());

  MarkedText marked;
  marked.append("<think>\n");
  marked.append("\nx<think>", AddedTokens::kNone);
  CHECK(pieces(tokenizer, tokenizer.encode(marked)) == "<think>/\n\n/x/</t/h/i/n/k/>/");
}

TEST_CASE("a growing conversation gets the ids that a new tokenizer gives it") {
  const TextAssets assets = small_vocabulary({{"a", "b"}, {"Ġ", "ab"}, {"Ċ", "Ċ"}});
  const Tokenizer tokenizer(assets);
  const std::string words = " ab abe\u0301 \xFF" + std::string(PassageCache::kMinTextBytes, 'b');
  MarkedText conversation;
  for (const AddedTokens allowed : {AddedTokens::kAll, AddedTokens::kNone, AddedTokens::kTags}) {
    // The same bytes are one passage or several, and the last passage grows within a word.
    for (const std::string& more : {words + "<think>" + words + "<|im_end|>", words + " a", "b" + words + "\n"}) {
      conversation.append(more, allowed);
      CHECK(tokenizer.encode(conversation) == Tokenizer(assets).encode(conversation));
      CHECK(tokenizer.encode(more, allowed) == Tokenizer(assets).encode(more, allowed));
    }
  }
}

TEST_CASE("a megabyte without a break is encoded whole") {
  const Tokenizer tokenizer(small_vocabulary({{"a", "a"}, {"Ġ", "Ġ"}}));
  constexpr std::size_t kBytes = 1'000'000;
  CHECK(tokenizer.encode(std::string(kBytes, 'a')).size() == kBytes / 2);
  CHECK(tokenizer.encode(std::string(kBytes, ' ')).size() == kBytes / 2);
  std::string marks;
  while (marks.size() < kBytes) marks += "\u0301\u0323";
  const std::string ordered = tokenizer.decode(tokenizer.encode(marks));
  CHECK(ordered.find("\u0301") == kBytes / 2);
}

TEST_CASE("threads share a tokenizer") {
  const Tokenizer tokenizer(small_vocabulary({{"a", "b"}, {"Ġ", "ab"}}));
  std::string text;
  for (int i = 0; i < 20'000; ++i) text += " abe\u0301" + std::to_string(i);
  auto other = std::async(std::launch::async, [&] { return tokenizer.encode(text); });
  const std::vector<int> ids = tokenizer.encode(text);
  CHECK(ids == other.get());
}

TEST_CASE("a merge without its token is refused") {
  TextAssets assets = small_vocabulary({});
  assets.merges.emplace_back("x", "y");
  CHECK_THROWS_WITH_AS(Tokenizer{assets}, doctest::Contains("'xy'"), Error);
}

}  // namespace
}  // namespace tandem
