// The scheduler's tests trust the scripted worker. Here a real worker gets the same commands, and must answer alike.
#include <nlohmann/json.hpp>

#include "common/model/tensor_table.hpp"
#include "tests/common/formats/files.hpp"
#include "tests/coordinator/engine/simulation.hpp"
#include "tests/worker/step/small_rank.hpp"
#include "worker/worker.hpp"

namespace tandem::worker {
namespace {

using engine::Simulation;

/// A safetensors folder with as many layers as the toy model, an MTP layer, and random weights.
struct RandomModel : ModelFolder {
  RandomModel() {
    ModelConfig config = small_config(engine::kToyLayers);
    config.has_mtp = true;
    write("config.json", R"({"model_type": "qwen3_5_text", "hidden_size": 256, "intermediate_size": 256,
      "vocab_size": 32, "head_dim": 256, "num_hidden_layers": 8, "layer_types": ["linear_attention", "full_attention",
      "linear_attention", "full_attention", "linear_attention", "full_attention", "linear_attention", "full_attention"],
      "num_attention_heads": 1, "num_key_value_heads": 1, "linear_num_key_heads": 1, "linear_num_value_heads": 2,
      "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "rms_norm_eps": 1e-6,
      "max_position_embeddings": 1024, "rope_parameters": {"rope_theta": 10000000, "partial_rotary_factor": 0.25}})");
    std::mt19937 random;
    nlohmann::json header;
    std::string data;
    for (const TensorSpec& tensor : TensorTable(config)) {
      std::vector<float> values(tensor.rows * tensor.columns);
      for (float& value : values) value = static_cast<float>(random()) * 0x1p-34F - 0.125F;
      const std::size_t start = data.size();
      data += bytes_of(values);
      const bool is_bare = !tensor.in_trunk() || tensor.name == "lm_head.weight";
      header[(is_bare ? "" : "model.") + tensor.name] = {
          {"dtype", "F32"}, {"shape", {tensor.rows, tensor.columns}}, {"data_offsets", {start, data.size()}}};
    }
    std::string text = header.dump();
    text.resize(round_up(text.size(), sizeof(float)), ' ');
    write("model.safetensors", bytes_of<std::uint64_t>(text.size()) + text + data);
  }
};

/// A real worker and a scripted one, with the same memory.
struct Pair {
  explicit Pair(plan::MemoryPlan memory) {
    static const RandomModel model;
    memory.state_pages = real.measure({.model_path = model.path(),
                                       .vocab_size = engine::kToyTokens,
                                       .drafter = {.kind = proto::DrafterKind::kMtp, .vocabulary = {0, 1, 2, 3}},
                                       .speculative = true})
                             .state_pages;
    if (memory.window.pages > 0) memory.host_pages = memory.window.host_pages += 2 * memory.state_pages;
    plan = engine::with_swaps(memory);
    real.load({.max_context = plan.max_context,
               .pages = plan.pages + plan.state_pages,
               .slots = plan.slots,
               .prefill_chunk = plan.prefill_chunk,
               .host_pages = plan.host_pages + plan.swap_pages,
               .cache_dir = cache.path()},
              [](double /*fraction*/) {});
    scripted.emplace(plan);
  }

  /// With `toy_drafts` the real worker reads the toy model's drafts, so that it holds the toy model's tokens.
  proto::StepResult run(proto::CommandBody command, bool toy_drafts = false) {
    const proto::StepResult expected = scripted->run(command);
    if (auto* round = std::get_if<proto::Round>(&command); round != nullptr && toy_drafts) {
      for (std::size_t i = 0; i < round->entries.size(); ++i) {
        round->entries[i].draft_count = 0;
        round->entries[i].drafts = expected.sequences[i].drafts;
      }
    }
    proto::StepResult result = real.step({0, command});
    CHECK(shape_of(result) == shape_of(expected));
    if (expected.transferring) return result;
    while (result.transferring && real.step({0, proto::Await{}}).transferring) continue;
    CHECK(real.step({0, proto::Ping{}}).failed_moves == expected.failed_moves);
    return result;
  }

  static std::vector<std::size_t> shape_of(const proto::StepResult& result) {
    std::vector<std::size_t> sizes{result.paused ? 1U : 0U, result.page_ratings.size()};
    for (const auto& [drafts, samples] : result.sequences) sizes.insert(sizes.end(), {drafts.size(), samples.size()});
    return sizes;
  }

