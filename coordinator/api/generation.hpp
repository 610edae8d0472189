// One request's way from the engine to the client, whatever the protocol.
#pragma once

#include <memory>
#include <string>

#include "common/http/message.hpp"
#include "coordinator/api/served_model.hpp"
#include "coordinator/engine/request.hpp"

namespace tandem::api {

/// A protocol's wording of a reply. It collects what the engine produces until that is taken.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  [[nodiscard]] virtual const std::string& id() const = 0;
  [[nodiscard]] virtual bool streamed() const = 0;

  virtual void add_scores(const engine::PromptScores& /*scores*/) {}
  virtual void add_output(const engine::Output& output) = 0;

  /// Server-sent events for what is new, possibly none. The first call comes before anything is added.
  virtual std::string take_events() = 0;
  /// The stream's last events, or the whole body if it is not streamed.
  virtual std::string finish(const engine::Finish& finish) = 0;
  virtual std::string fail(const std::string& message) = 0;
};

/// Submits the request and returns; the reply follows from the engine's thread, and ends with one line in the log.
/// A client that leaves cancels it. Throws engine::Refusal, in which case nothing has been sent.
void generate(const ServedModel& model, engine::Request request, std::unique_ptr<ReplyFormat> format,
              const std::shared_ptr<http::Responder>& responder);

/// `count` things in `milliseconds`, as a rate. No time gives 0.
double per_second(int count, double milliseconds);
/// Leaves out the first token, whose time is the prompt's.
double generated_per_second(const engine::Finish& finish);

}  // namespace tandem::api
