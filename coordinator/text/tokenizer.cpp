#include "coordinator/text/tokenizer.hpp"

#include <algorithm>
#include <bitset>
#include <functional>
#include <iterator>
#include <unordered_map>

#include "common/error.hpp"
#include "common/model/model_file.hpp"
#include "coordinator/text/bpe.hpp"
#include "coordinator/text/nfc.hpp"
#include "coordinator/text/passage_cache.hpp"
#include "coordinator/text/utf8.hpp"
#include "coordinator/text/word_splitter.hpp"

namespace tandem {
namespace {

/// Text and tokens together take about 8 bytes a token, so this holds 16 conversations of 262,144 tokens.
constexpr std::size_t kPassageCacheBytes = 32UL << 20U;

/// Encodes the text between added tokens. It remembers where in `ids` each word went, as most words come again.
class TextEncoder {
 public:
  TextEncoder(const MergeTable& merges, PassageCache& passages, std::vector<int>& ids)
      : words_(merges), passages_(passages), ids_(ids) {}

  void encode(std::string_view bytes) {
    if (bytes.empty() || passages_.recall(bytes, ids_)) return;
    const std::size_t begin = ids_.size();
    const std::string text = to_nfc(to_valid_utf8(bytes));
    for (const std::string_view word : split_words(text)) encode_word(word);
    passages_.remember(bytes, std::span(ids_).subspan(begin));
  }

 private:
  static constexpr std::size_t kMaxRemembered = 1U << 16U;

  struct Span {
    std::size_t begin;
    std::size_t end;
  };
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void encode_word(std::string_view word) {
    if (const auto found = seen_.find(word); found != seen_.end()) {
      for (std::size_t at = found->second.begin; at < found->second.end; ++at) ids_.push_back(ids_[at]);
      return;
    }
    const std::size_t begin = ids_.size();
    words_.encode(word, ids_);
    if (seen_.size() == kMaxRemembered) seen_.clear();
    seen_.emplace(word, Span{begin, ids_.size()});
  }

  WordEncoder words_;
  PassageCache& passages_;
  std::vector<int>& ids_;
  std::unordered_map<std::string, Span, Hash, std::equal_to<>> seen_;
};

}  // namespace

struct Tokenizer::Tables {
  explicit Tables(const TextAssets& assets) : merges(assets), special(assets.tokens.size()) {
    bytes.reserve(assets.tokens.size());
    for (const std::string& token : assets.tokens) bytes.push_back(from_byte_alphabet(token));
    for (const auto [id, is_special] : assets.added) {
      if (!has(id) || assets.tokens[id].empty()) {
        throw Error("the model's added token " + std::to_string(id) +
                    " has no spelling; download or convert the model again");
      }
      bytes[id] = assets.tokens[id];
      special[id] = is_special;
      added.push_back(id);
      begins_added.set(static_cast<unsigned char>(bytes[id][0]));
    }
    std::ranges::sort(added, std::greater{}, [this](int id) { return bytes[id].size(); });
  }

  [[nodiscard]] bool has(int id) const { return id >= 0 && id < std::ssize(bytes); }

  /// The longest allowed added token that `text` starts with, or -1.
  [[nodiscard]] int added_at_start(std::string_view text, AddedTokens allowed) const {
    if (allowed == AddedTokens::kNone || !begins_added[static_cast<unsigned char>(text[0])]) return -1;
    for (const int id : added) {
      if (text.starts_with(bytes[id]) && (allowed == AddedTokens::kAll || !special[id])) return id;
    }
    return -1;
  }

  [[nodiscard]] std::vector<int> encode(std::string_view text, std::span<const MarkedText::Part> parts) const {
    std::vector<int> ids;
    TextEncoder encoder(merges, passages, ids);
    std::size_t encoded = 0;
    std::size_t at = 0;
    for (const auto [end, allowed] : parts) {
      while (at < end) {
        const int id = added_at_start(text.substr(at, end - at), allowed);
        if (id < 0) {
          ++at;
          continue;
        }
        encoder.encode(text.substr(encoded, at - encoded));
        ids.push_back(id);
        at += bytes[id].size();
        encoded = at;
      }
    }
    encoder.encode(text.substr(encoded));
    return ids;
  }

  MergeTable merges;
  std::vector<std::string> bytes;  ///< By id.
  std::vector<bool> special;       ///< By id.
  std::vector<int> added;          ///< Longest spelling first.
  std::bitset<256> begins_added;   ///< By first byte.
  mutable PassageCache passages{kPassageCacheBytes};
};

Tokenizer::Tokenizer(const TextAssets& assets) : tables_(std::make_unique<Tables>(assets)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<int> Tokenizer::encode(std::string_view text, AddedTokens allowed) const {
  const MarkedText::Part whole{.end = text.size(), .allowed = allowed};
  return tables_->encode(text, {&whole, 1});
}

std::vector<int> Tokenizer::encode(const MarkedText& marked) const {
  return tables_->encode(marked.text, marked.parts);
}

std::string Tokenizer::decode(std::span<const int> ids) const {
  std::string bytes;
  for (const int id : ids) bytes += token_bytes(id);
  return to_valid_utf8(bytes);
}

int Tokenizer::size() const { return static_cast<int>(tables_->bytes.size()); }

std::string_view Tokenizer::token_bytes(int id) const {
  return tables_->has(id) ? std::string_view(tables_->bytes[id]) : std::string_view();
}

int Tokenizer::find_token(std::string_view spelling) const {
  const std::vector<int> ids = encode(spelling);
  return ids.size() == 1 ? ids.front() : -1;
}

bool Tokenizer::is_special(int id) const { return tables_->has(id) && tables_->special[id]; }

}  // namespace tandem
