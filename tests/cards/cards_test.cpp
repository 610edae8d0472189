// Real workers with the synthetic 27B on real GPUs. Two ranks share a card if there is only one, which is slow without
// NVIDIA's MPS. Nothing else may use the cards meanwhile, since their free memory is the measure.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "common/limits.hpp"
#include "common/model/synthetic_model.hpp"
#include "coordinator/cluster/cluster.hpp"

namespace tandem::cluster {
namespace {

constexpr int kCapMib = 15500;
constexpr int kFullContext = 262144;

ClusterOptions two_ranks(int layers) {
  const plan::DeviceList found = plan::list_devices();
  ClusterOptions options;
  if (!found.devices.empty()) options.placement = plan::choose_placement({}, found);
  std::vector<plan::Device>& cards = options.placement.devices;
  const auto has_room = [&](const plan::Device& card) {
    return card.free_bytes > 2 / cards.size() * kCapMib * plan::kMib;
  };
  if (cards.empty() || !std::ranges::all_of(cards, has_room)) {
    std::puts("Skipped: there is no GPU memory for two ranks of the 27B.");
    std::exit(77);
  }
  cards.resize(options.placement.ranks = 2, plan::Device(cards.front()));
  options.model.synthetic_layers = layers;
  options.model.vocab_size = make_synthetic_model(layers)->config().vocab_rows;
  options.model.drafter.kind = proto::DrafterKind::kMtp;
  options.model.drafter.vocabulary.resize(131072);
  std::iota(options.model.drafter.vocabulary.begin(), options.model.drafter.vocabulary.end(), 0);
  options.model.speculative = options.memory.prefix_reuse = true;
  options.model_max_context = kFullContext;
  options.memory.rank_mib = kCapMib;
  options.memory.host_mib = 0;
  options.self_check = "always";
  return options;
}

/// What the hungriest rank has taken since `placement` was found.
std::uint64_t used_mib(const plan::Placement& placement) {
  const plan::DeviceList now = plan::list_devices();
  std::uint64_t most = 0;
  for (const plan::Device& card : placement.devices) {
    const std::uint64_t taken =
        card.free_bytes - std::ranges::find(now.devices, card.index, &plan::Device::index)->free_bytes;
    most =
        std::max<std::uint64_t>(most, taken / std::ranges::count(placement.devices, card.index, &plan::Device::index));
  }
  return most / plan::kMib;
}

/// The slot takes the pages from `first_page` on.
proto::Sample read_prompt(Cluster& cluster, const proto::Open& open, int length, int first_page = 0) {
  proto::Prefill prompt{.slot = open.slot, .tokens = std::vector<int>(length), .sample = true};
  std::iota(prompt.tokens.begin(), prompt.tokens.end(), open.slot);
  prompt.new_pages.resize(pages_for(length + 1));
  std::iota(prompt.new_pages.begin(), prompt.new_pages.end(), first_page);
  cluster.run(open);
  return cluster.run(prompt).sequences.at(0).samples.at(0);
}

/// Runs a round of every shape that has its own graph, and returns the first stream's samples.
std::vector<proto::Sample> run_every_shape(Cluster& cluster) {
  constexpr int kPrompt = 8;
  std::vector<proto::Sample> samples;
  for (const float top_p : {1.0F, 0.9F}) {  // Without top-k, top-p needs the whole logits.
    for (int slot = 0; slot < kMaxSlots; ++slot) read_prompt(cluster, {slot, {.top_p = top_p}}, kPrompt, slot);
    for (int streams = 1; streams <= kMaxSlots; ++streams) {
      const int widest = std::min(kMaxSequenceRows, kMaxRoundRows / streams);
      for (int width = 1; width <= std::min(widest, kMaxDrafts + 2); ++width) {
        for (int drafts = 0; drafts < std::min(width, kMaxDrafts + 1); ++drafts) {
          proto::Round round{std::vector<proto::RoundEntry>(streams)};
          for (int slot = 0; slot < streams; ++slot) round.entries[slot] = {.slot = slot, .position = kPrompt};
          round.entries.front().draft_count = drafts;
          if (drafts + 1 < width && drafts > 0 && streams == 1) continue;  // One stream has one kind of draft.
          if (drafts + 1 < width) round.entries.back().drafts.resize(width - 1);
          samples.push_back(cluster.run(round).sequences.at(0).samples.back());
        }
      }
    }
  }
  return samples;
}

TEST_CASE("two ranks stay within their cap through every round shape, whatever graphs they can keep") {
  std::vector<std::vector<proto::Sample>> outputs;
  for (const std::optional<int> graph_mib : {std::optional<int>(), std::optional(1)}) {
    ClusterOptions options = two_ranks(kLayersOf27b);
    options.memory.graph_mib = graph_mib;
    const auto cluster = start_cluster(options);
    const ClusterStatus& status = cluster->status();
    CHECK(status.memory.max_context == kFullContext);
    CHECK(status.self_check.replacements.empty());
    CHECK(status.graphs.round_bytes > 0);
    CHECK(status.graphs.graph_bytes <= status.memory.graph_bytes);
    const std::uint64_t at_start = used_mib(options.placement);
    outputs.push_back(run_every_shape(*cluster));
    for (const int length : {200, 700, status.memory.prefill_chunk}) read_prompt(*cluster, {}, length);
    const std::uint64_t at_end = used_mib(options.placement);
    MESSAGE(outputs.back().size(), " shapes; a rank used ", at_start, " MiB before them and ", at_end, " after");
    CHECK(at_end <= kCapMib);
  }
  CHECK(outputs[0] == outputs[1]);
}

TEST_CASE("a cuBLAS that computes nothing is replaced") {
  ClusterOptions options = two_ranks(kFewestSyntheticLayers);
  options.memory.max_context = 2048;
  const proto::Open greedy{0, {.temperature = 0}};
  const proto::Sample sound = read_prompt(*start_cluster(options), greedy, 1500);

  setenv("LD_PRELOAD", (options.worker_program.parent_path() / "libsilent_cublas.so").c_str(), 1);
  const auto cluster = start_cluster(options);
  unsetenv("LD_PRELOAD");
  CHECK(cluster->status().self_check.avoided_routes == std::vector<std::string>{"cuBLAS"});
  CHECK(cluster->status().self_check.replacements.at(0) == doctest::Contains("prefill product with Q4_K"));
  CHECK(read_prompt(*cluster, greedy, 1500).logprob == doctest::Approx(sound.logprob).epsilon(0.005));
}

}  // namespace
}  // namespace tandem::cluster
