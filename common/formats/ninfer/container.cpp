#include "common/formats/ninfer/container.hpp"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/formats/hugging_face.hpp"
#include "common/formats/json_fields.hpp"
#include "common/limits.hpp"

namespace tandem::ninfer {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using nlohmann::json;

// A file starts with a magic, a version byte, and a u64: the directory's size, or a part's index. From version 3 on,
// an id that all files of a set share comes next.
constexpr std::string_view kEntryMagic = "NINFER\0"sv;
constexpr std::string_view kPartMagic = "NINPRT\0"sv;
constexpr std::uint64_t kIdOffset = 16;
constexpr std::uint64_t kIdBytes = 16;
constexpr std::uint64_t kPayloadAlignment = 4096;
constexpr int kNewestVersion = 3;

std::uint64_t header_number(const MappedFile& file) {
  std::uint64_t number = 0;
  std::memcpy(&number, file.slice(sizeof(number), sizeof(number)).data(), sizeof(number));
  return number;
}

class DirectoryReader {
 public:
  DirectoryReader(const fs::path& path, Directory& directory) : path_(path), directory_(directory) {}

  void read(const json& root) {
    for (const json& record : root.at("objects")) add_object(record);
    directory_.version < kNewestVersion ? read_identity(root) : read_model(root);
  }

 private:
  void add_object(const json& record) {
    Object object;
    object.id = record.at(directory_.version < kNewestVersion ? "name" : "id").get<std::string>();
    object.offset = as_size(record.at("offset"));
    object.bytes = as_size(record.at("bytes"));
    if (record.at("kind") == "tensor") {
      object.format = record.at("format").get<std::string>();
      object.layout = record.at("layout").get<std::string>();
      std::tie(object.rows, object.columns) = rows_and_columns(path_, object.id, as_sizes(record.at("shape")));
      if (object.elements() == 0) throw_damaged(path_, "tensor " + object.id + " is empty");
      if (record.contains("divisors")) object.divisors = as_int(record.at("divisors"));
    }
    if (!directory_.objects.emplace(object.id, object).second) throw_damaged(path_, "it lists " + object.id + " twice");
  }

  void read_identity(const json& root) {
    constexpr std::string_view kResourcePrefix = "frontend/";
    directory_.name = (directory_.version == 1 ? root : root.at("identity")).at("model_id").get<std::string>();
    for (const auto& [id, object] : directory_.objects) {
      if (id.starts_with(kResourcePrefix)) directory_.resources[id.substr(kResourcePrefix.size())] = &object;
      if (!object.format.empty()) directory_.bindings[id] = {{&object, 0, object.elements()}};
    }
  }

  void read_model(const json& root) {
    const json& components = root.at("components");
    ModelConfig& config = directory_.config.emplace(read_model_config(path_, components.at("text").at("config")));
    config.vision = read_vision_config(member(member(components, "vision"), "config"), config.hidden_size);
    if (const json& name = member(member(root, "metadata"), "name"); name.is_string()) name.get_to(directory_.name);
    for (const char* component : {"text", "vision"}) {
      for (const auto& [file, id] : member(member(components, component), "resources").items()) {
        directory_.resources[file] = &object(id);
      }
    }
    for (const auto& [name, record] : root.at("bindings").items()) directory_.bindings[name] = binding(name, record);
    for (const json& use : member(root, "uses")) {
      const auto parameter = use.at("parameter").get<std::string>();
      for (const auto& [role, record] : member(use, "auxiliaries").items()) {
        directory_.auxiliaries[parameter][role] = binding(parameter, record);
      }
    }
  }

  [[nodiscard]] const Object& object(const json& id) const {
    const auto found = directory_.objects.find(id.get<std::string>());
    if (found == directory_.objects.end()) throw_damaged(path_, "it has no object " + id.get<std::string>());
    return found->second;
  }

