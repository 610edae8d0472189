#include "common/formats/safetensors/shards.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/formats/json_fields.hpp"

namespace tandem::safetensors {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Those that the index names, or all in the folder if there is no index.
std::set<fs::path> shard_paths(const fs::path& folder) {
  std::set<fs::path> paths;
  if (const fs::path index = folder / "model.safetensors.index.json"; is_listed(index)) {
    use_json(index, MappedFile(index).text(), [&](const json& root) {
      std::set<std::string> names;
      for (const json& name : root.at("weight_map")) names.insert(name.get<std::string>());
      for (const std::string& name : names) paths.insert(sibling_file(folder, name, index));
    });
    return paths;
  }
  for (const fs::path& path : files_with_extension(folder, ".safetensors")) paths.insert(path);
  if (paths.empty()) throw Error(folder.string() + " has no safetensors file. Download the whole model.");
  return paths;
}

std::string logical_name(std::string_view name) {
  // The order of these two, and how often they repeat, depends on the program that saved the checkpoint.
  while (name.starts_with("model.") || name.starts_with("language_model.")) name.remove_prefix(name.find('.') + 1);
  return std::string(name);
}

bool size_fits_shape(const Tensor& tensor) {
  static const std::map<std::string, std::size_t> kBytes = {{"F32", 4}, {"I32", 4}, {"F16", 2},     {"BF16", 2},
                                                            {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E8M0", 1}};
  const auto found = kBytes.find(tensor.dtype);
  return found == kBytes.end() || tensor.bytes.size() == tensor.elements() * found->second;
}

/// By logical name.
std::map<std::string, Tensor> read_shard(const fs::path& shard) {
  const MappedFile file(shard);
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.slice(0, sizeof(header_bytes)).data(), sizeof(header_bytes));
  const std::uint64_t data_offset = sizeof(header_bytes) + file.slice(sizeof(header_bytes), header_bytes).size();

  std::map<std::string, Tensor> tensors;
  std::vector<Extent> extents;
  use_json(shard, file.text().substr(sizeof(header_bytes), header_bytes), [&](const json& header) {
    for (const auto& [name, record] : header.items()) {
      if (name == "__metadata__") continue;
      const std::uint64_t begin = as_size(record.at("data_offsets").at(0));
      const std::uint64_t end = as_size(record.at("data_offsets").at(1));
      if (begin > end) throw_damaged(shard, "tensor " + name + " ends before it begins");
      const std::vector<std::uint64_t> shape = as_sizes(record.at("shape"));
      const auto [rows, columns] = rows_and_columns(shard, name, shape);
      const Tensor tensor{file, name,    record.at("dtype").get<std::string>(),      shape,
                          rows, columns, file.slice(data_offset, end).subspan(begin)};
      if (!size_fits_shape(tensor)) throw_damaged(shard, "the size of tensor " + name + " does not fit its shape");
      tensors.insert_or_assign(logical_name(name), tensor);
      extents.push_back({name, begin, end - begin});
    }
  });
  check_no_overlap(shard, std::move(extents));
  return tensors;
}

/// A module whose tensors have a first dimension for the experts.
struct StackedModule {
  std::string_view name;
  std::vector<std::string_view> matrices;  ///< That an expert has there, in the order of their rows.
};

/// Those of transformers, then those of MLX.
const std::vector<StackedModule> kStackedModules = {{"experts.gate_up_proj", {"gate_proj", "up_proj"}},
                                                    {"experts.down_proj", {"down_proj"}},
                                                    {"switch_mlp.gate_proj", {"gate_proj"}},
                                                    {"switch_mlp.up_proj", {"up_proj"}},
                                                    {"switch_mlp.down_proj", {"down_proj"}}};

/// How a linear module's tensor would end, given what follows a stacked module's name: "", "_scale_inv" or ".weight".
std::string module_suffix(std::string_view rest) {
  const bool is_of_weight = rest.empty() || rest.starts_with("_scale") || rest == "_packed" || rest == "_global_scale";
  return is_of_weight ? "weight" + std::string(rest) : std::string(rest.substr(1));
}

/// One of `parts` equal parts of the first dimension. A tensor with a single value there, a scale, serves them all.
Tensor part_of(Tensor tensor, int part, int parts) {
  if (tensor.shape.empty() || tensor.shape[0] == 1) return tensor;
  if (tensor.shape[0] % parts != 0) throw_unknown_layout(tensor.file.path(), tensor.name + " does not fit the experts");
  const std::size_t bytes = tensor.bytes.size() / parts;
  tensor.bytes = tensor.bytes.subspan(part * bytes, bytes);
  tensor.shape[0] /= parts;
  std::tie(tensor.rows, tensor.columns) = rows_and_columns(tensor.file.path(), tensor.name, tensor.shape);
  return tensor;
}

}  // namespace

void Tensor::expect_shape(int wanted_rows, int wanted_columns) const {
  check_shape(file.path(), name, {rows, columns}, {wanted_rows, wanted_columns});
}

void Tensor::throw_unreadable_type() const { throw_unknown_type(file.path(), name, dtype); }

Shards::Shards(const fs::path& folder) : folder_(folder) {
  const std::set<fs::path> listed = shard_paths(folder);
  for (const fs::path& shard : listed) {
    for (const auto& [name, tensor] : read_shard(shard)) tensors_.insert_or_assign(name, tensor);
  }
  for (const fs::path& shard : files_with_extension(folder, ".safetensors")) {
    if (!listed.contains(shard)) add_unlisted_mtp(shard);
  }
}

const Tensor* Shards::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? &found->second : nullptr;
}