  ModelFolder cache;
  std::unique_ptr<Device> device = open_device({.backend = "cpu", .kernels = "auto"});
  Worker real{*device, 0, 1};
  plan::MemoryPlan plan;
  std::optional<engine::ScriptedWorker> scripted;
};

engine::Request toy_request(int prompt_tokens, int reply_tokens, unsigned seed) {
  engine::Request request{.prompt = engine::Dice{std::mt19937(seed)}.letters(prompt_tokens)};
  request.max_tokens = reply_tokens;
  request.ignore_eos = true;
  request.sampling.seed = seed;
  return request;
}

TEST_CASE("a real worker answers the scheduler's commands in the shapes that the scripted one does") {
  Pair pair({.max_context = 700,
             .pages = 7,
             .slots = 3,
             .prefill_chunk = 128,
             .prefix_reuse = true,
             .disk_pages = 100,
             .window = {.pages = 6, .recent_pages = 3, .retrieved_pages = 1, .chunk = 64, .host_pages = 11}});
  Simulation simulation(pair.plan, engine::kDrafting);
  engine::Request scored = toy_request(30, 2, 1);
  scored.score_prompt = true;
  engine::Request constrained = toy_request(10, 70, 2);
  constrained.constraint = std::make_shared<engine::ToyConstraint>();
  for (const auto& request : {scored, constrained, toy_request(150, 5, 3)}) simulation.add(request);
  simulation.run_to_the_end();
  simulation.scheduler.cache().save_everything();
  simulation.run_to_the_end();
  simulation.add(toy_request(570, 20, 3));
  simulation.run_to_the_end();
  REQUIRE(simulation.count<proto::Repage>() > 0);
  REQUIRE(!simulation.worker.disk.empty());
  for (const proto::CommandBody& command : simulation.commands) pair.run(command);
}

TEST_CASE("drafts, batch-mates, swaps and a prompt that is read beside it change no bit of a stream") {
  const auto run = [](int slots, const engine::Speculation& speculation) {
    Pair pair({.max_context = 192, .pages = 5, .slots = slots, .prefill_chunk = 64});
    Simulation simulation(pair.plan, speculation);
    for (const auto& request : {toy_request(60, 90, 1), toy_request(100, 85, 2)}) simulation.add(request);
    simulation.layer_ms = 0.25;
    simulation.run_to_the_end();
    REQUIRE((simulation.swaps > 0) == (slots > 1));
    REQUIRE((simulation.count<proto::Prefill>() > std::ssize(simulation.chunks())) == (slots > 1));

    std::map<int, std::uint64_t> seeds;                              // By slot.
    std::map<std::pair<std::uint64_t, int>, proto::Sample> samples;  // By seed and position.
    for (const proto::CommandBody& command : simulation.commands) {
      const proto::StepResult result = pair.run(command, true);
      const auto* restore = std::get_if<proto::Restore>(&command);
      if (const auto* open = restore ? &restore->open : std::get_if<proto::Open>(&command))
        seeds[open->slot] = open->sampling.seed;
      const auto* round = std::get_if<proto::Round>(&command);
      for (std::size_t i = 0; round != nullptr && i < round->entries.size(); ++i) {
        samples[{seeds[round->entries[i].slot], round->entries[i].position}] = result.sequences[i].samples[0];
      }
    }
    return samples;
  };
  const auto alone = run(1, {});
  for (const auto& [place, sample] : run(2, {.drafter = proto::DrafterKind::kMtp, .draft_tokens = 2})) {
    CHECK(sample.token >= 0);
    CHECK(sample == alone.at(place));
  }
}

TEST_CASE("both workers refuse the same mistakes") {
  const proto::Prefill prompt{.tokens = {1, 2, 3}, .new_pages = {0}, .sample = true};
  const proto::RoundEntry entry{.position = 3, .anchor = engine::toy_next_token(prompt.tokens, 0)};
  const auto round_with = [&](auto proto::RoundEntry::* member, auto value) {
    proto::Round round{{entry}};
    round.entries[0].*member = value;
    return round;
  };
  const std::vector<proto::CommandBody> mistakes{
      proto::Open{.slot = 2},
      proto::Prefill{.slot = 1, .tokens = {1}, .new_pages = {1}},
      proto::Prefill{.position = 2, .tokens = {entry.anchor}},
      proto::Prefill{.position = 3, .tokens = std::vector(62, entry.anchor)},
      proto::Prefill{.position = 3, .tokens = std::vector(65, entry.anchor), .new_pages = {1}},
      proto::Prefill{.position = 3, .tokens = {entry.anchor}, .first_layer = 2},
      proto::Round{},
      proto::Round{{entry, entry}},
      round_with(&proto::RoundEntry::keep, 1),
      round_with(&proto::RoundEntry::position, 4),
      round_with(&proto::RoundEntry::draft_count, kMaxDrafts + 1),
      round_with(&proto::RoundEntry::drafts, std::vector(kMaxSequenceRows, 1)),
      round_with(&proto::RoundEntry::new_pages, std::vector{1000}),
      proto::Snapshot{.length = 3, .state_pages = {1}},
      proto::Copy{.moves = {{proto::Tier::kGpu, proto::Tier::kDisk, {0}}}, .wait = true},
      proto::Load{}};
  Pair pair({.max_context = 256, .pages = 4, .slots = 2, .prefill_chunk = 64});
  for (const proto::CommandBody& mistake : mistakes) {
    CAPTURE(&mistake - mistakes.data());
    pair.run(proto::Open{});
    pair.run(prompt);
    CHECK_THROWS_AS(pair.scripted->run(mistake), std::logic_error);
    CHECK_THROWS_AS(pair.real.step({0, mistake}), Error);
  }
}

}  // namespace
}  // namespace tandem::worker
