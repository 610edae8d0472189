#include "coordinator/api/chat/reply_memory.hpp"

#define XXH_INLINE_ALL
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

#include "common/os/file.hpp"
#include "coordinator/text/markup.hpp"
#include "coordinator/text/nfc.hpp"
#include "coordinator/text/python_text.hpp"

namespace tandem::api {
namespace {

constexpr std::size_t kRememberedBytes = 64UL << 20U;
constexpr std::size_t kRememberedReplies = 1UL << 16U;
constexpr std::size_t kSpellingFileBytes = 16UL << 20U;
constexpr std::string_view kAssistantLine = "assistant\n";

/// Each line is a Spelling's context and tokens, in decimal. A damaged line, or another model's, spells a text that no
/// prompt has, and so does no harm. A full file replaces the older one.
constexpr const char* kSpellingFile = "replies-v1";
constexpr const char* kOlderSpellingFile = "replies-v1.old";

/// Without the space around its reasoning, text and calls, which the parser and the template do not keep.
std::string without_spacing(std::string_view turn) {
  std::string text;
  for (const std::string_view tag : {kThinkOpen, kThinkClose, kCallOpen}) {
    const std::size_t at = turn.find(tag);
    if (at == std::string_view::npos) continue;
    text.append(python::strip(turn.substr(0, at))).append(tag);
    turn.remove_prefix(at + tag.size());
  }
  return text.append(python::strip(turn));
}

BackgroundWriter::Write spelling_writer(const std::filesystem::path& folder) {
  return [folder, warned = std::make_shared<bool>()](const std::string& line, std::size_t /*dropped*/) {
    try {
      const OpenFile file(folder / kSpellingFile, OpenFile::Mode::kPrivateLog);
      file.append_whole(line);
      if (file.size() > kSpellingFileBytes) std::filesystem::rename(file.path(), folder / kOlderSpellingFile);
    } catch (const std::exception& error) {
      if (!std::exchange(*warned, true))
        spdlog::warn("Some replies will be read again after a restart: {}", error.what());
    }
  };
}

}  // namespace

ReplyMemory::ReplyMemory(const Tokenizer& tokenizer, const std::filesystem::path& folder)
    : tokenizer_(tokenizer),
      call_start_(tokenizer.find_token(kCallOpen)),
      entries_(kRememberedBytes, kRememberedReplies) {
  if (folder.empty()) return;
  for (const char* name : {kOlderSpellingFile, kSpellingFile}) load(folder / name);
  file_.emplace(spelling_writer(folder), kSpellingFileBytes);
}

ReplyMemory::Spelling ReplyMemory::respell(std::vector<int>& prompt, std::vector<engine::PlacedPicture>& pictures) {
  const std::vector<int> original = std::exchange(prompt, {});
  auto picture = pictures.begin();
  std::uint64_t context = 0;
  for (auto begin = original.begin();;) {
    const auto control = std::find_if(begin, original.end(), [&](int token) { return tokenizer_.is_special(token); });
    const auto shift = static_cast<int>(std::ssize(prompt) - (begin - original.begin()));
    for (; picture != pictures.end() && picture->first_token <= control - original.begin(); ++picture) {
      picture->first_token += shift;
    }
    if (control == original.end()) {
      prompt.insert(prompt.end(), begin, control);
      return {context, {begin, control}};
    }
    append_turn(context, {begin, control}, prompt);
    prompt.push_back(*control);
    context = XXH3_64bits_withSeed(&*begin, (control + 1 - begin) * sizeof(int), context);
    begin = control + 1;
  }
}

void ReplyMemory::remember(Spelling turn, std::span<const int> reply) {
  if (!reply.empty() && tokenizer_.is_special(reply.back())) reply = reply.first(reply.size() - 1);
  turn.tokens.insert(turn.tokens.end(), reply.begin(), reply.end());
  put(turn.context, turn.tokens, false);
  put(turn.context, before_calls(turn.tokens), false);
}

std::uint64_t ReplyMemory::key(std::uint64_t context, std::span<const int> turn) const {
  const std::string text = without_spacing(to_nfc(tokenizer_.decode(turn)));
  return XXH3_64bits_withSeed(text.data(), text.size(), context);
}

std::span<const int> ReplyMemory::before_calls(std::span<const int> turn) const {
  const auto call = std::ranges::find(turn, call_start_);
  return turn.first(call == turn.end() ? 0 : call + 1 - turn.begin());
}

void ReplyMemory::put(std::uint64_t context, std::span<const int> turn, bool saved) {
  const auto is_text = [&](int token) {
    return token >= 0 && token < tokenizer_.size() && !tokenizer_.is_special(token);
  };
  if (turn.empty() || !std::ranges::all_of(turn, is_text)) return;
  const auto entry = std::make_shared<Entry>();
  entry->tokens.assign(turn.begin(), turn.end());
  entry->saved = saved;
  entries_.put(key(context, turn), entry, turn.size_bytes());
}

bool ReplyMemory::recall(std::uint64_t context, std::span<const int> turn, std::vector<int>& prompt) {
  const std::shared_ptr<Entry> entry = entries_.find(key(context, turn)).value_or(nullptr);
  if (!entry) return false;
  prompt.insert(prompt.end(), entry->tokens.begin(), entry->tokens.end());
  if (file_ && !std::ranges::equal(entry->tokens, turn) && !entry->saved.exchange(true)) {
    file_->add(fmt::format("{} {}\n", context, fmt::join(entry->tokens, " ")));
  }
  return true;
}

/// If the client has changed the calls, what comes before them may still be the model's own.
void ReplyMemory::append_turn(std::uint64_t context, std::span<const int> turn, std::vector<int>& prompt) {
  if (tokenizer_.decode(turn.first(std::min(turn.size(), kAssistantLine.size()))).starts_with(kAssistantLine)) {
    if (recall(context, turn, prompt)) return;
    if (const auto head = before_calls(turn); recall(context, head, prompt)) turn = turn.subspan(head.size());
  }
  prompt.insert(prompt.end(), turn.begin(), turn.end());
}

void ReplyMemory::load(const std::filesystem::path& path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream numbers(line);
    Spelling turn;
    numbers >> turn.context;
    for (int token = 0; numbers >> token;) turn.tokens.push_back(token);
    put(turn.context, turn.tokens, true);
  }
}

}  // namespace tandem::api
