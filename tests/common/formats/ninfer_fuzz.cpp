// An input's sections are the magic with its version, the directory, and the start of the payload.
#include <fmt/format.h>

#include <tuple>
#include <utility>

#include "common/limits.hpp"
#include "tests/common/formats/fuzzing.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {
namespace {

using namespace std::string_literals;

constexpr std::size_t kEntryPayload = 20'000;  ///< Version 3 has the rest in a part, so large tensors cross files.
constexpr int kIntegersAt = 256;               ///< 255 down to 0, twice: for an order and for ids.
constexpr int kDescriptorsAt = 4096;           ///< Where the GGML_K tensor starts.
constexpr int kOthersAt = 32'768;

/// A layout, and a tensor's size in it.
std::pair<std::string, int> layout_of(const std::string& format, int rows, int columns) {
  const int values = rows * columns;
  const auto plane = [&](int bits) { return round_up(values * bits / 8, 256); };
  if (format == "q5_g64_fp16") return {"row_split_k128_v1", plane(4) + plane(1) + values / 32};
  if (format == "q4_g64_fp16") return {"row_split_k128_v1", plane(4) + values / 32};
  if (format == "q8_g32_fp16") return {"row_split_k128_v1", plane(8) + values / 16};
  if (format == "t2_g128_fp16") return {"row_split_k128_v1", plane(2) + values / 64};
  if (format == "nvfp4") return {"block_scale_k16_m128x4_v1", plane(4) + values / 16 + 4};
  if (format == "fp8_e4m3fn_row_bf16") return {"row_scale_v1", plane(8) + 2 * rows};
  if (format == "gguf_q4_0") return {"gguf_blocks_v1", values / 32 * 18};
  if (format == "GGML_K") return {"ggml-k256-v1", rows * (8 + 210)};
  return {"contiguous_le_v1", values * (format == "bf16" ? 2 : 4)};
}

const std::vector<std::tuple<std::string, std::string, int, int>> kTensors = {
    {"text/token_embedding", "t2_g128_fp16", 128, 128},
    {"text/output_head", "gguf_q4_0", 128, 128},
    {"text/final_norm", "fp32", 1, 128},
    {"text/layers/0/input_norm", "bf16", 1, 128},
    {"text/layers/0/gdn/convolution", "bf16", 4, 512},
    {"text/layers/0/gdn/query_key", "q4_g64_fp16", 256, 128},
    {"text/layers/0/gdn/value_z", "q5_g64_fp16", 512, 128},
    {"text/layers/0/gdn/a_b_projection", "bf16", 4, 128},
    {"text/layers/0/gdn/output", "GGML_K", 128, 256},
    {"text/layers/0/mlp/gate_up", "nvfp4", 512, 128},
    {"text/layers/0/mlp/down", "fp8_e4m3fn_row_bf16", 128, 256},
    {"text/layers/1/input_norm", "bf16", 1, 128},
    {"text/layers/1/attention/query_key", "nvfp4", 512, 128},
    {"text/layers/1/attention/gate_value", "q8_g32_fp16", 512, 128},
    {"text/layers/1/attention/output", "q4_g64_fp16", 128, 256},
    {"text/layers/1/mlp/gate_up", "gguf_q4_0", 512, 128},
    {"text/layers/1/mlp/down", "q5_g64_fp16", 128, 256},
    {"order", "int32", 1, 256},
    {"ids", "int32", 1, 256}};

std::string objects(std::string_view id_key) {
  std::string list =
      fmt::format(R"("objects":[{{"{}":"frontend/tokenizer.json","kind":"resource","offset":0,"bytes":{}}})", id_key,
                  kSampleTokenizer.size());
  int next_integers = kIntegersAt;
  int next_other = kOthersAt;
  for (const auto& [id, format, rows, columns] : kTensors) {
    const auto [layout, bytes] = layout_of(format, rows, columns);
    int& next = format == "int32" ? next_integers : next_other;
    const int offset = format == "GGML_K" ? kDescriptorsAt : std::exchange(next, next + bytes);
    list += fmt::format(
        R"(,{{"{}":"{}","kind":"tensor","shape":[{},{}],"format":"{}","layout":"{}","offset":{},"bytes":{}}})", id_key,
        id, rows, columns, format, layout, offset, bytes);
  }
  return list + "]";
}

std::string bindings() {
  std::string list = R"("proposal/token_ids":{"parts":[{"object":"ids","range":[128,256]}]})";
  const auto bind = [&](const std::string& name, const std::string& id, int begin, int end) {
    list += fmt::format(R"(,"{}":{{"parts":[{{"object":"{}","range":[{},{}]}}]}})", name, id, begin, end);
  };
  for (const auto& [id, format, rows, columns] : kTensors) {
    // The fused tensors of older versions have two equal halves here.
    const std::size_t slash = id.rfind('/') + 1;
    const std::size_t joint = id.find('_', slash);
    const bool is_fused = id.ends_with("_key") || id.ends_with("_z") || id.ends_with("_value") || id.ends_with("_up");
    std::vector<std::string> names{id};
    if (is_fused) names = {id.substr(0, joint), id.substr(0, slash) + id.substr(joint + 1)};
    if (id.ends_with("a_b_projection"))
      names = {id.substr(0, slash) + "a_projection", id.substr(0, slash) + "b_projection"};
    const int each = rows * columns / static_cast<int>(names.size());
    for (int i = 0; i < std::ssize(names); ++i) {
      bind(names[i], id, i * each, (i + 1) * each);
      if (id.starts_with("text/layers/1/")) bind("mtp/layers/0/" + names[i].substr(14), id, i * each, (i + 1) * each);
    }
  }
  return list +
         R"(,"proposal/head":{"object":"text/output_head"},"mtp/input_projection":{"object":"text/layers/1/mlp/down"})";
}

std::string sample(char version, const std::string& directory) {
  std::string payload(kSampleTokenizer);
  payload.resize(kIntegersAt);
  for (int value = 511; value >= 0; --value) payload += raw(value % 256);
  payload.resize(kDescriptorsAt);
  for (std::uint64_t row = 0; row < 128; ++row) payload += raw(2 * 210 * row + row / 64);
  return fmt::format("{1}{2}{0}{{{3}}}{0}{4}", kSectionBreak, "NINFER\0"s, version, directory, payload);
}

std::string padded(std::string header) {
  header.resize(round_up<std::size_t>(header.size(), 4096));
  return header;
}

std::vector<std::string> make_samples() {
  const std::string newest = fmt::format(
      R"("components":{{"text":{{"config":{{{}}},"resources":{{"tokenizer.json":"frontend/tokenizer.json"}}}}}},{},)"
      R"("bindings":{{{}}},"uses":[{{"parameter":"text/layers/1/mlp/down","auxiliaries":{{"input_columns":{{"object":"order"}}}}}}],)"
      R"("files":[{{"path":null,"payload_bytes":{}}},{{"path":"part","payload_bytes":{}}}])",
      kSampleConfig, objects("id"), bindings(), kEntryPayload, kFillerBytes - kEntryPayload);
  return {sample(1, R"("model_id":"qwen3.6-27b",)" + objects("name")),
          sample(2, R"("identity":{"model_id":"qwen3.8-27b"},)" + objects("name")), sample(3, newest)};
}

const std::vector<std::string> kSamples = make_samples();

}  // namespace

Corpus corpus() {
  return {.seeds = with_short_seeds(kSamples),
          .words = {R"("divisors":2,)", "hadamard_signs", "q6_g64_fp16", "q2_g64_fp16", "gguf_q6_k", "GGML_K", "nvfp4",
                    "vision/position_embedding", "vision/layers/0/mlp/fc1", "mtp/layer/", "text/draft_head"}};
}

void test_one_input(std::string_view input) {
  const std::string text = expand(input, kSamples);
  const auto sections = sections_of(text, 3);
  const bool has_parts = sections[0].ends_with('\3');
  const std::string id(has_parts ? 16 : 0, 'x');
  const std::string payload = filler(sections[2]);
  const std::string header =
      fmt::format("{}{}{}{}", sections[0], raw<std::uint64_t>(sections[1].size()), id, sections[1]);
  if (has_parts)
    add_zeros(write_file("part", padded("NINPRT\0\3"s + raw<std::uint64_t>(1) + id) + payload.substr(kEntryPayload)));
  read_model(add_zeros(
      write_file("model.ninfer", padded(header) + payload.substr(0, has_parts ? kEntryPayload : kFillerBytes))));
}

}  // namespace tandem::fuzz
