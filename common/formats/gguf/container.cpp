#include "common/formats/gguf/container.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/limits.hpp"

namespace tandem {
namespace {

enum class ValueType : std::uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kText, kArray, kU64, kI64, kF64 };

/// Reads a header from front to back, never past the end of the file.
class Cursor {
 public:
  Cursor(const MappedFile& file, std::uint64_t offset) : file_(&file), offset_(offset) {}

  [[nodiscard]] std::uint64_t offset() const { return offset_; }

  template <typename T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  /// A number of items, each of which takes at least a byte.
  std::uint64_t read_count() {
    const auto count = read<std::uint64_t>();
    return file_->slice(offset_, count).size();
  }

  std::string_view read_text() {
    const auto bytes = take(read<std::uint64_t>());
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  ValueType read_type() {
    const auto id = read<std::uint32_t>();
    if (id > static_cast<std::uint32_t>(ValueType::kF64)) throw_damaged(file_->path(), "a key has an unknown type");
    return static_cast<ValueType>(id);
  }

  void expect_type(ValueType type, const std::string& key) {
    if (read_type() != type) throw_wrong_type(key);
  }

  int read_integer(ValueType type, const std::string& key) {
    switch (type) {
      case ValueType::kBool:
      case ValueType::kU8:
        return read_as_int<std::uint8_t>(key);
      case ValueType::kI8:
        return read_as_int<std::int8_t>(key);
      case ValueType::kU16:
        return read_as_int<std::uint16_t>(key);
      case ValueType::kI16:
        return read_as_int<std::int16_t>(key);
      case ValueType::kU32:
        return read_as_int<std::uint32_t>(key);
      case ValueType::kI32:
        return read_as_int<std::int32_t>(key);
      case ValueType::kU64:
        return read_as_int<std::uint64_t>(key);
      case ValueType::kI64:
        return read_as_int<std::int64_t>(key);
      default:
        throw_wrong_type(key);
    }
  }

  void skip_value() {
    ValueType type = read_type();
    std::uint64_t count = 1;
    if (type == ValueType::kArray) {
      type = read_type();
      count = read_count();
    }
    if (type == ValueType::kArray) throw_unknown_layout(file_->path(), "a key holds nested arrays");
    if (type == ValueType::kText) {
      for (std::uint64_t i = 0; i < count; ++i) read_text();
    } else {
      constexpr std::array<std::uint64_t, 13> kBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
      take(count * kBytes.at(static_cast<std::size_t>(type)));
    }
  }

 private:
  std::span<const std::byte> take(std::uint64_t bytes) {
    const auto taken = file_->slice(offset_, bytes);
    offset_ += bytes;
    return taken;
  }

  template <typename T>
  int read_as_int(const std::string& key) {
    const T value = read<T>();
    if (!std::in_range<int>(value)) throw_damaged(file_->path(), "key " + key + " is out of range");
    return static_cast<int>(value);
  }

  [[noreturn]] void throw_wrong_type(const std::string& key) const {
    throw_unknown_layout(file_->path(), "key " + key + " has an unexpected type");
  }

  const MappedFile* file_;
  std::uint64_t offset_;
};

/// The path of part `number`, from 1, if `path` is named like NAME-00001-of-00003.gguf.
std::optional<std::filesystem::path> sibling_part(const std::filesystem::path& path, int number) {
  constexpr std::string_view kPattern = "-00000-of-00000";
  std::string stem = path.stem().string();
  if (stem.size() < kPattern.size()) return std::nullopt;
  const std::size_t start = stem.size() - kPattern.size();
  const auto fits = [](char wanted, char got) { return wanted == '0' ? got >= '0' && got <= '9' : got == wanted; };
  if (!std::ranges::equal(kPattern, stem.substr(start), fits)) return std::nullopt;
  stem.replace(start + 1, 5, std::to_string(100'000 + number).substr(1));
  return path.parent_path() / (stem + path.extension().string());
}

std::filesystem::path existing_part(const std::filesystem::path& path, int number) {
  const auto part = sibling_part(path, number);
  if (!part) {
    throw Error(path.string() + " is a part of a split file. Keep the parts' names, as in NAME-00001-of-00002.gguf.");
  }
  if (!std::filesystem::exists(*part)) {
    throw Error(part->string() + " is missing. Put all parts of a split file in one folder.");
  }
  return *part;
}

}  // namespace

GgufFile::GgufFile(const std::filesystem::path& path) : file_(path) {
  constexpr std::string_view kMagic = "GGUF";
  if (!kMagic.starts_with(file_.text().substr(0, kMagic.size()))) {
    throw Error(path.string() + " is not a GGUF file. A MODEL is a GGUF file, a .ninfer file or a safetensors folder.");
  }
  Cursor cursor(file_, kMagic.size());
  if (const auto version = cursor.read<std::uint32_t>(); version != 2 && version != 3) {
    throw Error(path.string() + " has GGUF version " + std::to_string(version) +
                ", but Tandem reads little-endian files of versions 2 and 3.");
  }
  const std::uint64_t tensor_count = cursor.read_count();
  const std::uint64_t key_count = cursor.read_count();

  for (std::uint64_t i = 0; i < key_count; ++i) {
    const std::string key(cursor.read_text());
    value_offsets_[key] = cursor.offset();
    cursor.skip_value();
  }
  for (std::uint64_t i = 0; i < tensor_count; ++i) {
    GgufDirectory::Record& tensor = directory_.records.emplace_back();
    tensor.name = cursor.read_text();
    const auto rank = cursor.read<std::uint32_t>();
    if (rank == 0 || rank > 8) throw_damaged(path, "tensor " + tensor.name + " has an impossible shape");
    tensor.shape.resize(rank);
    std::generate(tensor.shape.rbegin(), tensor.shape.rend(), [&] { return cursor.read<std::uint64_t>(); });
    tensor.type_id = cursor.read<std::uint32_t>();
    tensor.offset = cursor.read<std::uint64_t>();
  }

  const int alignment = integer_or("general.alignment", 32);
  if (alignment <= 0) throw_damaged(path, "its alignment is not positive");
  directory_.alignment = alignment;
  directory_.data_offset = round_up<std::uint64_t>(cursor.offset(), alignment);
  std::ranges::stable_sort(directory_.records, {}, &GgufDirectory::Record::offset);
}

int GgufFile::integer(const std::string& key) const {
  Cursor cursor(file_, value_offset(key));
  return cursor.read_integer(cursor.read_type(), key);
}

float GgufFile::real(const std::string& key) const {
  Cursor cursor(file_, value_offset(key));
  cursor.expect_type(ValueType::kF32, key);
  return cursor.read<float>();
}

std::string GgufFile::text(const std::string& key) const {
  Cursor cursor(file_, value_offset(key));
  cursor.expect_type(ValueType::kText, key);
  return std::string(cursor.read_text());
}

std::vector<int> GgufFile::integers(const std::string& key) const {
  Cursor cursor(file_, value_offset(key));
  if (cursor.read_type() != ValueType::kArray) return {integer(key)};
  const ValueType type = cursor.read_type();
  std::vector<int> values(cursor.read_count());
  for (int& value : values) value = cursor.read_integer(type, key);
  return values;
}

std::vector<std::string> GgufFile::texts(const std::string& key) const {
  Cursor cursor(file_, value_offset(key));
  cursor.expect_type(ValueType::kArray, key);
  cursor.expect_type(ValueType::kText, key);
  std::vector<std::string> values(cursor.read_count());
  for (std::string& value : values) value = cursor.read_text();
  return values;
}

void GgufFile::add_tensors(GgufTensors& table, std::string_view prefix) const {
  table.add(file_, directory_, prefix);
  const int parts = integer_or("split.count", 1);
  if (parts > std::numeric_limits<std::uint16_t>::max()) throw_damaged(path(), "it has too many parts");
  for (int number = 2; number <= parts; ++number) {
    const GgufFile part(existing_part(path(), number));
    const auto agrees = [&](const char* key, int expected) { return part.integer_or(key, expected) == expected; };
    const char* total = "split.tensors.count";
    if (!agrees("split.no", number - 1) || !agrees("split.count", parts) ||
        (has(total) && !agrees(total, integer(total)))) {
      throw Error(part.path().string() + " is not part " + std::to_string(number) + " of " + path().string() +
                  ". Download all files of the model again.");
    }
    table.add(part.file_, part.directory_, prefix);
  }
}

std::uint64_t GgufFile::value_offset(const std::string& key) const {
  const auto found = value_offsets_.find(key);
  if (found == value_offsets_.end()) throw_unknown_layout(path(), "it has no key " + key);
  return found->second;
}

std::filesystem::path first_gguf_part(const std::filesystem::path& path) {
  return sibling_part(path, 1) ? existing_part(path, 1) : path;
}

}  // namespace tandem
