#include "coordinator/hub/repository.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <iterator>
#include <map>

#include "common/error.hpp"
#include "common/ascii.hpp"

namespace tandem::hub {
namespace {

/// Taken when no quant is named, best first.
constexpr std::array kDefaultQuants{"Q4_K_M", "Q4_K_XL", "Q5_K_M", "Q4_K_S", "IQ4_XS", "Q5_K_S",
                                    "Q4_0",   "Q6_K",    "Q8_0",   "BF16",   "F16",    "F32"};

constexpr std::array kFolderFiles{"config.json",           "generation_config.json", "tokenizer.json",
                                  "tokenizer_config.json", "chat_template.jinja",    "model.safetensors.index.json"};

constexpr std::string_view kPartSuffix = "-00001-of-00001";

constexpr std::string_view kNinferPart = ".NINFER.PART-";

/// GGUF and .ninfer models by their path without the part number and extension.
using Models = std::map<std::string, std::vector<File>>;

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }
std::string_view without_extension(std::string_view path) { return path.substr(0, path.rfind('.')); }

bool is_repository_word(std::string_view word) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !word.empty() && word[0] != '.' && !contains(word, "--") && std::ranges::all_of(word, allowed);
}

/// N for a file named `*-0000i-of-0000N.*`, otherwise 0.
int part_count(std::string_view path) {
  const std::string_view stem = without_extension(path);
  if (stem.size() < kPartSuffix.size()) return 0;
  const auto fits = [](char got, char wanted) { return is_digit(wanted) ? is_digit(got) : got == wanted; };
  if (!std::ranges::equal(stem.substr(stem.size() - kPartSuffix.size()), kPartSuffix, fits)) return 0;
  return std::stoi(std::string(stem.substr(stem.rfind('-') + 1)));
}

/// Vision projectors, separate MTP layers and importance matrices are GGUF files too.
bool is_gguf_model(std::string_view path) {
  const std::string name = to_upper(base_name(path));
  return name.ends_with(".GGUF") && !name.starts_with("MTP-") && !contains(name, "MMPROJ") &&
         !name.starts_with("IMATRIX") && !name.ends_with(".IMATRIX.GGUF");
}

Models file_models(std::span<const File> files) {
  Models models;
  for (const File& file : files) {
    const std::string upper = to_upper(file.path);
    if (!is_gguf_model(file.path) && !upper.ends_with(".NINFER") && !contains(upper, kNinferPart)) continue;
    std::string_view stem = without_extension(file.path).substr(0, upper.find(kNinferPart));
    if (part_count(file.path) > 0) stem.remove_suffix(kPartSuffix.size());
    models[std::string(stem)].push_back(file);
  }
  for (auto& [stem, parts] : models) std::ranges::sort(parts, {}, &File::path);
  return models;
}

/// The end of a model's name, from its quant on: "UD-Q4_K_XL" for "Qwen3.8-27B-UD-Q4_K_XL".
std::string_view quant_of(std::string_view stem) {
  const std::string_view name = base_name(stem);
  const std::string upper = to_upper(name);
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (at > 0 && !contains("-._", name.substr(at - 1, 1))) continue;
    const std::string_view rest = std::string_view(upper).substr(at);
    for (const std::string_view kind : {"UD-Q", "UD-IQ", "Q", "IQ", "TQ", "BF", "F", "FP", "MXFP", "NVFP"}) {
      if (rest.starts_with(kind) && rest.size() > kind.size() && is_digit(rest[kind.size()])) return name.substr(at);
    }
  }
  return name;
}

/// The models that `wanted` names: by their whole name if any, else by their quant, else by the end of their name.
std::vector<std::string> matches(const Models& models, std::string_view wanted) {
  if (is_model_file(wanted)) wanted = without_extension(wanted);
  const std::string name = to_upper(wanted);
  std::array<std::vector<std::string>, 3> found;
  for (const auto& [stem, parts] : models) {
    const std::string upper = to_upper(stem);
    if (upper == name || to_upper(without_extension(parts[0].path)) == name) found[0].push_back(stem);
    if (quant_of(upper) == name) found[1].push_back(stem);
    if (upper.ends_with("-" + name) || upper.ends_with("/" + name)) found[2].push_back(stem);
  }
  const auto closest = std::ranges::find_if(found, [](const auto& stems) { return !stems.empty(); });
  return closest != found.end() ? *closest : std::vector<std::string>();
}

std::vector<std::string> default_matches(const Models& models) {
  if (models.size() == 1) return {models.begin()->first};
  for (const char* quant : kDefaultQuants) {
    if (auto found = matches(models, quant); !found.empty()) return found;
  }
  return {};
}

