#include "coordinator/cli/commands/inspect.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <iostream>

#include "common/error.hpp"
#include "common/formats/open.hpp"
#include "common/limits.hpp"
#include "common/model/inventory.hpp"
#include "common/model/vision_file.hpp"
#include "coordinator/cli/commands/drafter_choice.hpp"
#include "coordinator/cli/commands/model_setup.hpp"
#include "coordinator/cli/flags/vision_flags.hpp"
#include "coordinator/cluster/model_plan.hpp"
#include "coordinator/cluster/worker_group.hpp"
#include "coordinator/hub/terminal.hpp"
#include "coordinator/media/settings.hpp"
#include "coordinator/text/template_style.hpp"

namespace tandem::cli {
namespace {

using hub::format_bytes;

constexpr int kMaxCardGib = 1024;

void print_line(std::string_view label, const std::string& value) {
  std::cout << fmt::format("{:<16}{}\n", label, value);
}

std::string describe_vision(const proto::Measure& paths, const ModelFile& file) {
  try {
    const VisionConfig tower = open_vision(paths.model_path, file, paths.mmproj_path)->config();
    const bool is_own = file.config().vision.depth > 0 && paths.mmproj_path.empty();
    return fmt::format("yes, {} blocks of width {}{}", tower.depth, tower.width, is_own ? "" : ", in an mmproj file");
  } catch (const Error&) {
    if (paths.vision_cells > 0) throw;
    return "no usable tower, in the model or beside it";
  }
}

void print_geometry(const ModelFile& file, const TextAssets& text, const proto::Measure& paths) {
  const ModelConfig& config = file.config();
  const auto recurrent = std::ranges::count(config.layers, LayerKind::kGdn);
  print_line("Model", file.name());
  print_line("Path", paths.model_path);
  print_line("Layers", fmt::format("{}: {} Gated DeltaNet, {} attention", config.layers.size(), recurrent,
                                   std::ssize(config.layers) - recurrent));
  const auto [experts, chosen] = config.experts;
  print_line("Widths",
             fmt::format("hidden {}, {} {}", config.hidden_size, experts > 0 ? "each expert" : "MLP", config.mlp_size));
  if (experts > 0) print_line("Experts", fmt::format("{} of {} for each token, and a shared one", chosen, experts));
  print_line("Attention", fmt::format("{} query and {} KV heads of {}", config.query_heads, config.kv_heads, kHeadDim));
  print_line("Gated DeltaNet",
             fmt::format("{} key and {} value heads of {}", config.gdn_key_heads, config.gdn_value_heads, kGdnHeadDim));
  print_line("Vocabulary", fmt::format("{} tokens in {} rows{}", text.tokens.size(), config.vocab_rows,
                                       config.tied_embeddings ? "; the embedding is also the head" : ""));
  print_line("Context", fmt::format("{} tokens", config.max_positions) +
                            (config.yarn_factor == 1
                                 ? ""
                                 : fmt::format(", times {} by the YaRN that the file states", config.yarn_factor)));
  print_line("Chat template", find_template_style(text.chat_template).name());
  for (const auto& [name, presence] : list_drafters(file, text, paths)) print_line(name, presence);
  print_line("Vision", describe_vision(paths, file));
}

void print_types(const std::vector<TypeUse>& types) {
  const auto print_row = [](const auto&... cells) {
    std::cout << fmt::format("{:<24}{:>9}{:>13}{:>7}{:>13}{:>13}\n", cells...);
  };
  const auto print_use = [&](const TypeUse& use, std::uint64_t on_gpus) {
    const auto weights = static_cast<double>(use.weights);
    print_row(use.name + (use.is_requantized ? fmt::format(" as {}", block_info(use.loaded).name) : ""), use.matrices,
              fmt::format("{:.2f} M", weights / 1e6),
              fmt::format("{:.2f}", 8 * static_cast<double>(use.file_bytes) / weights), format_bytes(use.file_bytes),
              format_bytes(on_gpus));
  };
  print_row("Type", "Matrices", "Weights", "Bits", "In the file", "On the GPUs");
  TypeUse all{.name = "All"};
  for (const TypeUse& use : types) {
    print_use(use, loaded_bytes({use}, /*on_cpu=*/false));
    all.matrices += use.matrices;
    all.weights += use.weights;
    all.file_bytes += use.file_bytes;
  }
  print_use(all, loaded_bytes(types, /*on_cpu=*/false));
}

void print_plan(const cluster::ClusterOptions& options) {
  const Event never;
  cluster::WorkerGroup workers(options, never);
  workers.connect();
  const std::vector<proto::Footprint> footprints = cluster::measure_model(options.placement, workers, options.model);
  try {
    for (const std::string& line : describe(cluster::plan_model(options, workers, footprints)))
      std::cout << line << '\n';
  } catch (const Error& shortage) {
    std::cout << "No memory plan: " << shortage.what() << '\n';
  }
  if (!options.placement.imagined) return;
  std::cout << "This is an estimate; on the cards themselves, leave out --cards.\n";
  if (!footprints[0].leeway.matrices.empty() && options.memory.arrangement.low_bit == plan::LowBit::kAuto) {
    std::cout << "It takes expanded weights to be the faster ones. A real start times both forms.\n";
  }
}

}  // namespace

void add_inspect_flags(Flags& flags, InspectOptions& options) {
  proto::Measure& model = options.cluster.model;
  flags.positional("MODEL", options.model, "As for serve").required();
  add_download_flags(flags, options);
  add_hardware_flags(flags, options);
  Flag& cards = flags.list("--cards", options.cards, 1, kMaxCardGib,
                           "Plan for GPUs of so many GiB, such as 16,16 [this machine's hardware]");
  for (const char* other : {"--backend", "--tp", "--devices", "--collective", "--kernels"}) cards.excludes(other);
  flags.then([&options] {
    if (std::ssize(options.cards) > kMaxRanks) throw BadFlag(fmt::format("--cards takes at most {}", kMaxRanks));
  });
  add_memory_flags(flags, options);
  add_cache_flags(flags, options);
  add_speculation_flags(flags, options);
  flags.group("Vision");
  flags.toggle("--vision", [&model] { model.vision_cells = media::Settings().max_tokens; }, "Plan for the tower too");
  flags.text("--mmproj", "FILE", model.mmproj_path,
             "A GGUF file with the vision tower; implies --vision [as for serve]");
  add_residency_flag(flags, options);
  flags.then([&flags, &options] {
    proto::Measure& paths = options.cluster.model;
    if (!paths.mmproj_path.empty()) paths.vision_cells = media::Settings().max_tokens;
    // The config file and the environment are also those of `serve`, where these flags have their effect.
    for (const char* flag : {"--step-timeout-ms", "--draft-tokens"}) {
      if (flags.source_of(flag) == Source::kCommandLine) options.flags_without_effect.emplace_back(flag);
    }
  });
}

int run_inspect(InspectOptions options) {
  for (const std::string& flag : options.flags_without_effect) {
    spdlog::warn("{} has no effect: inspect runs no step, and the memory plan does not depend on it", flag);
  }
  cluster::ClusterOptions& cluster = options.cluster;
  cluster.placement =
      options.cards.empty() ? cluster::find_placement(options.placement) : cluster::imagine_cards(options.cards);
  const std::unique_ptr<ModelFile> file = fetch_model(options);
  const TextAssets text = file->text_assets();
  describe_model(options, *file, text);

  print_geometry(*file, text, cluster.model);
  std::cout << '\n';
  print_types(count_types(*file, cluster.model.quantize_bits, /*with_drafter=*/true));
  std::cout << std::endl;
  print_plan(cluster);
  return std::cout.flush() ? 0 : kExitFailure;
}

}  // namespace tandem::cli
