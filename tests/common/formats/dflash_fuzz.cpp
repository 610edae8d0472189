// An input is a drafter's config.json. The containers of its weights have fuzz targets of their own.

#include "common/formats/dflash/open.hpp"
#include "common/model/synthetic_model.hpp"
#include "tests/common/formats/fuzzing.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {
namespace {

const std::vector<std::string> kSamples{R"({"architectures":["DFlash2DraftModel"],"is_causal":false,"hidden_size":5120,
"vocab_size":248320,"num_target_layers":4,"num_hidden_layers":1,"layer_types":["sliding_attention"],"head_dim":128,
"intermediate_size":256,"num_attention_heads":4,"num_key_value_heads":2,"sliding_window":64,"rms_norm_eps":1e-6,
"rope_parameters":{"rope_theta":1e7,"rope_type":"default"},"dflash_config":{"conv_group_size":16,"conv_kernel_size":2,
"mask_token_id":7,"selector_rank":16,"selector_top_k":16,"target_layer_ids":[0,2],"output_multiplier":1.0}})"};

}  // namespace

Corpus corpus() {
  return {.seeds = with_short_seeds(kSamples), .words = {"rope_scaling", "partial_rotary_factor", "attention_bias"}};
}

void test_one_input(std::string_view input) {
  static const std::unique_ptr<ModelFile> target = make_synthetic_model(4);
  write_file("config.json", expand(input, kSamples));
  const auto drafter = open_dflash(write_file("model.safetensors", raw<std::uint64_t>(2) + "{}"), *target);
  for (const auto& [name, shape] : drafter->tensors())
    require(shape.rows > 0 && shape.columns > 0, "no tensor is empty");
}

}  // namespace tandem::fuzz
