// A reply as every protocol sees it: a row of blocks, and the events that build it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tandem {

struct Block {
  enum class Kind : std::uint8_t { kReasoning, kText, kCall };

  Kind kind = Kind::kText;
  std::string name{};  ///< A call's tool.
  std::string text{};  ///< For a call, its arguments, which are a JSON object once it is complete.
  bool complete = false;
};

/// Blocks never overlap. Only a call that was cut off has no kEnd, and it is the last block.
struct BlockEvent {
  enum class Step : std::uint8_t { kBegin, kDelta, kEnd };

  Step step = Step::kBegin;
  std::size_t block = 0;
  std::string delta{};
};

class Reply {
 public:
  /// Continues the open block if it is of that kind.
  void write(Block::Kind kind, std::string_view text) {
    if (text.empty()) return;
    if (!open() || blocks_.back().kind != kind) begin(kind);
    blocks_.back().text += text;
    if (events_.empty() || events_.back().step != BlockEvent::Step::kDelta) note(BlockEvent::Step::kDelta);
    events_.back().delta += text;
  }

  void begin(Block::Kind kind, std::string_view name = {}) {
    end();
    blocks_.push_back({.kind = kind, .name = std::string(name)});
    note(BlockEvent::Step::kBegin);
  }

  void end() {
    if (!open()) return;
    blocks_.back().complete = true;
    note(BlockEvent::Step::kEnd);
  }

  [[nodiscard]] bool open() const { return !blocks_.empty() && !blocks_.back().complete; }
  [[nodiscard]] const std::vector<Block>& blocks() const { return blocks_; }
  [[nodiscard]] bool has_events() const { return !events_.empty(); }
  std::vector<BlockEvent> take_events() { return std::exchange(events_, {}); }

 private:
  void note(BlockEvent::Step step) { events_.push_back({.step = step, .block = blocks_.size() - 1}); }

  std::vector<Block> blocks_;
  std::vector<BlockEvent> events_;
};

}  // namespace tandem
