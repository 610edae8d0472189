#include "common/formats/gguf/tensors.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/quant/planes.hpp"

namespace tandem {
namespace {

constexpr std::uint32_t kE4m3TypeId = 43;

std::optional<BlockType> block_type(const MappedFile& file, const GgufDirectory::Record& record) {
  if (record.type_id == kE4m3TypeId) return std::nullopt;
  for (const BlockType type : kBlockTypes) {
    if (std::cmp_equal(block_info(type).gguf_id, record.type_id)) return type;
  }
  throw Error(
      fmt::format("{} stores tensor {} as type {}, which Tandem does not know; it may be newer than this version, or "
                  "that of a fork of llama.cpp. Use another quantization of the model, such as Q4_K_M.",
                  file.path().string(), record.name, record.type_id));
}

/// The bytes from the start of a tensor to that of the next one, or to the end of the file.
std::uint64_t room_of(const MappedFile& file, const GgufDirectory& directory, std::size_t index) {
  const std::uint64_t end = index + 1 < directory.records.size()
                                ? directory.records[index + 1].offset
                                : file.size() - std::min<std::uint64_t>(file.size(), directory.data_offset);
  return end - std::min(end, directory.records[index].offset);
}

bool fills_room(std::uint64_t bytes, std::uint64_t room, std::uint64_t alignment) {
  return bytes <= room && room - bytes < alignment;
}

/// Prism's first Bonsai files give the id of Q2_0 to the type that is PQ2_0 in its later ones. A small tensor fills its
/// room as either type, so the whole file decides.
bool q2_0_means_pq2_0(const MappedFile& file, const GgufDirectory& directory) {
  for (std::size_t i = 0; i < directory.records.size(); ++i) {
    const GgufDirectory::Record& record = directory.records[i];
    if (std::cmp_not_equal(record.type_id, block_info(BlockType::kQ2_0).gguf_id)) continue;
    const std::pair<int, int> shape = rows_and_columns(file.path(), record.name, record.shape);
    const auto fills_as = [&](BlockType type) {
      return shape.second % block_info(type).values == 0 &&
             fills_room(shape.first * stored_bytes(type, shape.second), room_of(file, directory, i),
                        directory.alignment);
    };
    if (fills_as(BlockType::kQ2_0) != fills_as(BlockType::kPQ2_0)) return fills_as(BlockType::kPQ2_0);
  }
  return false;
}

}  // namespace

void GgufTensors::add(const MappedFile& file, const GgufDirectory& directory, std::string_view prefix) {
  const bool has_pq2_0 = q2_0_means_pq2_0(file, directory);
  std::vector<std::pair<std::size_t, Tensor>> added;  // Each with the index of its record.
  std::vector<Extent> extents;
  for (std::size_t i = 0; i < directory.records.size(); ++i) {
    const GgufDirectory::Record& record = directory.records[i];
    if (!record.name.starts_with(prefix)) continue;
    const auto [rows, columns] = rows_and_columns(file.path(), record.name, record.shape);
    Tensor tensor{file, block_type(file, record), rows, columns};
    if (has_pq2_0 && tensor.type == BlockType::kQ2_0) tensor.type = BlockType::kPQ2_0;
    if (columns % (tensor.type ? block_info(*tensor.type).values : kCodeRun) != 0) {
      throw_damaged(file.path(), "the rows of tensor " + record.name + " are not whole blocks");
    }
    if (record.offset % directory.alignment != 0) {
      throw_damaged(file.path(), "the offset of tensor " + record.name + " is not a multiple of the alignment");
    }
    extents.push_back({record.name, record.offset, rows * tensor.row_bytes()});
    added.emplace_back(i, std::move(tensor));
  }
  check_no_overlap(file.path(), extents);

  for (auto& [index, tensor] : added) {
    const GgufDirectory::Record& record = directory.records[index];
    const std::uint64_t bytes = tensor.rows * tensor.row_bytes();
    const std::uint64_t room = room_of(file, directory, index);
    if (index + 1 < directory.records.size() && !fills_room(bytes, room, directory.alignment)) {
      throw_unknown_layout(file.path(),
                           fmt::format("tensor {} takes {} bytes as type {}, but has {} up to tensor {}", record.name,
                                       bytes, record.type_id, room, directory.records[index + 1].name));
    }
    const std::uint64_t start = directory.data_offset + file.slice(directory.data_offset, record.offset).size();
    tensor.data = file.slice(start, bytes).data();
    if (!tensors_.emplace(record.name, std::move(tensor)).second) {
      throw_damaged(file.path(), "it lists tensor " + record.name + " twice");
    }
  }
}

void GgufTensors::remove(std::string_view prefix) {
  std::erase_if(tensors_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

std::vector<std::string> GgufTensors::names() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors_) names.push_back(name);
  return names;
}

bool GgufTensors::any_starts_with(const std::string& prefix) const {
  const auto first = tensors_.lower_bound(prefix);
  return first != tensors_.end() && first->first.starts_with(prefix);
}

StoredMatrix GgufTensors::matrix(const std::string& name, std::pair<int, int> shape, int first, int count) const {
  const Tensor& tensor = find(name);
  check_shape(tensor.file.path(), name, {tensor.rows, tensor.columns}, shape);
  return tensor.row_range(first, count);
}

std::vector<float> GgufTensors::values(const std::string& name, int count) const {
  const Tensor& tensor = find(name);
  check_count(tensor.file.path(), name, std::uint64_t{1} * tensor.rows * tensor.columns, count);
  const StoredMatrix matrix = tensor.row_range(0, tensor.rows);
  std::vector<float> values(count);
  for (int row = 0; row < tensor.rows; ++row) {
    matrix.decode_row(row, std::span(values).subspan(std::size_t{1} * row * tensor.columns, tensor.columns));
  }
  return values;
}

StoredMatrix GgufTensors::Tensor::row_range(int first, int count) const {
  const std::span<const std::byte> bytes(data + first * row_bytes(), count * row_bytes());
  if (type) return {.type = *type, .rows = count, .columns = columns, .data = bytes.data()};
  // The blocks get a scale of 1. The tensor's own scale is another tensor, which the model's reader applies.
  static constexpr float kOne = 1;
  return to_matrix({.name = "F8_E4M3",
                    .rows = count,
                    .columns = columns,
                    .coding = {.kind = CodeKind::kE4M3, .bits = 8},
                    .codes =
                        [bytes, pitch = row_bytes()](int row, int column, std::span<std::uint8_t> codes) {
                          unpack_bits(&bytes[row * pitch + column], 8, codes);
                        },
                    .group = columns,
                    .scale_type = Number::kF32,
                    .scale = [](int /*row*/, int /*group*/) { return reinterpret_cast<const std::byte*>(&kOne); },
                    .sources = {bytes}});
}

const GgufTensors::Tensor& GgufTensors::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw_missing_tensor(model_, name);
  return found->second;
}

}  // namespace tandem
