#include "common/formats/safetensors/shards.hpp"

#include <spdlog/spdlog.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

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
