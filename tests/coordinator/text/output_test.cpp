#include <doctest/doctest.h>

#include <random>

#include "coordinator/text/reasoning_splitter.hpp"
#include "coordinator/text/stop_matcher.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem {
namespace {

std::string random_text(std::mt19937& random, const std::vector<std::string>& alphabet, std::size_t most_pieces) {
  std::string text;
  for (std::size_t left = 1 + random() % most_pieces; left > 0; --left) text += alphabet[random() % alphabet.size()];
  return text;
}

std::vector<std::string> random_cuts(std::mt19937& random, const std::string& text) {
  std::vector<std::string> pieces;
  for (std::size_t at = 0; at < text.size(); at += pieces.back().size())
    pieces.push_back(text.substr(at, random() % 12));
  return pieces;
}

/// Tries every prefix of the text, shortest first.
std::string cut_at_stop(const std::string& text, const std::vector<std::string>& stops) {
  for (std::size_t end = 1; end <= text.size(); ++end) {
    std::size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) return text.substr(0, end - longest);
  }
  return text;
}

TEST_CASE("text is released as soon as it is certain") {
  StopMatcher matcher({"END", ""});
  CHECK(matcher.push("a\xE4\xBD") == "a");
  CHECK(matcher.push("\xA0 EN") == "你 ");
  CHECK(matcher.push("E") == "EN");
  CHECK_FALSE(matcher.stopped());
  CHECK(matcher.push("ND more").empty());
  CHECK(matcher.matched() == "END");
  CHECK(matcher.push("x").empty());
  CHECK(matcher.finish().empty());
}

TEST_CASE("stop strings wait for the answer") {
  StopMatcher matcher({"\n", "k>"}, true);
  CHECK(matcher.push("a\nb\n</thin") == "a\nb\n</thin");
  CHECK(matcher.in_reasoning());
  CHECK(matcher.push("k>\n") == "k>\n");
  CHECK_FALSE(matcher.in_reasoning());
  CHECK(matcher.push("\nYes\nNo") == "\nYes");
  CHECK(matcher.matched() == "\n");
}

TEST_CASE("stops and characters do not depend on the cuts") {
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    const std::string bytes = random_text(random, {"a", "a", "b", "你", "🙂", "\xF0\x9F", "\x80"}, 30);
    const std::vector stops{"a" + random_text(random, {"a", "b"}, 4), random_text(random, {"a", "b", "你"}, 6)};
    StopMatcher matcher(stops);
    std::string text;
    for (const std::string& piece : random_cuts(random, bytes)) {
      const std::string released = matcher.push(piece);
      REQUIRE(released == to_valid_utf8(released));
      text += released;
    }
    text += matcher.finish();
    REQUIRE(text == cut_at_stop(to_valid_utf8(bytes), stops));
    REQUIRE(matcher.stopped() == (text != to_valid_utf8(bytes)));
  }
}

/// As "reasoning|content".
std::string split(const std::vector<std::string>& pieces, bool starts_in_reasoning = true) {
  ReasoningSplitter splitter(starts_in_reasoning);
  std::string reasoning;
  std::string content;
  const auto take = [&](const ReasoningSplitter::Delta& delta) {
    reasoning += delta.reasoning;
    content += delta.content;
  };
  for (const std::string& piece : pieces) take(splitter.push(piece));
  take(splitter.finish());
  return reasoning + "|" + content;
}

TEST_CASE("the first closing tag ends the reasoning") {
  CHECK(split({"\nA\n\nB\n</think>\n\n  C\n</think>\n"}) == "A\n\nB|  C\n</think>\n");
  CHECK(split({"\n</think>\n\nC"}) == "|C");
  CHECK(split({"A\n</thi"}) == "A\n</thi|");
  CHECK(split({"\nA</think>B"}, false) == "|\nA</think>B");
  CHECK(ReasoningSplitter(true).push("A <b\n</").reasoning == "A <b");
}

TEST_CASE("reasoning and content do not depend on the cuts") {
  std::mt19937 random(2);
  for (int round = 0; round < 3000; ++round) {
    const std::string text = random_text(random, {"a", " ", "\n", "\n", "<", "</thi", "nk>", "</think>"}, 12);
    REQUIRE(split(random_cuts(random, text)) == split({text}));
  }
}

}  // namespace
}  // namespace tandem
