// A worker with a toy model. It keeps its tokens in the pages it is given, and throws if a command breaks a rule.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "common/limits.hpp"
#include "coordinator/engine/vocabulary.hpp"
#include "coordinator/plan/memory_plan.hpp"

namespace tandem::engine {

inline constexpr int kToyTokens = 27;
inline constexpr int kToyLayers = 8;
inline constexpr int kToyStopToken = 26;
/// Under this seed, the logits after 100 tokens are not finite.
inline constexpr std::uint64_t kPoisonedSeed = 666;

/// The letters, then the stop token.
const Vocabulary& toy_vocabulary();
/// Mostly repeats what came 20 tokens before, so that lookups both hit and miss.
int toy_next_token(std::span<const int> tokens, std::uint64_t seed);
/// What is drawn when only the tokens that `allows` may be: `token`, or else the next one that is.
int toy_constrained_token(int token, const std::function<bool(int)>& allows);

inline constexpr int kToyMessageStart = 25;

class ScriptedWorker {
 public:
  /// Each index holds its token twice: as the model read it, and as the MTP layer did a step earlier.
  struct Page {
    std::vector<int> tokens = std::vector<int>(kPageTokens, -1);
    std::vector<int> mtp_tokens = tokens;
    std::vector<int> state{};  ///< In a page of a state: all tokens up to its checkpoint.
    bool has_mean_keys = false;
  };

  struct File {
    proto::DiskEntry entry;
    std::vector<Page> pages;
    bool damaged = false;
  };

  explicit ScriptedWorker(const plan::MemoryPlan& plan);

  proto::StepResult run(const proto::CommandBody& command);

  std::map<std::pair<std::uint64_t, bool>, File> disk;
  bool disk_is_full = false;
  int transfer_steps = 3;  ///< A transfer spoils its targets at once, and is carried out this many steps later.

 private:
  struct Slot {
    std::uint64_t seed = 0;
    std::vector<int> pages;
    int length = 0;              ///< Committed tokens.
    int pending = 0;             ///< Rows of the last round that would be right to commit.
    int next_token = -1;         ///< Once no row is pending.
    int anchor = 0;              ///< Of its last round.
    std::vector<int> samples{};  ///< Of the last round.
    int skipped_pages = 0;
    std::optional<std::vector<int>> history{};  ///< In a window: all its tokens, as its recurrent state knows them.
  };

  void apply(const proto::Measure& command);
  void apply(const proto::TimeForms& command);
  void apply(const proto::Check& command);
  void apply(const proto::Load& command);
  void apply(const proto::Configure& command);
  void apply(const proto::Open& command);
  void apply(const proto::Prefill& command);
  void apply(const proto::Round& command);
  void apply(const proto::RoundEntry& entry);
  void apply(const proto::Snapshot& command);
  void apply(const proto::Restore& command);
  void apply(const proto::Copy& command);
  void apply(const proto::Await& command);
  void apply(const proto::Ping& /*command*/) {}
  void apply(const proto::Repage& command);
  void advance_transfer();
  bool carry_out(const proto::Move& move);
  std::vector<Page>& pages_in(proto::Tier tier) { return tier == proto::Tier::kGpu ? pages_ : host_pages_; }

  void add_pages(int slot, const std::vector<int>& pages, int tokens_to_cover);
  void require_pages_in_order(int slot);
  void commit(int slot, int keep, bool may_drop);
  Page& page_at(int slot, int position);
  int& cell(int slot, int position);
  void require_mtp_entries(int slot);
  void write_mtp(int slot, int position, int token);
  std::vector<int> read(int slot);
  void write(int slot, std::span<const int> tokens);

  plan::MemoryPlan plan_;
  std::map<int, Slot> slots_;
  std::vector<Page> pages_;
  std::vector<Page> host_pages_;
  std::optional<std::array<int, 3>> paused_;  ///< A chunk's slot, position and next layer.
  std::optional<proto::Copy> transfer_;
  int transfer_steps_left_ = 0;
  std::vector<int> failed_moves_;
  proto::StepResult result_;
};

}  // namespace tandem::engine
