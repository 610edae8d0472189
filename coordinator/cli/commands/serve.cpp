#include "coordinator/cli/commands/serve.hpp"

#include <spdlog/spdlog.h>

#include <atomic>
#include <thread>

#include "common/log.hpp"
#include "common/model/model_file.hpp"
#include "common/os/signals.hpp"
#include "coordinator/api/chat/efforts.hpp"
#include "coordinator/api/request_log.hpp"
#include "coordinator/api/service.hpp"
#include "coordinator/cli/commands/exit_deadline.hpp"
#include "coordinator/cli/commands/model_setup.hpp"
#include "coordinator/cli/commands/stats_log.hpp"
#include "coordinator/cli/commands/summary.hpp"
#include "coordinator/engine/engine.hpp"
#include "coordinator/media/reader.hpp"
#include "coordinator/web/panel.hpp"

namespace tandem::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kFlushPeriod{3};  ///< For the last bytes to reach the clients.
constexpr std::chrono::seconds kSavePeriod{15};  ///< For the cache to reach the disk.
constexpr std::chrono::seconds kExitPeriod{5};   ///< For threads to end and workers to release their cards.

engine::Vocabulary reply_vocabulary(const Tokenizer& tokenizer, const TextAssets& text) {
  engine::Vocabulary vocabulary{.token_bytes = {}, .stop_tokens = text.stop_tokens};
  vocabulary.token_bytes.reserve(tokenizer.size());
  for (int id = 0; id < tokenizer.size(); ++id) {
    vocabulary.token_bytes.emplace_back(tokenizer.is_special(id) ? "" : tokenizer.token_bytes(id));
    if (tokenizer.is_special(id) && tokenizer.token_bytes(id) == "<|im_start|>") vocabulary.message_start = id;
  }
  vocabulary.encode = [&tokenizer](std::string_view listing) { return tokenizer.encode(listing, AddedTokens::kTags); };
  return vocabulary;
}

api::EngineLink link_to(engine::Engine& engine) {
  return {.submit = std::bind_front(&engine::Engine::submit, &engine),
          .cancel = std::bind_front(&engine::Engine::cancel, &engine),
          .accepting = std::bind_front(&engine::Engine::accepting, &engine),
          .activity = std::bind_front(&engine::Engine::activity, &engine)};
}

/// Null without --vision.
std::shared_ptr<media::Reader> make_media_reader(const ServeOptions& options) {
  if (options.cluster.model.vision_cells == 0) return nullptr;
  return std::make_shared<media::Reader>(options.media);
}

/// Null without a prefix cache.
std::shared_ptr<api::ReplyMemory> make_reply_memory(const ServeOptions& options, const plan::MemoryPlan& memory,
                                                    const Tokenizer& tokenizer) {
  return memory.prefix_reuse ? std::make_shared<api::ReplyMemory>(tokenizer, options.cluster.cache_dir) : nullptr;
}

http::Server bind_port(const ServeOptions& options) {
  try {
    return {options.host, options.port, options.limits};
  } catch (const Error& error) {
    throw Error(fmt::format("{}; choose another --port or --host", error.what()));
  }
}

class Coordinator {
 public:
  /// Takes the port before the long load, so that a taken one fails at once.
  explicit Coordinator(ServeOptions options)
      : options_(std::move(options)), service_(options_.api_key, options_.cors), server_(bind_port(options_)) {
    if (!options_.request_log.empty())
      request_log_ = std::make_shared<api::RequestLog>(options_.request_log, options_.request_log_text);
    http::Site site = service_.site();
    web::add_panel(site, [this] { return service_.worker_metrics_urls(); });
    web::add_agent_settings(site, facts_);
    server_.start(std::move(site), options_.limits.connections);
  }

