#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

struct TextAssets;

/// Which spellings of added tokens become those tokens. The others are encoded as ordinary text.
enum class AddedTokens : std::uint8_t {
  kNone,
  kTags,  ///< Those that are not special, such as <think> and <tool_call>.
  kAll,   ///< Also control tokens such as <|im_end|>, as Hugging Face does by default.
};

/// Text whose parts come from different authors, not all of whom may write control tokens.
struct MarkedText {
  struct Part {
    std::size_t end = 0;  ///< A byte offset; the part begins where the one before it ends.
    AddedTokens allowed = AddedTokens::kAll;
  };

  void append(std::string_view more, AddedTokens allowed = AddedTokens::kAll) {
    text += more;
    if (parts.empty() || parts.back().allowed != allowed) parts.push_back({.allowed = allowed});
    parts.back().end = text.size();
  }

  std::string text;
  std::vector<Part> parts;
};

/// Qwen's byte-level BPE with NFC, giving the ids of Hugging Face's `tokenizers`. Any number of threads may share one.
class Tokenizer {
 public:
  /// Throws Error if the vocabulary and the merges do not fit together.
  explicit Tokenizer(const TextAssets& assets);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  /// Invalid UTF-8 is read as U+FFFD.
  [[nodiscard]] std::vector<int> encode(std::string_view text, AddedTokens allowed = AddedTokens::kAll) const;
  /// Words run across the parts' borders, so text without a forbidden spelling gets the ids of the whole string.
  [[nodiscard]] std::vector<int> encode(const MarkedText& marked) const;
  /// Valid UTF-8, with U+FFFD where the tokens' bytes are not. Added tokens are spelled out.
  [[nodiscard]] std::string decode(std::span<const int> ids) const;

  /// Ids run from 0 to `size() - 1`.
  [[nodiscard]] int size() const;
  /// The token's raw bytes, which may be part of a character; an added token's spelling; nothing for an unknown id.
  [[nodiscard]] std::string_view token_bytes(int id) const;
  /// The id of the token with this spelling, such as <tool_call>, or -1 if the text is not one token.
  [[nodiscard]] int find_token(std::string_view spelling) const;
  /// Whether it is a control token such as <|im_end|>, which a reply does not show.
  [[nodiscard]] bool is_special(int id) const;

 private:
  struct Tables;
  std::unique_ptr<const Tables> tables_;
};

}  // namespace tandem
