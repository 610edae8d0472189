#include "common/formats/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "common/error.hpp"
#include "common/os/mapped_file.hpp"

namespace tandem {
namespace {

constexpr const char* kSupported = "Tandem runs the Qwen3.5, 3.6 and 3.8 models.";

}  // namespace

void throw_other_architecture(const std::filesystem::path& model, const std::string& architecture) {
  throw Error(model.string() + " holds a model of architecture '" + architecture + "'. " + kSupported);
}

void throw_unknown_layout(const std::filesystem::path& model, std::string_view problem) {
  throw Error(model.string() + " has a layout that Tandem does not know: " + std::string(problem) +
              ". Update Tandem, or use another conversion of the model.");
}

void throw_missing_tensor(const std::filesystem::path& model, const std::string& tensor) {
  throw_unknown_layout(model, "it has no tensor " + tensor);
}

void throw_unused_tensor(const std::filesystem::path& model, const std::string& tensor) {
  throw_unknown_layout(model, "it has a tensor " + tensor + ", which Tandem would not use");
}

void check_no_overlap(const std::filesystem::path& model, std::vector<Extent> extents) {
  std::erase_if(extents, [](const Extent& extent) { return extent.bytes == 0; });
  std::ranges::stable_sort(extents, {}, &Extent::offset);
  const auto overlap = [](const Extent& first, const Extent& next) { return first.bytes > next.offset - first.offset; };
  const auto first = std::ranges::adjacent_find(extents, overlap);
  if (first == extents.end()) return;
  throw Error(model.string() + " has tensors that overlap: " + first[0].name + " and " + first[1].name +
              ". Download it again; if that does not help, its writer uses a layout that Tandem does not know.");
}

void check_geometry(const std::filesystem::path& model, const ModelConfig& config, const FixedSizes& sizes) {
  const auto expect = [&](const std::string& what, int stated, int supported) {
    if (stated == supported) return;
    throw Error(model.string() + " has " + what + " of " + std::to_string(stated) + ", not " +
                std::to_string(supported) + ". " + kSupported);
  };
  expect("an attention head size", sizes.head_dim, kHeadDim);
  expect("a rotary size", sizes.rotary_dim, kRotaryDim);
  expect("a DeltaNet key size", sizes.gdn_key_dim, kGdnHeadDim);
  expect("a DeltaNet value size", sizes.gdn_value_dim, kGdnHeadDim);
  expect("a convolution width", sizes.conv_taps, kConvTaps);

  // The upper limits keep the row counts that are derived from these inside an int.
  const auto expect_up_to = [&](const std::string& what, int stated, int limit) {
    if (stated <= 0 || stated > limit) throw_damaged(model, "its " + what + " is " + std::to_string(stated));
  };
  expect_up_to("hidden size", config.hidden_size, 1 << 20);
  expect_up_to("MLP size", config.mlp_size, 1 << 20);
  expect_up_to("vocabulary size", config.vocab_rows, 1 << 24);
  expect_up_to("context length", config.max_positions, 1 << 30);
  expect_up_to("layer count", static_cast<int>(config.layers.size()), 1 << 12);
  for (const int heads : {config.query_heads, config.kv_heads, config.gdn_key_heads, config.gdn_value_heads}) {
    expect_up_to("head count", heads, 1 << 12);
  }
  if (config.query_heads % config.kv_heads != 0 || config.gdn_value_heads % config.gdn_key_heads != 0) {
    throw_damaged(model, "its heads do not form equal groups");
  }
  const bool positive = config.rms_epsilon > 0 && config.rope_theta > 0;
  if (!positive) throw_damaged(model, "its norm epsilon or RoPE base is not positive");
}

void set_experts(const std::filesystem::path& model, const StatedExperts& stated, ModelConfig& config) {
  constexpr int kMostLayers = 256;  // Each has hundreds of tensors, and all of those are listed.
  const auto [count, chosen, size, shared_size] = stated;
  if (chosen < 1 || chosen > count) {
    throw_damaged(model, fmt::format("it chooses {} of {} experts", chosen, count));
  }
  const auto expect_up_to = [&](const char* what, std::int64_t number, int limit) {
    if (number <= limit) return;
    throw Error(fmt::format("{} has {} {}, but Tandem runs up to {}. Use a smaller model, such as Qwen3.6-35B-A3B.",
                            model.string(), number, what, limit));
  };
  expect_up_to("experts", count, ExpertConfig::kMostExperts);
  expect_up_to("experts for each token", chosen, ExpertConfig::kMostChosen);
  expect_up_to("layers of experts", std::ssize(config.layers), kMostLayers);
  if (shared_size != size) {
    throw Error(fmt::format("{} has a shared expert of size {} beside others of {}, but Tandem needs them equal. {}",
                            model.string(), shared_size, size, kSupported));
  }
  config.experts = {count, chosen};
  config.mlp_size = size;
}

void complete_text_assets(const std::filesystem::path& model, const ModelConfig& config, TextAssets& assets) {
  if (assets.tokens.empty() || std::ssize(assets.tokens) > config.vocab_rows) {
    throw_damaged(model, "it has " + std::to_string(assets.tokens.size()) + " tokens for " +
                             std::to_string(config.vocab_rows) + " embedding rows");
  }
  std::vector<int>& stops = assets.stop_tokens;
  // A config that was written without an end token carries a default, which may lie beyond this vocabulary.
  std::erase_if(stops, [&](int id) { return id < 0 || id >= std::ssize(assets.tokens); });
  for (const AddedToken& token : assets.added) {
    const std::string& spelling = assets.tokens[token.id];
    if (spelling == "<|im_end|>" || spelling == "<|endoftext|>") stops.push_back(token.id);
  }
  std::sort(stops.begin(), stops.end());
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
}

void throw_unknown_type(const std::filesystem::path& model, const std::string& tensor, const std::string& type) {
  throw Error(model.string() + " stores tensor " + tensor + " as " + type +
              ", which Tandem does not read. Use another quantization of the model.");
}

void check_shape(const std::filesystem::path& model, const std::string& tensor, std::pair<int, int> stored,
                 std::pair<int, int> wanted) {
  if (stored == wanted) return;
  const auto text = [](auto shape) { return std::to_string(shape.first) + " x " + std::to_string(shape.second); };
  throw Error(model.string() + " does not fit the model's geometry: tensor " + tensor + " is " + text(stored) +
              ", not " + text(wanted) + ".");
}

void check_count(const std::filesystem::path& model, const std::string& tensor, std::uint64_t stored,
                 std::uint64_t wanted) {
  if (stored == wanted) return;
  throw Error(model.string() + " does not fit the model's geometry: tensor " + tensor + " has " +
              std::to_string(stored) + " values, not " + std::to_string(wanted) + ".");
}

std::pair<int, int> rows_and_columns(const std::filesystem::path& model, const std::string& tensor,
                                     const std::vector<std::uint64_t>& shape) {
  constexpr std::uint64_t kLimit = std::numeric_limits<int>::max();
  std::uint64_t rows = 1;
  std::uint64_t columns = 1;
  for (const std::uint64_t size : shape) {
    rows *= columns;
    columns = size;
    if (rows > kLimit || columns > kLimit) throw_damaged(model, "tensor " + tensor + " has an impossible shape");
  }
  return {static_cast<int>(rows), static_cast<int>(columns)};
}

std::filesystem::path sibling_file(const std::filesystem::path& folder, const std::string& name,
                                   const std::filesystem::path& model) {
  constexpr std::string_view kForbidden("/\\\0", 3);
  if (name.empty() || name == "." || name == ".." || name.find_first_of(kForbidden) != std::string::npos) {
    throw_damaged(model, "it names a file elsewhere, '" + name + "'");
  }
  std::error_code ignored;
  if (!std::filesystem::exists(folder / name, ignored)) {
    throw Error((folder / name).string() + " is missing. Put all files of the model in one folder.");
  }
  return folder / name;
}

bool is_listed(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

bool has_extension(const std::filesystem::path& path, std::string_view extension) {
  return std::ranges::equal(path.extension().native(), extension, {}, [](unsigned char c) { return std::tolower(c); });
}

std::vector<std::filesystem::path> files_with_extension(const std::filesystem::path& folder,
                                                        std::string_view extension) {
  std::vector<std::filesystem::path> paths;
  std::error_code cause;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder, cause)) {
    if (has_extension(path, extension) && !path.filename().native().starts_with('.')) paths.push_back(path);
  }
  if (cause) throw Error("Cannot read " + folder.string() + ": " + cause.message() + ".");
  std::ranges::sort(paths);
  return paths;
}

std::pair<std::string, std::string> split_merge(const std::filesystem::path& model, const std::string& merge) {
  const std::size_t space = merge.find(' ');
  if (space == std::string::npos) throw_damaged(model, "its merge '" + merge + "' is not a pair");
  return {merge.substr(0, space), merge.substr(space + 1)};
}

}  // namespace tandem