const Tensor& Shards::at(const std::string& name) const {
  const Tensor* tensor = find(name);
  if (tensor == nullptr) {
    throw Error(folder_.string() + " has no tensor " + name + ". Download all of its safetensors files; if they are " +
                "there, it has a layout that Tandem does not know.");
  }
  return *tensor;
}

void Shards::unstack_experts(int count) {
  std::map<std::string, Tensor> views;
  std::erase_if(tensors_, [&](const auto& entry) {
    const auto& [name, stack] = entry;
    const auto holds = [&](const StackedModule& module) { return entry.first.find(module.name) != std::string::npos; };
    const auto module = std::ranges::find_if(kStackedModules, holds);
    if (module == kStackedModules.end()) return false;
    const std::size_t start = name.find(module->name);
    const std::string suffix = module_suffix(std::string_view(name).substr(start + module->name.size()));
    const int matrices = static_cast<int>(module->matrices.size());
    for (int id = 0; id < count; ++id) {
      Tensor expert = part_of(stack, id, count);
      if (expert.shape.size() > 1 && expert.shape[0] == 1) expert.shape.erase(expert.shape.begin());
      for (int i = 0; i < matrices; ++i) {
        views.emplace(fmt::format("{}experts.{}.{}.{}", name.substr(0, start), id, module->matrices[i], suffix),
                      part_of(expert, i, matrices));
      }
    }
    return true;
  });
  tensors_.merge(views);
  if (!views.empty()) throw_unused_tensor(folder_, views.begin()->second.name);  // The expert is there twice.
}

/// Some uploads add the MTP layer as a file that their index omits. The listed files win, module by module.
void Shards::add_unlisted_mtp(const fs::path& shard) {
  std::map<std::string, Tensor> found;
  try {
    found = read_shard(shard);
  } catch (const Error& error) {
    spdlog::warn("Ignoring a file that the model's index does not list: {}", error.what());
  }
  std::erase_if(found, [&](const auto& entry) {
    const std::string module = entry.first.substr(0, entry.first.rfind('.') + 1);
    const auto listed = tensors_.lower_bound(module);
    return !module.starts_with("mtp.") || (listed != tensors_.end() && listed->first.starts_with(module));
  });
  tensors_.merge(found);
}

}  // namespace tandem::safetensors