/// Each model by the shortest name that picks it.
std::string list_quants(const Models& models) {
  std::string list;
  for (const auto& [stem, parts] : models) {
    const bool unique = matches(models, quant_of(stem)) == std::vector{stem};
    list.append(list.empty() ? "" : ", ").append(unique ? quant_of(stem) : stem);
  }
  return list;
}

void check_parts(const ModelId& id, std::span<const File> weights) {
  for (const File& file : weights) {
    if (std::ssize(weights) < part_count(file.path)) throw Error(id.repository + " lacks other parts of " + file.path);
  }
}

/// The vision projector, in F16 if there is a choice, since the tower computes in that.
std::optional<File> projector(std::span<const File> files) {
  for (const char* ending : {"-F16.GGUF", "-BF16.GGUF", "-Q8_0.GGUF", ".GGUF"}) {
    for (const File& file : files) {
      const std::string name = to_upper(file.path);
      if (contains(name, "MMPROJ") && name.ends_with(ending) && !contains(name, "/")) return file;
    }
  }
  return std::nullopt;
}

/// Empty if there are no weights.
std::vector<File> safetensors_folder(const ModelId& id, std::span<const File> files) {
  std::vector<File> chosen;
  std::ranges::copy_if(files, std::back_inserter(chosen), [](const File& file) {
    return to_upper(file.path).ends_with(".SAFETENSORS") && !contains(file.path, "/");
  });
  if (chosen.empty()) return {};
  check_parts(id, chosen);
  for (const std::string_view name : kFolderFiles) {
    if (const auto found = std::ranges::find(files, name, &File::path); found != files.end()) {
      chosen.insert(chosen.begin(), *found);
    } else if (name == "config.json" || name == "tokenizer.json") {
      throw Error(id.repository + " has safetensors weights but no " + std::string(name));
    }
  }
  return chosen;
}

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool is_safe_path(const std::filesystem::path& path) {
  const auto is_odd = [](unsigned char c) { return c < ' ' || c == '\\'; };
  return path.is_relative() && path == path.lexically_normal() && *path.begin() != ".." &&
         std::ranges::none_of(path.native(), is_odd);
}

}  // namespace

std::optional<ModelId> ModelId::parse(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string_view repository = text.substr(0, colon);
  const std::size_t slash = repository.find('/');
  if (slash == std::string_view::npos || is_model_file(repository) || to_upper(repository).ends_with(".SAFETENSORS") ||
      !is_repository_word(repository.substr(0, slash)) || !is_repository_word(repository.substr(slash + 1))) {
    return std::nullopt;
  }
  return ModelId{std::string(repository), std::string(colon == std::string_view::npos ? "" : text.substr(colon + 1))};
}

std::vector<File> select_files(const ModelId& id, std::span<const File> files) {
  const Models models = file_models(files);
  if (models.empty()) {
    const std::vector<File> folder = safetensors_folder(id, files);
    if (folder.empty()) throw Error(id.repository + " has no GGUF model, .ninfer model or safetensors weights");
    if (!id.quant.empty()) throw Error(id.repository + " has no GGUF model; leave out ':" + id.quant + "'");
    return folder;
  }
  const std::vector<std::string> found = id.quant.empty() ? default_matches(models) : matches(models, id.quant);
  if (found.size() != 1) {
    const std::string cause =
        id.quant.empty() ? " has several models" : (found.empty() ? " has no " : " has more than one ") + id.quant;
    throw Error(id.repository + cause + "; pass " + id.repository + ":QUANT with one of " + list_quants(models));
  }
  std::vector<File> chosen = models.at(found[0]);
  check_parts(id, chosen);
  if (const auto file = projector(files); file && id.with_projector) chosen.push_back(*file);
  return chosen;
}

bool is_model_file(std::string_view path) {
  const std::string upper = to_upper(path);
  return upper.ends_with(".GGUF") || upper.ends_with(".NINFER");
}

void check_names(const Snapshot& snapshot) {
  if (!is_hash(snapshot.commit)) throw Error("the hub gave an invalid commit id; check HF_ENDPOINT");
  for (const File& file : snapshot.files) {
    if (!is_safe_path(file.path)) throw Error("the hub gave an unsafe file name, " + file.path);
    // The hub hides a gated repository's checksums from those without access.
    if (!is_hash(file.hash)) {
      throw Error("the hub gave no checksum for " + file.path + "; if the repository is gated, set HF_TOKEN");
    }
  }
}

}  // namespace tandem::hub
