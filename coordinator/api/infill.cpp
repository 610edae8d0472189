#include "coordinator/api/infill.hpp"

#include <utility>

#include "coordinator/api/openai/openai.hpp"
#include "coordinator/api/routes.hpp"

namespace tandem::api {
namespace {

constexpr const char* kFimPrefix = "<|fim_prefix|>";
constexpr const char* kFimSuffix = "<|fim_suffix|>";
constexpr const char* kFimMiddle = "<|fim_middle|>";
constexpr const char* kFimPad = "<|fim_pad|>";
constexpr const char* kRepoName = "<|repo_name|>";
constexpr const char* kFileSeparator = "<|file_sep|>";

/// The reply of llama.cpp's /infill.
class InfillReply final : public ReplyFormat {
 public:
  InfillReply(const Field& body, std::string model_id)
      : ReplyFormat(random_id("infill-"), is_streamed(body)), model_id_(std::move(model_id)) {}

  [[nodiscard]] std::string heartbeat() const override { return http::kCommentHeartbeat; }
  void add_output(int /*choice*/, const engine::Output& output) override { text_ += output.text; }
  void end_choice(int /*choice*/, const engine::Finish& /*finish*/) override {}

  std::string take_events() override {
    return text_.empty() ? "" : frame(to_text({{"content", std::exchange(text_, {})}, {"stop", false}}));
  }

  std::string finish(const engine::Finish& finish) override {
    const char* stop_type = finish.reason == engine::FinishReason::kStopString ? "word" : "eos";
    Json last = {{"content", text_},
                 {"stop", true},
                 {"model", model_id_},
                 {"stop_type", finish.reason == engine::FinishReason::kLength ? "limit" : stop_type},
                 {"stopping_word", finish.stop_string},
                 {"truncated", false},
                 {"tokens_evaluated", finish.prompt_tokens},
                 {"tokens_cached", finish.cache.cached_tokens},
                 {"tokens_predicted", finish.completion_tokens},
                 {"timings", timings(finish)}};
    report_window(finish, last);
    return frame(to_text(last));
  }

  std::string fail(const Problem& problem) override { return frame(error_response(problem).body); }

 private:
  [[nodiscard]] std::string frame(const std::string& json) const {
    return streamed() ? "data: " + json + "\n\n" : json;
  }

  std::string model_id_;
  std::string text_;
};

}  // namespace

void ask_for_middle(const Gap& gap, const Tokenizer& tokenizer, engine::Request& request) {
  MarkedText prompt;
  const auto add = [&](const char* tag, const std::string& text) {
    if (tokenizer.find_token(tag) < 0) {
      throw BadRequest("this model", std::string("cannot fill in the middle: its vocabulary lacks ") + tag);
    }
    prompt.append(tag);
    prompt.append(text, AddedTokens::kNone);
  };
  if (!gap.other_files.empty()) {
    add(kRepoName, "project\n");
    for (const SourceFile& file : gap.other_files) add(kFileSeparator, file.name + "\n" + file.text);
    add(kFileSeparator, "current\n");
  }
  add(kFimPrefix, gap.prefix);
  add(kFimSuffix, gap.suffix);
  add(kFimMiddle, "");
  request.prompt = tokenizer.encode(prompt);
  request.stop.insert(request.stop.end(), {kFimPrefix, kFimSuffix, kFimMiddle, kFimPad, kRepoName, kFileSeparator});
}

void infill(const Exchange& exchange) {
  const Field& body = exchange.body;
  const ServedModel& model = exchange.model;
  // Editors send the line up to the cursor apart, as `prompt`.
  Gap gap{.prefix = body["input_prefix"].required_string() + body["prompt"].string().value_or(""),
          .suffix = body["input_suffix"].required_string()};
  for (const Field& file : body["input_extra"].items()) {
    gap.other_files.push_back({file["filename"].string().value_or("other"), file["text"].required_string()});
  }
  const GenerationFields fields{.max_tokens = body["n_predict"].present() ? "n_predict" : "max_tokens", .stop = "stop"};
  Job job{.request = read_generation(body, model, kPlainPreset, fields)};
  ask_for_middle(gap, model.tokenizer, job.request);
  generate(exchange, std::move(job), std::make_shared<InfillReply>(body, model.id));
}

}  // namespace tandem::api
