// What the protocol adapters work with.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/api/chat/reply_memory.hpp"
#include "coordinator/api/chat/tools.hpp"
#include "coordinator/api/finished_requests.hpp"
#include "coordinator/api/responses/store.hpp"
#include "coordinator/api/sampling_defaults.hpp"
#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/activity.hpp"
#include "coordinator/engine/request.hpp"
#include "coordinator/grammar/compiler.hpp"
#include "coordinator/media/documents.hpp"
#include "coordinator/text/chat_template.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::media {
class Reader;
}

namespace tandem::api {

class RequestLog;

/// The server's answer to what a request leaves open.
struct RequestDefaults {
  ChatPresets presets;
  SamplingChoices sampling;  ///< From the flags, which override the presets.
  bool greedy = false;       ///< Unlike the rest, this overrides the request.
  TemplateOptions template_options;
  std::optional<int> max_tokens;  ///< Unset is the room left in the context.
  std::optional<int> thinking_budget;
  std::optional<std::chrono::milliseconds> queue_timeout;
  std::optional<int> max_choices;  ///< As many as the slots and the queue hold together.
};

/// The functions of engine::Engine that have these names.
struct EngineLink {
  std::function<engine::RequestId(engine::Request, engine::EventSink)> submit;
  std::function<void(engine::RequestId)> cancel;
  std::function<bool()> accepting;
  std::function<engine::Activity()> activity = [] { return engine::Activity{}; };
};

/// Everything it refers to must outlive the HTTP server. The tokenizer must also outlive the engine.
struct ServedModel {
  std::string id;
  const Tokenizer& tokenizer;
  TemplateStyle chat_template;
  RequestDefaults defaults;
  const cluster::ClusterStatus& cluster;
  EngineLink engine;
  std::shared_ptr<ResponseStore> responses = std::make_shared<ResponseStore>();
  std::shared_ptr<RequestLog> request_log = nullptr;
  std::vector<int> stop_tokens{};
  std::shared_ptr<media::Reader> media = nullptr;  ///< Null without --vision.
  std::shared_ptr<ReplyMemory> replies = nullptr;  ///< Null without a prefix cache.
  std::shared_ptr<ToolMemory> tools = std::make_shared<ToolMemory>();
  std::shared_ptr<media::DocumentReader> documents = std::make_shared<media::DocumentReader>();
  std::shared_ptr<FinishedRequests> finished = std::make_shared<FinishedRequests>();
  std::shared_ptr<grammar::Compiler> grammars = std::make_shared<grammar::Compiler>(tokenizer, stop_tokens);
};

}  // namespace tandem::api
