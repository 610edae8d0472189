#include "common/formats/safetensors/shards.hpp"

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

std::string logical_name(std::string name) {
  // The nesting of these two depends on the program that saved the checkpoint.
  for (const std::string_view prefix : {"model.", "language_model.", "model."}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  return name;
}

bool size_fits_shape(const Tensor& tensor) {
  static const std::map<std::string, std::size_t> kBytes = {{"F32", 4}, {"I32", 4}, {"F16", 2},     {"BF16", 2},
                                                            {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E8M0", 1}};
  const auto found = kBytes.find(tensor.dtype);
  return found == kBytes.end() || tensor.bytes.size() == tensor.elements() * found->second;
}

}  // namespace

void Tensor::expect_shape(int wanted_rows, int wanted_columns) const {
  check_shape(file.path(), name, {rows, columns}, {wanted_rows, wanted_columns});
}

void Tensor::throw_unreadable_type() const { throw_unknown_type(file.path(), name, dtype); }

Shards::Shards(const fs::path& folder) : folder_(folder) {
  for (const fs::path& shard : shard_paths(folder)) add(shard);
}

const Tensor* Shards::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? &found->second : nullptr;
}

const Tensor& Shards::at(const std::string& name) const {
  const Tensor* tensor = find(name);
  if (tensor == nullptr) throw_damaged(folder_, "it has no tensor " + name);
  return *tensor;
}

void Shards::add(const fs::path& shard) {
  const MappedFile file(shard);
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.slice(0, sizeof(header_bytes)).data(), sizeof(header_bytes));
  const std::uint64_t data_offset = sizeof(header_bytes) + file.slice(sizeof(header_bytes), header_bytes).size();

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
      tensors_.insert_or_assign(logical_name(name), tensor);
    }
  });
}

}  // namespace tandem::safetensors
