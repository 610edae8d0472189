// NInfer's container, versions 1 to 3: its directory and part files, with no knowledge of how a tensor is encoded.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/model/config.hpp"
#include "common/os/mapped_file.hpp"

namespace tandem::ninfer {

/// A tensor, or a resource such as the tokenizer.
struct Object {
  std::string id;
  std::string format;  ///< Empty for a resource.
  std::string layout;
  int rows = 1;  ///< All dimensions but the last.
  int columns = 1;
  int divisors = 1;          ///< NVFP4's, each for an equal share of the rows.
  std::uint64_t offset = 0;  ///< In the payloads of all files, end to end.
  std::uint64_t bytes = 0;

  [[nodiscard]] std::uint64_t elements() const { return std::uint64_t{1} * rows * columns; }
};

/// Elements [begin, end) of a tensor, in row-major order.
struct Range {
  const Object* object = nullptr;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  bool operator==(const Range&) const = default;
};

/// The ranges that make up one of the model's parameters.
using Binding = std::vector<Range>;

struct Directory {
  int version = 0;
  std::string name;                         ///< Before version 3, the id that implies the geometry. May be empty.
  std::optional<ModelConfig> config;        ///< From version 3 on.
  std::map<std::string, Object> objects;    ///< By id.
  std::map<std::string, Binding> bindings;  ///< Before version 3, each tensor under its own id.
  /// What a parameter's input needs, by parameter and role.
  std::map<std::string, std::map<std::string, Binding>> auxiliaries;
  std::map<std::string, const Object*> resources;  ///< By file name.
  std::string_view text{};                         ///< Its JSON, in the file.
};

/// Whether the file starts like a container or one of its parts.
bool has_magic(const MappedFile& file);

/// Every object and range of its directory lies inside the files, and no two objects overlap.
class Container {
 public:
  explicit Container(const MappedFile& entry);
  Container(const Container&) = delete;
  Container& operator=(const Container&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return payloads_.front().file.path(); }
  [[nodiscard]] const Directory& directory() const { return directory_; }
  /// Valid while the container lives. An object that crosses files is copied, once, so call it from one thread.
  [[nodiscard]] std::span<const std::byte> bytes(const Object& object) const;

 private:
  struct Payload {
    MappedFile file;
    std::span<const std::byte> bytes;
  };

  void add_part(const std::string& name, std::uint64_t bytes, std::span<const std::byte> artifact_id);

  std::vector<Payload> payloads_;
  Directory directory_;
  mutable std::map<const Object*, std::vector<std::byte>> joined_;
};

}  // namespace tandem::ninfer
