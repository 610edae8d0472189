// What every reader checks, whatever the format. `model` is the path that errors name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/model/model_file.hpp"

namespace tandem {

[[noreturn]] void throw_other_architecture(const std::filesystem::path& model, const std::string& architecture);

/// Throws Error for a file that is well formed, but not arranged as any converter that Tandem knows arranges it.
[[noreturn]] void throw_unknown_layout(const std::filesystem::path& model, std::string_view problem);
[[noreturn]] void throw_missing_tensor(const std::filesystem::path& model, const std::string& tensor);
/// Running without a tensor of the trunk would give wrong text.
[[noreturn]] void throw_unused_tensor(const std::filesystem::path& model, const std::string& tensor);

/// The bytes of a tensor.
struct Extent {
  std::string name;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

void check_no_overlap(const std::filesystem::path& model, std::vector<Extent> extents);

/// The sizes that the kernels are built for, as a file states them.
struct FixedSizes {
  int head_dim = 0;
  int rotary_dim = 0;
  int gdn_key_dim = 0;
  int gdn_value_dim = 0;
  int conv_taps = 0;
};

void check_geometry(const std::filesystem::path& model, const ModelConfig& config, const FixedSizes& sizes);

/// A mixture of experts, as a file states it.
struct StatedExperts {
  int count = 0;
  int chosen = 0;
  int size = 0;
  int shared_size = 0;
};

/// Throws Error unless the kernels can run them. `config` must have its layers.
void set_experts(const std::filesystem::path& model, const StatedExperts& stated, ModelConfig& config);

/// Checks the ids against the model's tables, and adds the stop tokens that files often leave out.
void complete_text_assets(const std::filesystem::path& model, const ModelConfig& config, TextAssets& assets);

/// `type` is as the file spells it.
[[noreturn]] void throw_unknown_type(const std::filesystem::path& model, const std::string& tensor,
                                     const std::string& type);

// These throw Error for a tensor that is not as the geometry needs it. Shapes are rows and columns.
void check_shape(const std::filesystem::path& model, const std::string& tensor, std::pair<int, int> stored,
                 std::pair<int, int> wanted);
void check_count(const std::filesystem::path& model, const std::string& tensor, std::uint64_t stored,
                 std::uint64_t wanted);

/// A tensor's shape as a matrix: all dimensions but the last count as rows.
std::pair<int, int> rows_and_columns(const std::filesystem::path& model, const std::string& tensor,
                                     const std::vector<std::uint64_t>& shape);

/// The file in `folder` that a header of `model` names. Throws Error if it is missing, or if `name` leads elsewhere.
std::filesystem::path sibling_file(const std::filesystem::path& folder, const std::string& name,
                                   const std::filesystem::path& model);

/// Whether its folder lists it, even as a link that leads nowhere.
bool is_listed(const std::filesystem::path& path);

/// In either case. `extension` is in lower case, with its dot.
bool has_extension(const std::filesystem::path& path, std::string_view extension);

/// Sorted, and without hidden files.
std::vector<std::filesystem::path> files_with_extension(const std::filesystem::path& folder,
                                                        std::string_view extension);

/// Splits a merge that is written as "left right".
std::pair<std::string, std::string> split_merge(const std::filesystem::path& model, const std::string& merge);

}  // namespace tandem
