#include "coordinator/engine/draft/listings.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>

#include "coordinator/engine/draft/lookup.hpp"

namespace tandem::engine {
namespace {

const std::vector<std::string> kFileLines{"def f(x):", "    if x:",   "        return 1",
                                          "",          "\t10: a-2-b", "    return 2"};

/// `format` has the line's number and then its text.
std::string numbered(std::string_view format, int first = 98, const std::vector<std::string>& lines = kFileLines) {
  std::string text;
  for (const std::string& line : lines) text += fmt::format(fmt::runtime(format), first++, line) + "\n";
  return text;
}

std::string listings_in(const std::string& text) { return ListingReader().read("<file>\n" + text + "</file>\n"); }

TEST_CASE("a listing loses its numbers in every agent's format") {
  for (const std::string_view format :
       {"{:6}\t{}", "{}\t{}", "{:6}\u2192{}", "{}: {}", "L{}: {}", "{:05}| {}", "{:4} | {}", "{:6}|{}", "{:3}\u2502{}",
        "{}:{}", "src/my-file.py:{}:{}", "a-1.py-{}-{}"}) {
    CAPTURE(format);
    CHECK(listings_in(numbered(format)) == numbered("{1}"));
    for (const std::vector<std::string>& lines :
         {std::vector<std::string>{"    a", "", "        b"}, {"a\r", "\r", " b\r"}}) {
      CHECK(listings_in(numbered(format, 1, lines)) == numbered("{1}", 1, lines));
    }
  }
  CHECK(listings_in("     1\ta\n       \n     2\tb\n") == "a\n\nb\n");
  CHECK(listings_in("7-  a\n8:  b\n9-  c\n--\n20:d\n21-e\n") == "  a\n  b\n  c\nd\ne\n");
}

TEST_CASE("other lines that start with numbers are no listing") {
  for (const char* text : {"1. a\n2. b\n", "12:00:01 a\n12:00:02 b\n", "2026-01-01 a\n2026-01-02 b\n", "1\ta\n3\tb\n",
                           "-2:a\n-1:b\n", "2147483647:a\n2147483648:b\n", "\n \nL\n:\n-\na:\n7\n8\n"}) {
    CAPTURE(text);
    CHECK(listings_in(text).empty());
  }
}

TEST_CASE("a lookup follows a reply that quotes a listing, with its numbers or without") {
  // A byte is a token, but a run of blanks is one too, so a number's tab merges with the indentation as in Qwen's.
  Vocabulary vocabulary;
  int encodings = 0;
  const auto encode = [&](std::string_view text) {
    std::vector<int> tokens;
    while (!text.empty()) {
      const std::string piece(text.substr(0, std::max<std::size_t>(1, text.find_first_not_of(" \t"))));
      std::vector<std::string>& known = vocabulary.token_bytes;
      tokens.push_back(static_cast<int>(std::ranges::find(known, piece) - known.begin()));
      if (tokens.back() == std::ssize(known)) known.push_back(piece);
      text.remove_prefix(piece.size());
    }
    return tokens;
  };
  vocabulary.encode = [&](std::string_view text) { return ++encodings, encode(text); };
  ListingEncoder encoder(vocabulary);
  const std::vector<int> prompt = encode(numbered("{:6}\t{}") + "Quote it.\n");

  for (const std::string_view format : {"{1}", "{:6}\t{}"}) {
    const std::vector<int> reply = encode(numbered(format));
    Lookup lookup(static_cast<int>(prompt.size()), encoder);
    std::vector<int> tokens = prompt;
    lookup.extend(std::span(prompt).first(20));
    for (int i = 0; i + 3 <= std::ssize(reply); tokens.push_back(reply[i++])) {
      lookup.extend(tokens);
      if (i >= Lookup::kMatchTokens) CHECK(lookup.propose(3) == std::vector(reply.begin() + i, reply.begin() + i + 3));
    }
  }
  CHECK(encodings == 1);
}

}  // namespace
}  // namespace tandem::engine
