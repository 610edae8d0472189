#include "tests/common/model/fuzzing.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <random>

#include "common/error.hpp"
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

void read_matrix(const ModelFile& model, const MatrixShape& shape) {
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

std::vector<MatrixShape> sample_matrices() {
  return list_matrices({.hidden_size = kSampleHidden,
                        .mlp_size = 256,
                        .vocab_rows = 128,
                        .query_heads = 1,
                        .kv_heads = 1,
                        .gdn_key_heads = 1,
                        .gdn_value_heads = 2,
                        .layers = {LayerKind::kGdn, LayerKind::kAttention}});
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
    std::string noise(kFillerBytes, ' ');
    std::ranges::generate(noise, std::minstd_rand());
    return noise;
  }();
  return std::string(start) + kNoise.substr(std::min(start.size(), kFillerBytes));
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
  for (const MatrixShape& shape : list_matrices(config)) read_matrix(*model, shape);
  if (config.has_draft_head) read_matrix(*model, {"mtp.draft_head.weight", config.vocab_rows, config.hidden_size});

  const int channels = (2 * config.gdn_key_heads + config.gdn_value_heads) * kGdnHeadDim;
  for (const auto& [name, count] :
       {std::pair{"norm.weight", config.hidden_size}, {"layers.0.linear_attn.conv1d.weight", channels * kConvTaps}}) {
    require(std::ssize(model->values(name, count)) == count, "a tensor has the size that was asked for");
  }
}

}  // namespace tandem::fuzz