  void load() {
    for (const std::string& warning : options_.flag_warnings) spdlog::warn("{}", warning);
    options_.cluster.placement = cluster::find_placement(options_.placement);
    const std::unique_ptr<ModelFile> file = fetch_model(options_);
    log_in_background();  // A download shares stderr with the log, so this comes after it.
    const TextAssets text = file->text_assets();
    const Tokenizer& tokenizer = tokenizer_.emplace(text);
    const TemplateStyle chat_template = find_template_style(text.chat_template, options_.chat_template);
    options_.defaults.presets = api::chat_presets(file->config());
    if (options_.defaults.template_options.preserve_thinking && !chat_template.has_preserve_thinking()) {
      spdlog::warn("--preserve-thinking has no effect: the {} template lacks that switch", chat_template.name());
    }
    if (options_.defaults.template_options.reasoning_effort && !chat_template.has_reasoning_effort()) {
      spdlog::warn("--default-reasoning-effort has no effect: the {} template has no efforts", chat_template.name());
    }

    engine::Engine& engine = start_engine(*file, text, tokenizer);
    if (options_.stats_interval.count() > 0) stats_ = log_progress(link_to(engine).activity, options_.stats_interval);
    const std::string id = options_.model_id.empty() ? file->name() : options_.model_id;
    options_.defaults.max_choices = cluster_->status().memory.slots + options_.max_pending_requests;
    facts_ = {.url = "",
              .model = id,
              .window = cluster_->status().memory.max_context,
              .vision = options_.cluster.model.vision_cells > 0,
              .effort = std::string(api::default_effort(options_.defaults.template_options))};
    service_.open({id, tokenizer, chat_template, options_.defaults, cluster_->status(), link_to(engine),
                   std::make_shared<api::ResponseStore>(options_.response_store), request_log_, text.stop_tokens,
                   make_media_reader(options_), make_reply_memory(options_, cluster_->status().memory, tokenizer)});
    if (options_.on_ready) {
      options_.on_ready(server_.url());
    } else {
      log_summary(options_, id, cluster_->status(), server_.url());
    }
  }

  /// Returns the exit code. Each wait in it is bounded.
  int shut_down() {
    if (!faulted_)
      spdlog::info("Stopping; open requests have {} s, or signal again to quit", options_.drain_timeout.count());
    server_.drain();
    if (engine_->drain(options_.drain_timeout)) {
      const Clock::time_point deadline = Clock::now() + kFlushPeriod;
      while (server_.open_connections() > 0 && Clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    } else {
      spdlog::warn("Dropping the requests that are still open");
    }
    if (!faulted_ && !options_.cluster.cache_dir.empty() && !engine_->save_cache(kSavePeriod)) {
      spdlog::warn("The latest turns may be missing from the cache folder");
    }
    return faulted_ ? kExitFailure : 0;
  }

 private:
  engine::Engine& start_engine(const ModelFile& file, const TextAssets& text, const Tokenizer& tokenizer) {
    engine::EngineOptions options{.vocabulary = reply_vocabulary(tokenizer, text),
                                  .speculation = describe_model(options_, file, text),
                                  .max_pending_requests = options_.max_pending_requests,
                                  .sleep_after = std::chrono::duration<double>(60 * options_.sleep_after_minutes),
                                  .on_fault = [this](const std::string& /*cause*/) {
                                    faulted_ = true;
                                    request_stop();
                                  }};
    cluster_ = cluster::start_cluster(options_.cluster);
    catch_stop_signals();  // Until here there is nothing to finish, so a signal just ends the process.
    engine_ = std::make_unique<engine::Engine>(*cluster_, std::move(options));
    return *engine_;
  }

  // Each member uses those above it.
  ServeOptions options_;
  std::shared_ptr<api::RequestLog> request_log_;
  std::atomic<bool> faulted_ = false;
  std::optional<Tokenizer> tokenizer_;
  std::unique_ptr<cluster::Cluster> cluster_;
  std::unique_ptr<engine::Engine> engine_;
  agents::ServerFacts facts_;
  api::Service service_;
  http::Server server_;
  std::jthread stats_;
};

}  // namespace

int serve(ServeOptions options) {
  if (options.log_format == "json") log_as_json();
  std::jthread exit_deadline;  // Outlives the coordinator, whose destruction waits for its threads.
  Coordinator coordinator(std::move(options));
  coordinator.load();
  wait_for_stop_request();
  const int code = coordinator.shut_down();
  exit_deadline = exit_after(kExitPeriod, code);
  return code;
}

}  // namespace tandem::cli
