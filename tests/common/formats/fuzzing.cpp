#include "tests/common/formats/fuzzing.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <random>
#include <utility>

#include "common/error.hpp"
#include "common/formats/open.hpp"
#include "common/model/model_file.hpp"
#include "common/model/rows.hpp"
#include "tests/fuzz/fuzz.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) static_cast<void>(start)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) static_cast<void>(start)
#endif

namespace tandem::fuzz {
namespace {

constexpr std::size_t kLongestShortInput = 256;
constexpr std::size_t kNoiseBytes = 140'000;

/// The extent of each quoted string and each run of digits.
std::vector<std::pair<std::size_t, std::size_t>> fields_of(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789";
  std::vector<std::pair<std::size_t, std::size_t>> fields;
  for (std::size_t at = 0; (at = text.find_first_of("\"0123456789", at)) != std::string_view::npos;) {
    const std::size_t end = text[at] == '"' ? text.find('"', at + 1) + 1 : text.find_first_not_of(kDigits, at);
    if (end <= at || end > text.size()) break;
    fields.emplace_back(at, end - at);
    at = end;
  }
  return fields;
}

void edit(std::string& text, std::mt19937& random) {
  if (text.starts_with("GGUF") || random() % 8 == 0) {
    char& byte = text[random() % text.size()];
    byte = static_cast<char>(random() % 2 == 0 ? random() : byte ^ 1U << random() % 8);
    return;
  }
  const auto fields = fields_of(text);
  const auto [at, size] = fields[random() % fields.size()];
  const auto [other_at, other_size] = fields[random() % fields.size()];
  const std::uint64_t number = std::strtoull(&text[at], nullptr, 10);
  const std::array near{number + 1, number - 1, number * 2,
                        number / 2, number + 8, (std::uint64_t{1} << random() % 64) - random() % 2};
  const bool swaps = text[at] == '"' || random() % 4 == 0;
  text.replace(at, size, swaps ? text.substr(other_at, other_size) : std::to_string(near[random() % near.size()]));
}

struct Folder {
  Folder() { require(mkdtemp(path.data()) != nullptr, "a temporary folder can be made"); }
  ~Folder() { std::filesystem::remove_all(path); }

  std::string path = std::filesystem::temp_directory_path() / "tandem-fuzz-XXXXXX";
};

/// AddressSanitizer knows no bounds inside a mapped file, so the rest of each source's last page is marked meanwhile.
void decode_guarded(const StoredMatrix& matrix, int row, std::span<float> values) {
  const auto sources = sources_of(matrix);
  [[maybe_unused]] const auto rest = [](const std::byte* end) { return -reinterpret_cast<std::uintptr_t>(end) % 4096; };
  [[maybe_unused]] const auto guard = [&](auto source) {
    return std::min<std::size_t>(16, rest(source.data() + source.size()));
  };
  for (const auto source : sources) ASAN_POISON_MEMORY_REGION(source.data() + source.size(), guard(source));
  for (const auto source : sources) ASAN_UNPOISON_MEMORY_REGION(source.data(), source.size());
  matrix.decode_row(row, values);
  for (const auto source : sources) ASAN_UNPOISON_MEMORY_REGION(source.data() + source.size(), guard(source));
}

void read_matrix(const ModelFile& model, const TensorSpec& shape) {
  const StoredMatrix matrix = model.matrix(shape.name, shape.rows, shape.columns);
  require(matrix.rows == shape.rows && matrix.columns == shape.columns, "a matrix has the shape that was asked for");
  require(matrix.columns % block_info(matrix.type).values == 0, "rows are whole blocks");
  require(matrix.row_scales.empty() || std::ssize(matrix.row_scales) == shape.rows, "each row has a scale");
  require(matrix.column_heads.empty() || std::ssize(matrix.column_heads) * kGdnHeadDim == shape.columns,
          "each head has a place");
  std::vector<float> values(shape.columns);
  for (const int row : {0, shape.rows - 1}) decode_guarded(matrix, row, values);
  matrix.input.restore(values);
}

}  // namespace

std::vector<TensorSpec> sample_matrices() {
  const TensorTable table({.hidden_size = kSampleHidden,
                           .mlp_size = 256,
                           .vocab_rows = 128,
                           .query_heads = 1,
                           .kv_heads = 1,
                           .gdn_key_heads = 1,
                           .gdn_value_heads = 2,
                           .layers = {LayerKind::kGdn, LayerKind::kAttention}});
  std::vector<TensorSpec> matrices;
  std::ranges::copy_if(table, std::back_inserter(matrices), &TensorSpec::is_matrix);
  return matrices;
}

std::vector<std::string> with_short_seeds(std::vector<std::string> samples) {
  for (std::size_t i = samples.size() * 3; i > 0; --i) samples.emplace_back(1, static_cast<char>(i));
  return samples;
}

std::string expand(std::string_view input, const std::vector<std::string>& samples) {
  if (input.empty() || input.size() > kLongestShortInput) return std::string(input);
  std::seed_seq seed(input.begin(), input.end());
  std::mt19937 random(seed);
  std::string text = samples[random() % samples.size()];
  for (std::size_t edits = input.size() == 1 ? 0 : 1 + random() % 3; edits > 0; --edits) edit(text, random);
  return text;
}

std::vector<std::string_view> sections_of(std::string_view input, std::size_t count) {
  std::vector<std::string_view> sections(count);
  for (std::string_view& section : sections) {
    section = input.substr(0, input.find(kSectionBreak));
    input.remove_prefix(std::min(input.size(), section.size() + kSectionBreak.size()));
  }
  return sections;
}

std::string filler(std::string_view start) {
  static const std::string kNoise = [] {
    std::string noise(kNoiseBytes, ' ');
    std::ranges::generate(noise, std::minstd_rand());
    return noise;
  }();
  return std::string(start) + kNoise.substr(std::min(start.size(), kNoiseBytes));
}

std::filesystem::path add_zeros(const std::filesystem::path& file) {
  std::filesystem::resize_file(file, std::filesystem::file_size(file) + kFillerBytes);
  return file;
}

std::filesystem::path write_file(const std::string& name, std::string_view bytes) {
  static const Folder kFolder;
  std::filesystem::path path = std::filesystem::path(kFolder.path) / name;
  std::filesystem::remove(path);  // Truncating it would make some file systems flush it.
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

void read_model(const std::filesystem::path& path) {
  const std::unique_ptr<ModelFile> model = open_model(path);
  const ModelConfig& config = model->config();
  const TextAssets text = model->text_assets();
  require(std::ssize(text.tokens) <= config.vocab_rows, "each token has a row");
  require(text.draft_tokens.empty() || text.draft_tokens.back() < std::ssize(text.tokens), "drafts are tokens");
  for (const TensorSpec& shape : TensorTable(config)) {
    if (shape.is_matrix) read_matrix(*model, shape);
  }
  if (config.has_draft_head)
    read_matrix(*model, {"mtp.draft_head.weight", true, config.vocab_rows, config.hidden_size});

  const int channels = (2 * config.gdn_key_heads + config.gdn_value_heads) * kGdnHeadDim;
  for (const auto& [name, count] :
       {std::pair{"norm.weight", config.hidden_size}, {"layers.0.linear_attn.conv1d.weight", channels * kConvTaps}}) {
    require(std::ssize(model->values(name, count)) == count, "a tensor has the size that was asked for");
  }
}

}  // namespace tandem::fuzz
