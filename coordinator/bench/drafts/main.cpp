// tandem-bench-drafts MODEL TEXT_FILE...: how much of each text could be drafted. It needs only MODEL's tokenizer.

#include <fmt/format.h>

#include <array>
#include <fstream>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "common/formats/open.hpp"
#include "coordinator/engine/draft/draft_tail.hpp"
#include "coordinator/engine/draft/draft_vocabulary.hpp"
#include "coordinator/engine/draft/lookup.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::engine {
namespace {

constexpr std::array kPromptTokens{1024, 8192, 32768};
constexpr int kReplyTokens = 1024;
constexpr int kListingLines = 400;
constexpr int kQuotedLines = 20;

using Lines = std::vector<std::string>;

Lines read_lines(const std::string& path) {
  std::ifstream file(path);
  Lines lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line + '\n');
  if (lines.empty()) throw Error("cannot read " + path);
  return lines;
}

std::string join(std::span<const std::string> lines, bool numbered = false) {
  std::string text;
  for (int number = 1; const std::string& line : lines)
    text += numbered ? fmt::format("{:6}\t{}", number++, line) : line;
  return text;
}

/// The text after the longest prompt is cut into replies. Each starts afresh, with the tokens before it as its prompt.
double head_coverage(const std::vector<bool>& in_head, std::span<const int> tokens, int prompt_tokens, bool has_tail) {
  int covered = 0;
  int all = 0;
  for (int first = kPromptTokens.back(); first + kReplyTokens <= std::ssize(tokens); first += kReplyTokens) {
    DraftTail tail(in_head);
    tail.add(tokens.subspan(first - prompt_tokens, prompt_tokens));
    for (const int& token : tokens.subspan(first, kReplyTokens)) {
      covered += tail.can_draft(token) ? 1 : 0;
      ++all;
      if (has_tail) tail.add({&token, 1});
    }
  }
  return 100.0 * covered / all;
}

/// The rounds that a reply takes with lookup as the only source of drafts.
int count_rounds(ListingEncoder& encoder, std::vector<int> tokens, std::span<const int> reply) {
  Lookup lookup(static_cast<int>(tokens.size()), encoder);
  int rounds = 0;
  for (; !reply.empty(); ++rounds) {
    lookup.extend(tokens);
    const std::vector<int> drafts = lookup.propose(static_cast<int>(reply.size()) - 1);
    const auto accepted = static_cast<int>(std::ranges::mismatch(drafts, reply).in1 - drafts.begin());
    if (!drafts.empty()) lookup.record(static_cast<int>(drafts.size()), accepted);
    tokens.insert(tokens.end(), reply.begin(), reply.begin() + accepted + 1);
    reply = reply.subspan(accepted + 1);
  }
  return rounds;
}

/// The text is cut into files. Each is shown as by cat -n, and the reply quotes some lines from its middle.
double quoting_speed(const Tokenizer& tokenizer, std::span<const std::string> lines, bool sees_through) {
  Vocabulary vocabulary;
  for (int id = 0; id < tokenizer.size(); ++id) vocabulary.token_bytes.emplace_back(tokenizer.token_bytes(id));
  if (sees_through) vocabulary.encode = [&](std::string_view text) { return tokenizer.encode(text); };
  ListingEncoder encoder(vocabulary);
  double tokens = 0;
  int rounds = 0;
  for (; lines.size() >= kListingLines; lines = lines.subspan(kListingLines)) {
    const std::vector<int> reply = tokenizer.encode(join(lines.subspan(kListingLines / 2, kQuotedLines)));
    rounds += count_rounds(encoder, tokenizer.encode(join(lines.first(kListingLines), true) + "Quote it.\n"), reply);
    tokens += static_cast<double>(reply.size());
  }
  return tokens / rounds;
}

void run(const std::string& model, const std::vector<std::string>& files) {
  const TextAssets assets = open_model(model)->text_assets();
  const Tokenizer tokenizer(assets);
  const std::vector<bool> in_head = mark_tokens(choose_draft_vocabulary(assets));
  for (const std::string& file : files) {
    const Lines lines = read_lines(file);
    const std::vector<int> tokens = tokenizer.encode(join(lines));
    if (const int least = kPromptTokens.back() + kReplyTokens;
        std::ssize(tokens) < least || lines.size() < kListingLines) {
      throw Error(fmt::format("{} is too short; give at least {} tokens in {} lines", file, least, kListingLines));
    }
    fmt::print("{}: {} tokens\n  In the head: {:.1f}%\n", file, tokens.size(),
               head_coverage(in_head, tokens, 0, false));
    for (const int prompt : kPromptTokens) {
      fmt::print("  With the tail, after {} tokens: {:.1f}%\n", prompt, head_coverage(in_head, tokens, prompt, true));
    }
    fmt::print("  Lookup's tokens a round when quoting: {:.1f} from the numbered lines, {:.1f} from the plain ones\n",
               quoting_speed(tokenizer, lines, false), quoting_speed(tokenizer, lines, true));
  }
}

}  // namespace
}  // namespace tandem::engine

int main(int argc, char** argv) try {
  if (argc < 3) throw tandem::Error("usage: tandem-bench-drafts MODEL TEXT_FILE...");
  tandem::engine::run(argv[1], {argv + 2, argv + argc});
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
