// Keeps the prefix cache valid across a reply that comes back as history.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/background_writer.hpp"
#include "common/lru_cache.hpp"
#include "coordinator/engine/request.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::api {

/// A model may spell a text with other tokens than the tokenizer would, and put other space around its tags than the
/// template does. The cache holds the model's spelling, so later prompts get that too. Any thread may call it.
class ReplyMemory {
 public:
  /// An assistant's turn, without the control tokens around it.
  struct Spelling {
    std::uint64_t context = 0;  ///< A hash of the prompt before it, as the tokenizer spells that.
    std::vector<int> tokens{};
  };

  /// With a folder, the spellings that prompts have needed outlast the server, as the cache in that folder does.
  explicit ReplyMemory(const Tokenizer& tokenizer, const std::filesystem::path& folder = {});

  /// Gives the earlier replies in a prompt the model's spelling. Returns the last turn, which the reply will complete.
  Spelling respell(std::vector<int>& prompt, std::vector<engine::PlacedPicture>& pictures);
  void remember(Spelling turn, std::span<const int> reply);

 private:
  struct Entry {
    std::vector<int> tokens;
    std::atomic<bool> saved;
  };

  [[nodiscard]] std::uint64_t key(std::uint64_t context, std::span<const int> turn) const;
  /// Up to and including the token that opens its first call. Empty if it has none.
  [[nodiscard]] std::span<const int> before_calls(std::span<const int> turn) const;
  void put(std::uint64_t context, std::span<const int> turn, bool saved);
  /// Appends the model's spelling of `turn` to `prompt`, and returns true, if it is known.
  bool recall(std::uint64_t context, std::span<const int> turn, std::vector<int>& prompt);
  void append_turn(std::uint64_t context, std::span<const int> turn, std::vector<int>& prompt);
  void load(const std::filesystem::path& path);

  const Tokenizer& tokenizer_;
  int call_start_;
  LruCache<std::uint64_t, std::shared_ptr<Entry>> entries_;
  std::optional<BackgroundWriter> file_;
};

}  // namespace tandem::api
