#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "common/http/server.hpp"
#include "common/model/synthetic_model.hpp"
#include "coordinator/api/served_model.hpp"
#include "coordinator/bench/measure.hpp"
#include "coordinator/cli/flags/flags.hpp"
#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/draft/speculation.hpp"
#include "coordinator/media/settings.hpp"

namespace tandem::cli {

/// Where the drafters' weights are, and how they are loaded.
struct DrafterFiles {
  std::string draft_model;  ///< A path or an id.
  bool as_stored = false;
  std::string mtp_path;
  bool mtp_as_stored = false;
};

/// What to load, and where.
struct ModelOptions {
  std::string model;  ///< If empty, `serve` chooses one by the hardware and `bench` makes one up.
  bool update_model = false;
  bool takes_files_yarn_factor = true;  ///< If the file states one. No flag has named another.
  cluster::PlacementOptions placement;
  cluster::ClusterOptions cluster;  ///< Without what depends on the hardware or the model file.
  engine::SpeculationOptions speculation;
  DrafterFiles drafter_files;
};

struct ServeOptions : ModelOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string api_key;
  std::string model_id;  ///< Empty takes the file's name for itself.
  int max_pending_requests = 64;
  bool cors = false;
  http::Limits limits;
  api::StoreLimits response_store;
  std::string request_log;  ///< A path, or empty.
  bool request_log_text = false;
  std::chrono::milliseconds stats_interval{0};  ///< 0 logs none.
  std::string chat_template;                    ///< One of template_names(). Empty follows the model file.
  api::RequestDefaults defaults;
  media::Settings media;  ///< In force if the cluster loads the vision tower.
  std::string log_format = "text";
  std::chrono::seconds drain_timeout{30};                ///< For open requests to finish after SIGTERM.
  double sleep_after_minutes = 0;                        ///< 0 is never.
  std::function<void(const std::string& url)> on_ready;  ///< If set, it is called instead of logging the summary.
  std::vector<std::string> flag_warnings;                ///< To be logged at the start.
};

struct BenchOptions : ModelOptions {
  bench::Plan plan;  ///< Without its drafts, which depend on the model.
  int layers = kLayersOf27b;
  bool json = false;
  std::string report;  ///< A path, or empty.
};

/// Every flag of `tandem serve`, and the MODEL.
void add_serve_flags(Flags& flags, ServeOptions& options);
void add_bench_flags(Flags& flags, BenchOptions& options);

/// Those of them that say how the model is loaded and run.
void add_loading_flags(Flags& flags, ServeOptions& options);

// The groups that those are made of.
void add_download_flags(Flags& flags, ModelOptions& options);
void add_hardware_flags(Flags& flags, ModelOptions& options);
void add_memory_flags(Flags& flags, ModelOptions& options);
void add_cache_flags(Flags& flags, ModelOptions& options);
/// Those of the next group that choose the drafter. With `needs_model`, its file can be given only beside a MODEL.
void add_drafter_flags(Flags& flags, ModelOptions& options, bool needs_model = false);
void add_speculation_flags(Flags& flags, ModelOptions& options);
void add_client_flags(Flags& flags, ServeOptions& options);
void add_request_flags(Flags& flags, api::RequestDefaults& defaults);
/// Comes after the groups whose flags it gives more values.
void add_ninfer_flags(Flags& flags, ServeOptions& options);

}  // namespace tandem::cli
