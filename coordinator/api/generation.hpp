// One request's way from the engine to the client, whatever the protocol.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/http/message.hpp"
#include "coordinator/api/errors.hpp"
#include "coordinator/api/exchange.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"
#include "coordinator/engine/request.hpp"

namespace tandem::api {

struct Job {
  engine::Request request;
  std::string thinking = "off";             ///< For the logs: off, on or the effort.
  grammar::ConstraintSource constraints{};  ///< Null if the reply is free.
  /// Prompts that take the request's place in turn, with an equal share of the choices each.
  std::vector<std::vector<int>> batch{};
  /// Gets each choice's tokens at its end, before the client does.
  std::function<void(std::span<const int>)> on_reply{};
};

/// A protocol's wording of a reply. It collects what the engine produces until that is taken.
class ReplyFormat {
 public:
  ReplyFormat(std::string id, bool streamed) : id_(std::move(id)), streamed_(streamed) {}
  virtual ~ReplyFormat() = default;

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] bool streamed() const { return streamed_; }
  /// The request runs once for each, with seeds that count up.
  [[nodiscard]] virtual int choices() const { return 1; }
  /// What keeps this protocol's clients waiting on a silent stream.
  [[nodiscard]] virtual std::string heartbeat() const = 0;

  virtual void add_scores(int /*choice*/, const engine::PromptScores& /*scores*/) {}
  virtual void add_output(int choice, const engine::Output& output) = 0;
  virtual void end_choice(int choice, const engine::Finish& finish) = 0;

  /// Server-sent events for what is new, possibly none. A stream takes them first of all, and after each addition.
  virtual std::string take_events() = 0;
  /// The stream's last events, or the whole body if it is not streamed. `finish` sums up the choices.
  virtual std::string finish(const engine::Finish& finish) = 0;
  virtual std::string fail(const Problem& problem) = 0;

 private:
  std::string id_;
  bool streamed_;
};

/// Submits the job and returns; the reply follows from the engine's thread, and ends with one line in the logs.
/// A client that leaves cancels it. Throws engine::Refusal, in which case nothing has been sent.
/// The fields of the body that have not been read by now are logged as having no effect.
void generate(const Exchange& exchange, Job job, std::shared_ptr<ReplyFormat> format);

/// Adds the member `kvmem` to a reply for which attention did not see the whole context.
void report_window(const engine::Finish& finish, Json& reply);

std::uint64_t random_bits();
std::string random_id(std::string_view prefix);

/// `count` things in `milliseconds`, as a rate. No time gives 0.
double per_second(int count, double milliseconds);
/// Leaves out the first token, whose time is the prompt's.
double generated_per_second(const engine::Finish& finish);

}  // namespace tandem::api
