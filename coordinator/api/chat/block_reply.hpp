#pragma once

#include <string>
#include <utility>

#include "coordinator/api/chat/chat.hpp"
#include "coordinator/api/generation.hpp"
#include "coordinator/api/json.hpp"

namespace tandem::api {

/// A reply whose stream is named events that open, fill and close one block after another.
class BlockReply : public ReplyFormat {
 public:
  BlockReply(const Field& body, const char* id_prefix, OutputParser parser)
      : ReplyFormat(random_id(id_prefix), is_streamed(body)), parser_(std::move(parser)) {}

  void add_output(int /*choice*/, const engine::Output& output) override { parser_.push(output.text); }
  void end_choice(int /*choice*/, const engine::Finish& finish) final { cause_ = end_turn(parser_, finish); }

  std::string take_events() final {
    std::string events = std::exchange(opened_, true) ? "" : open_stream();
    for (const BlockEvent& event : parser_.take_events()) {
      const Block& block = blocks()[event.block];
      if (event.step == BlockEvent::Step::kBegin) events += begin_block(event.block, block);
      if (event.step == BlockEvent::Step::kDelta) events += fill_block(event.block, block, event.delta);
      if (event.step == BlockEvent::Step::kEnd) events += end_block(event.block, block);
    }
    return events;
  }

 protected:
  static std::string named_event(const std::string& type, const Json& members = Json::object()) {
    Json data = {{"type", type}};
    data.update(members);
    return "event: " + type + "\ndata: " + to_text(data) + "\n\n";
  }

  [[nodiscard]] const std::vector<Block>& blocks() const { return parser_.blocks(); }
  [[nodiscard]] StopCause cause() const { return cause_; }

 private:
  virtual std::string open_stream() = 0;
  virtual std::string begin_block(std::size_t index, const Block& block) = 0;
  virtual std::string fill_block(std::size_t index, const Block& block, const std::string& delta) = 0;
  virtual std::string end_block(std::size_t index, const Block& block) = 0;

  OutputParser parser_;
  StopCause cause_ = StopCause::kEndOfTurn;
  bool opened_ = false;
};

}  // namespace tandem::api
