#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/call_parser.hpp"
#include "coordinator/text/reasoning_splitter.hpp"
#include "coordinator/text/reply.hpp"

namespace tandem {

/// Turns generated text into reasoning, text and tool calls as it arrives, with the same blocks however it is cut up.
/// If the pieces are whole characters, so are the deltas.
class OutputParser {
 public:
  OutputParser(bool starts_in_reasoning, CallRules rules) : splitter_(starts_in_reasoning), calls_(std::move(rules)) {}

  void push(std::string_view text);
  void finish(Ending ending);

  [[nodiscard]] const std::vector<Block>& blocks() const { return reply_.blocks(); }
  [[nodiscard]] bool has_events() const { return reply_.has_events(); }
  std::vector<BlockEvent> take_events() { return reply_.take_events(); }

 private:
  void add_reasoning(std::string_view text);
  void release_reasoning(std::size_t size);
  [[nodiscard]] bool holds_only_calls() const;

  ReasoningSplitter splitter_;
  CallParser calls_;
  Reply reply_;

  // A call inside reasoning is real only if the turn ends on it, so it is held until something else follows.
  std::string held_;
  std::size_t scanned_ = 0;
  bool holds_call_ = false;
};

}  // namespace tandem
