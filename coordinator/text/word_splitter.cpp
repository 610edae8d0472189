#include "coordinator/text/word_splitter.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "common/error.hpp"

namespace tandem {
namespace {

/// Qwen's pattern, with `\s` written as the Unicode property, because PCRE2's `\s` also takes U+180E.
constexpr std::string_view kPattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))"
                                      R"(|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+)"
                                      R"(|\p{N})"
                                      R"(| ?[^\p{White_Space}\p{L}\p{M}\p{N}]+[\r\n]*)"
                                      R"(|\p{White_Space}*[\r\n]+)"
                                      R"(|\p{White_Space}+(?!\P{White_Space}))"
                                      R"(|\p{White_Space}+)";

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<pcre2_code> compile_pattern() {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> pattern(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(kPattern.data()), kPattern.size(),
                                          PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED, &error, &offset, nullptr),
                            pcre2_code_free);
  if (!pattern) throw Error("the tokenizer needs PCRE2 10.40 or later, built with Unicode support");
  pcre2_jit_compile(pattern.get(), PCRE2_JIT_COMPLETE);  // Where this fails, PCRE2 interprets the pattern.
  return pattern;
}

}  // namespace

std::vector<std::string_view> split_words(std::string_view text) {
  static const Owned<pcre2_code> pattern = compile_pattern();
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const Owned<pcre2_match_context> context(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // The pattern backtracks once over a run of spaces, which may be longer than the default limit.
  pcre2_set_match_limit(context.get(), std::numeric_limits<std::uint32_t>::max());

  std::vector<std::string_view> words;
  for (std::size_t at = 0; at < text.size();) {
    const int result = pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                                   PCRE2_NO_UTF_CHECK, match.get(), context.get());
    if (result < 0) throw Error("cannot split the text into words: PCRE2 error " + std::to_string(result));
    const std::size_t end = pcre2_get_ovector_pointer(match.get())[1];
    words.push_back(text.substr(at, end - at));
    at = end;
  }
  return words;
}

}  // namespace tandem
