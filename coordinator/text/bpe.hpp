// Byte-pair encoding: from a word's bytes to its tokens.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

struct TextAssets;

/// The bytes that a token in GPT-2's printable alphabet stands for. A spelling outside the alphabet stands for itself.
std::string from_byte_alphabet(std::string_view spelling);

class MergeTable {
 public:
  struct Merge {
    int rank = -1;  ///< Lower ranks merge first; -1 means that the pair does not merge.
    int token = 0;
  };

  /// Throws Error if a byte or a merge has no token.
  explicit MergeTable(const TextAssets& assets);

  [[nodiscard]] int byte_token(char byte) const { return byte_tokens_[static_cast<unsigned char>(byte)]; }
  [[nodiscard]] Merge find(int left, int right) const { return slots_[slot_of(left, right)].merge; }

 private:
  struct Slot {
    int left = 0;
    int right = 0;
    Merge merge;
  };

  /// The pair's slot, or the free one that it would take.
  [[nodiscard]] std::size_t slot_of(int left, int right) const;

  std::array<int, 256> byte_tokens_{};
  std::vector<Slot> slots_;  ///< A hash table with linear probing: a power of two long, and at most half full.
};

/// Merges the pair of lowest rank, the leftmost among equals, until none is left: O(n log n) in the word's length.
/// It keeps its buffers from word to word, so each thread needs its own.
class WordEncoder {
 public:
  explicit WordEncoder(const MergeTable& table) : table_(table) {}

  /// Appends the word's tokens to `ids`.
  void encode(std::string_view word, std::vector<int>& ids);

 private:
  /// A node of a linked list, stored at the offset of its first byte.
  struct Symbol {
    int token;
    int previous;             ///< -1 at the word's start.
    int next;                 ///< The word's length at its end.
    MergeTable::Merge merge;  ///< With the next symbol.
  };

  void offer_merge(int at);
  void apply_merge(int at);

  const MergeTable& table_;
  std::vector<Symbol> symbols_;
  std::vector<std::uint64_t> heap_;  ///< `rank << 32 | offset`, smallest on top. Some entries are out of date.
};

}  // namespace tandem
