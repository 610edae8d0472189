#include "coordinator/api/generation.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>
#include <mutex>
#include <random>
#include <utility>
#include <variant>

#include "coordinator/api/no_effect.hpp"
#include "coordinator/api/request_log.hpp"

namespace tandem::api {
namespace {

std::string describe(const engine::Finish& finish) {
  std::string line =
      fmt::format("{} prompt tokens, {} cached and {} read at {:.0f}/s, {} generated at {:.1f}/s", finish.prompt_tokens,
                  finish.cache.cached_tokens, finish.read_tokens(), per_second(finish.read_tokens(), finish.prompt_ms),
                  finish.completion_tokens, generated_per_second(finish));
  if (finish.drafted_tokens > 0)
    line += fmt::format(", {} of {} drafts kept", finish.accepted_drafts, finish.drafted_tokens);
  return line + (finish.reason == engine::FinishReason::kLength ? ", cut at the limit" : "");
}

/// Tells where a client's prompts change from one request to the next.
void explain_miss(const std::string& id, const engine::Finish& finish) {
  constexpr int kLongPrompt = 1024;
  const engine::CacheUse& cache = finish.cache;
  if (finish.prompt_tokens < kLongPrompt || cache.cached_tokens >= finish.read_tokens() || cache.shared_tokens == 0)
    return;
  spdlog::info("{}: most of the prompt was not cached; it leaves the closest cached one at token {}{}", id,
               cache.shared_tokens, cache.message > 0 ? fmt::format(", in message {}", cache.message) : "");
}

/// A prompt counts once, however many choices it has.
void add_choice(engine::Finish& total, const engine::Finish& choice, bool with_prompt) {
  if (with_prompt) {
    total.prompt_tokens += choice.prompt_tokens;
    total.prompt_ms += choice.prompt_ms;
    total.cache = {total.cache.cached_tokens + choice.cache.cached_tokens, choice.cache.shared_tokens,
                   choice.cache.message};
    total.retrieved_tokens += choice.retrieved_tokens;
  }
  total.reason = choice.reason;
  total.stop_string = choice.stop_string;
  total.windowed = total.windowed || choice.windowed;
  total.completion_tokens += choice.completion_tokens;
  total.reasoning_tokens += choice.reasoning_tokens;
  total.drafted_tokens += choice.drafted_tokens;
  total.accepted_drafts += choice.accepted_drafts;
  total.completion_ms = std::max(total.completion_ms, choice.completion_ms);
}

/// Owned by the engine's sinks.
class Relay {
 public:
  Relay(const ServedModel& model, const Job& job, std::shared_ptr<ReplyFormat> format,
        std::shared_ptr<http::Responder> responder)
      : log_(model.request_log),
        finished_(model.finished),
        thinking_(job.thinking),
        on_reply_(job.on_reply),
        format_(std::move(format)),
        responder_(std::move(responder)),
        choices_per_prompt_(format_->choices() / static_cast<int>(job.batch.size())),
        running_(format_->choices()),
        replies_(running_) {
    if (log_ && log_->keeps_text()) texts_ = {model.tokenizer.decode(job.batch.front()), ""};
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  ~Relay() {
    if (state_ != State::kOpen) return;
    spdlog::info("{}: cancelled, because its connection closed", format_->id());
    record("cancelled");
  }

  /// Every choice is accepted, and `cancel` ends them all.
  void open(std::function<void()> cancel) {
    const std::scoped_lock lock(mutex_);
    cancel_ = std::move(cancel);
    state_ = State::kOpen;
    if (format_->streamed()) responder_->begin_stream(format_->heartbeat());
    send_events();
    for (const auto& [choice, event] : std::exchange(early_, {})) dispatch(choice, event);
  }

  void receive(int choice, engine::Event event) {
    const std::scoped_lock lock(mutex_);
    if (state_ == State::kSubmitting) {
      early_.emplace_back(choice, std::move(event));
    } else {
      dispatch(choice, event);
    }
  }

 private:
  enum class State : std::uint8_t { kSubmitting, kOpen, kClosed };

  /// Of the first choice, as the model read and wrote them.
  struct Texts {
    std::string prompt;
    std::string reply;
  };

  void dispatch(int choice, const engine::Event& event) {
    try {
      if (state_ == State::kOpen) std::visit([&](const auto& news) { handle(choice, news); }, event);
    } catch (const std::bad_alloc&) {
      // Wording the failure might take as much again. Without its responder, the client gets a 500 or a cut stream.
      state_ = State::kClosed;
      responder_.reset();
      cancel_();
      spdlog::error("{}: the server has too little memory for this reply", format_->id());
    }
  }

  void handle(int choice, const engine::PromptScores& scores) {
    format_->add_scores(choice, scores);
    send_events();
  }

  void handle(int choice, const engine::Output& output) {
    if (texts_ && choice == 0) texts_->reply += output.text;
    for (const engine::Sample& sample : output.tokens) replies_[choice].push_back(sample.token);
    format_->add_output(choice, output);
    send_events();
  }

  void handle(int choice, const engine::Finish& finish) {
    if (on_reply_) on_reply_(replies_[choice]);
    format_->end_choice(choice, finish);
    send_events();
    add_choice(total_ ? *total_ : total_.emplace(), finish, choice % choices_per_prompt_ == 0);
    if (--running_ > 0) return;
    record(total_->reason == engine::FinishReason::kLength ? "length" : "stop");
    close(200, format_->finish(*total_));
    spdlog::info("{}: {}, thinking {}", format_->id(), describe(*total_), thinking_);
    explain_miss(format_->id(), *total_);
  }

  void handle(int /*choice*/, const engine::Failure& failure) {
    record(failure.overloaded ? "overloaded" : "failed");
    const Problem problem{.status = failure.overloaded ? 503 : 500,
                          .message = failure.message,
                          .code = failure.overloaded ? "server_is_overloaded" : ""};
    close(problem.status, format_->fail(problem));
    spdlog::error("{}: {}", format_->id(), failure.message);
    if (--running_ > 0) cancel_();
  }

  void send_events() {
    if (format_->streamed()) responder_->write(format_->take_events());
  }

  void close(int status, std::string last) {
    state_ = State::kClosed;
    if (format_->streamed()) {
      responder_->write(std::move(last));
      responder_->end_stream();
    } else {
      responder_->send({.status = status, .body = std::move(last)});
    }
  }

  void record(const char* outcome) const {
    Json line = {{"time", std::time(nullptr)},
                 {"id", format_->id()},
                 {"stream", format_->streamed()},
                 {"thinking", thinking_},
                 {"outcome", outcome}};
    if (total_) {
      line.update({{"prompt_tokens", total_->prompt_tokens},
                   {"cached_tokens", total_->cache.cached_tokens},
                   {"shared_tokens", total_->cache.shared_tokens},
                   {"changed_message", total_->cache.message},
                   {"completion_tokens", total_->completion_tokens},
                   {"drafted_tokens", total_->drafted_tokens},
                   {"accepted_drafts", total_->accepted_drafts},
                   {"prompt_ms", total_->prompt_ms},
                   {"completion_ms", total_->completion_ms}});
    }
    finished_->add(line);
    if (!log_) return;
    if (texts_) line.update({{"prompt", texts_->prompt}, {"reply", texts_->reply}});
    log_->append(to_text(line));
  }

  std::shared_ptr<RequestLog> log_;
  std::shared_ptr<FinishedRequests> finished_;
  std::string thinking_;
  std::function<void(std::span<const int>)> on_reply_;
  std::shared_ptr<ReplyFormat> format_;
  std::shared_ptr<http::Responder> responder_;
  int choices_per_prompt_;

  std::mutex mutex_;
  State state_ = State::kSubmitting;
  std::vector<std::pair<int, engine::Event>> early_;  ///< These came while a later choice could still be refused.
  std::function<void()> cancel_;
  int running_;
  std::vector<std::vector<int>> replies_;  ///< The tokens of each choice.
  std::optional<engine::Finish> total_;
  std::optional<Texts> texts_;
};

}  // namespace

void generate(const Exchange& exchange, Job job, std::shared_ptr<ReplyFormat> format) {
  const ServedModel& model = exchange.model;
  const std::shared_ptr<http::Responder>& responder = exchange.responder;
  for (const std::string& field : exchange.body.unread()) {
    if (field != "model") log_no_effect("field", field);
  }
  if (job.batch.empty()) job.batch.push_back(std::exchange(job.request.prompt, {}));
  const int choices = format->choices();
  if (choices > model.defaults.max_choices.value_or(choices)) {
    throw BadRequest("n", fmt::format("{} choices are more than the {} that this server holds at once; ask for fewer, "
                                      "or raise --max-pending-requests",
                                      choices, *model.defaults.max_choices));
  }
  const int each = choices / static_cast<int>(job.batch.size());
  const auto relay = std::make_shared<Relay>(model, job, std::move(format), responder);
  const auto ids = std::make_shared<std::vector<engine::RequestId>>();
  const auto cancel_all = [ids, cancel = model.engine.cancel] { std::ranges::for_each(*ids, cancel); };
  try {
    for (int choice = 0; choice < choices; ++choice) {
      engine::Request request = job.request;
      request.prompt = job.batch[choice / each];
      request.sampling.seed += choice % each;
      if (job.constraints) request.constraint = job.constraints();
      ids->push_back(model.engine.submit(std::move(request), std::bind_front(&Relay::receive, relay, choice)));
    }
  } catch (const std::exception&) {
    cancel_all();
    throw;
  }
  relay->open(cancel_all);
  responder->on_departure(cancel_all);
}

void report_window(const engine::Finish& finish, Json& reply) {
  if (finish.windowed) reply["kvmem"] = {{"windowed", true}, {"retrieved_tokens", finish.retrieved_tokens}};
}

std::uint64_t random_bits() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

std::string random_id(std::string_view prefix) { return fmt::format("{}{:016x}", prefix, random_bits()); }

double per_second(int count, double milliseconds) { return milliseconds > 0 ? 1000 * count / milliseconds : 0; }

double generated_per_second(const engine::Finish& finish) {
  return per_second(std::max(finish.completion_tokens - 1, 0), finish.completion_ms);
}

}  // namespace tandem::api
