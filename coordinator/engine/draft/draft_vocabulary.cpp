#include "coordinator/engine/draft/draft_vocabulary.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>

#include "coordinator/text/bpe.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::engine {
namespace {

enum Script : std::uint8_t { kAscii, kHan, kOther, kEssential };

/// Each script's share of the rows. docs/performance.md gives the coverage that these reach.
constexpr std::array<double, 3> kShares{0.63, 0.30, 0.07};

/// Single bytes and parts of characters can spell anything, and punctuation and symbols serve every language.
Script script_of(std::string_view bytes) {
  if (bytes.size() == 1 || to_valid_utf8(bytes) != bytes) return kEssential;
  const auto* const lead = std::ranges::find_if(bytes, [](unsigned char byte) { return byte >= 0x80; });
  if (lead == bytes.end()) return kAscii;
  // UTF-8 sorts as code points do.
  const auto within = [rest = std::string_view(lead, bytes.end())](std::string_view first, std::string_view end) {
    return rest >= first && rest < end;
  };
  if (within("\u4e00", "\ua000")) return kHan;
  const bool is_symbol = within("\u2000", "\u3041") || within("\uff00", "\ufff0") || within("\U0001f000", "\U00020000");
  return is_symbol ? kEssential : kOther;
}

}  // namespace

std::vector<int> choose_draft_vocabulary(const TextAssets& text, int size) {
  if (!text.draft_tokens.empty()) return text.draft_tokens;
  std::vector<int> ids(text.tokens.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (std::ssize(ids) <= size) return ids;

  // Ids follow frequency within a script but not across scripts: in Qwen3.5 the commonest Chinese character comes
  // after 95,000 other tokens. So the scripts are dealt out side by side, each at the pace of its share.
  std::vector<double> turn(ids.size());
  std::array<int, kShares.size()> dealt{};
  for (const int id : ids) {
    const Script script = script_of(from_byte_alphabet(text.tokens[id]));
    turn[id] = script == kEssential ? 0 : ++dealt[script] / kShares[script];
  }
  for (const AddedToken& added : text.added) turn[added.id] = -1;

  std::ranges::stable_sort(ids, {}, [&](int id) { return turn[id]; });
  ids.resize(size);
  std::ranges::sort(ids);
  return ids;
}

}  // namespace tandem::engine
