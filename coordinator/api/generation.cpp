#include "coordinator/api/generation.hpp"

#include <spdlog/spdlog.h>

#include <mutex>
#include <utility>
#include <variant>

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

/// Owned by the engine's sink. Only `open` is also called from another thread.
class Relay {
 public:
  Relay(std::unique_ptr<ReplyFormat> format, std::shared_ptr<http::Responder> responder)
      : format_(std::move(format)), responder_(std::move(responder)) {}
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  ~Relay() {
    if (unfinished_) spdlog::info("{}: cancelled, because its connection closed", format_->id());
  }

  /// The request is accepted. Its first event may come before `submit` returns, so both report that.
  void open() {
    std::call_once(opened_, [this] {
      unfinished_ = true;
      if (format_->streamed()) responder_->begin_stream();
      stream_news();
    });
  }

  void operator()(const engine::PromptScores& scores) {
    format_->add_scores(scores);
    stream_news();
  }

  void operator()(const engine::Output& output) {
    format_->add_output(output);
    stream_news();
  }

  void operator()(const engine::Finish& finish) {
    close(200, format_->finish(finish));
    spdlog::info("{}: {}", format_->id(), describe(finish));
    explain_miss(format_->id(), finish);
  }

  void operator()(const engine::Failure& failure) {
    close(500, format_->fail(failure.message));
    spdlog::error("{}: {}", format_->id(), failure.message);
  }

 private:
  void stream_news() {
    if (format_->streamed()) responder_->write(format_->take_events());
  }

  void close(int status, std::string last) {
    unfinished_ = false;
    if (format_->streamed()) {
      responder_->write(std::move(last));
      responder_->end_stream();
    } else {
      responder_->send({.status = status, .body = std::move(last)});
    }
  }

  std::unique_ptr<ReplyFormat> format_;
  std::shared_ptr<http::Responder> responder_;
  std::once_flag opened_;
  bool unfinished_ = false;
};

/// Coding agents compact their history when they read these very words, and take both numbers from them.
engine::Refusal overflow(std::size_t prompt_tokens, std::size_t window) {
  const std::size_t most = prompt_tokens == window ? window - 1 : window;  // The reply needs a token too.
  return {engine::Refusal::Reason::kContextTooLong,
          fmt::format("prompt is too long: {} tokens > {} maximum (maximum context length is {} tokens)", prompt_tokens,
                      most, window)};
}

engine::RequestId submit(const ServedModel& model, engine::Request request, engine::EventSink sink) {
  const std::size_t prompt_tokens = request.prompt.size();
  try {
    return model.engine.submit(std::move(request), std::move(sink));
  } catch (const engine::Refusal& refusal) {
    if (refusal.reason() != engine::Refusal::Reason::kContextTooLong) throw;
    throw overflow(prompt_tokens, model.cluster.memory.max_context);
  }
}

}  // namespace

void generate(const ServedModel& model, engine::Request request, std::unique_ptr<ReplyFormat> format,
              const std::shared_ptr<http::Responder>& responder) {
  const auto relay = std::make_shared<Relay>(std::move(format), responder);
  const engine::RequestId id = submit(model, std::move(request), [relay](const engine::Event& event) {
    relay->open();
    std::visit(*relay, event);
  });
  relay->open();
  responder->on_departure([cancel = model.engine.cancel, id] { cancel(id); });
}

double per_second(int count, double milliseconds) { return milliseconds > 0 ? 1000 * count / milliseconds : 0; }

double generated_per_second(const engine::Finish& finish) {
  return per_second(std::max(finish.completion_tokens - 1, 0), finish.completion_ms);
}

}  // namespace tandem::api