  [[nodiscard]] Binding binding(const std::string& name, const json& record) const {
    if (record.contains("object")) {
      const Object& whole = object(record.at("object"));
      return {{&whole, 0, whole.elements()}};
    }
    Binding ranges;
    for (const json& part : record.at("parts")) {
      const Range range{&object(part.at("object")), as_size(part.at("range").at(0)), as_size(part.at("range").at(1))};
      if (range.begin >= range.end || range.end > range.object->elements()) {
        throw_damaged(path_, name + " reaches outside " + range.object->id);
      }
      ranges.push_back(range);
    }
    if (ranges.empty()) throw_damaged(path_, name + " has no parts");
    return ranges;
  }

  const fs::path& path_;
  Directory& directory_;
};

}  // namespace

bool has_magic(const MappedFile& file) {
  return file.text().starts_with(kEntryMagic) || file.text().starts_with(kPartMagic);
}

Container::Container(const MappedFile& entry) {
  const fs::path& path = entry.path();
  if (entry.text().starts_with(kPartMagic)) {
    throw Error(path.string() + " is a later part of a .ninfer model. Give its first file, " + path.stem().string() +
                ".");
  }
  directory_.version = static_cast<int>(entry.slice(kEntryMagic.size(), 1)[0]);
  if (directory_.version < 1 || directory_.version > kNewestVersion) {
    throw Error(path.string() + " has .ninfer version " + std::to_string(directory_.version) +
                ", but Tandem reads versions 1 to 3. Update Tandem, or use a GGUF file of this model.");
  }
  const bool has_parts = directory_.version == kNewestVersion;
  const std::uint64_t text_offset = kIdOffset + (has_parts ? kIdBytes : 0);
  const std::uint64_t text_bytes = entry.slice(text_offset, header_number(entry)).size();
  const std::uint64_t start = round_up(text_offset + text_bytes, kPayloadAlignment);

  directory_.text = entry.text().substr(text_offset, text_bytes);
  use_json(path, directory_.text, [&](const json& root) {
    DirectoryReader(path, directory_).read(root);
    const auto size_of = [&](std::size_t file) { return as_size(root.at("files").at(file).at("payload_bytes")); };
    payloads_.push_back({entry, entry.slice(start, has_parts ? size_of(0) : entry.size() - start)});
    for (std::size_t file = 1; has_parts && file < root.at("files").size(); ++file) {
      add_part(root.at("files").at(file).at("path").get<std::string>(), size_of(file),
               entry.slice(kIdOffset, kIdBytes));
    }
  });

  std::uint64_t total = 0;
  for (const Payload& payload : payloads_) total += payload.bytes.size();
  std::vector<Extent> extents;
  for (const auto& [id, object] : directory_.objects) {
    extents.push_back({id, object.offset, object.bytes});
    if (object.offset <= total && object.bytes <= total - object.offset) continue;
    if (!has_parts) throw_truncated(entry);
    throw_damaged(path, id + " lies outside its files");
  }
  check_no_overlap(path, std::move(extents));
}

void Container::add_part(const std::string& name, std::uint64_t bytes, std::span<const std::byte> artifact_id) {
  const MappedFile part(sibling_file(path().parent_path(), name, path()));
  const auto id = part.slice(kIdOffset, kIdBytes);
  if (!part.text().starts_with(kPartMagic) || header_number(part) != payloads_.size() ||
      !std::ranges::equal(id, artifact_id)) {
    throw Error(part.path().string() + " is not part " + std::to_string(payloads_.size()) + " of " + path().string() +
                ". Download all files of the model again.");
  }
  payloads_.push_back({part, part.slice(kPayloadAlignment, bytes)});
}

std::span<const std::byte> Container::bytes(const Object& object) const {
  if (const auto found = joined_.find(&object); found != joined_.end()) return found->second;
  std::vector<std::byte> joined;
  std::uint64_t offset = object.offset;
  for (const Payload& payload : payloads_) {
    const std::span<const std::byte> rest = payload.bytes.subspan(std::min(offset, payload.bytes.size()));
    offset -= payload.bytes.size() - rest.size();
    if (joined.empty() && rest.size() >= object.bytes) return rest.first(object.bytes);
    const std::span<const std::byte> piece = rest.first(std::min(rest.size(), object.bytes - joined.size()));
    joined.insert(joined.end(), piece.begin(), piece.end());
  }
  return joined_[&object] = std::move(joined);
}

}  // namespace tandem::ninfer
