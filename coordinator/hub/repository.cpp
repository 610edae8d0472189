#include "coordinator/hub/repository.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <iterator>
#include <map>
#include <tuple>

#include "common/ascii.hpp"
#include "common/error.hpp"

namespace tandem::hub {
namespace {

/// Taken when no quant is named, best first.
constexpr std::array kDefaultQuants{"Q4_K_M", "Q4_K_XL", "Q5_K_M", "Q4_K_S", "IQ4_XS", "Q5_K_S",
                                    "Q4_0",   "Q6_K",    "Q8_0",   "BF16",   "F16",    "F32"};
constexpr std::array kUnquantized{"BF16", "F16", "FP16", "F32", "FP32"};

/// Kinds of draft model. These words begin the name of such a file or of its folder.
constexpr std::array kDrafterWords{"DFLASH", "DSPARK", "EAGLE3", "DRAFT"};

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

/// The end of a model's name, from its quant on: "UD-Q4_K_XL" for "Qwen3.8-27B-UD-Q4_K_XL".
std::string_view quant_of(std::string_view stem) {
  const std::string_view name = base_name(stem);
  const std::string upper = to_upper(name);
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (at > 0 && !contains("-._", name.substr(at - 1, 1))) continue;
    const std::string_view rest = std::string_view(upper).substr(at);
    for (const std::string_view kind :
         {"UD-Q", "UD-IQ", "Q", "IQ", "TQ", "PQ", "PTQ", "BF", "F", "FP", "MXFP", "NVFP"}) {
      if (rest.starts_with(kind) && rest.size() > kind.size() && is_digit(rest[kind.size()])) return name.substr(at);
    }
  }
  return name;
}

bool is_unquantized(std::string_view stem) { return std::ranges::count(kUnquantized, to_upper(quant_of(stem))) > 0; }

/// The path without the part number and the extension.
std::string_view stem_of(std::string_view path) {
  std::string_view stem = without_extension(path).substr(0, to_upper(path).find(kNinferPart));
  if (part_count(path) > 0) stem.remove_suffix(kPartSuffix.size());
  return stem;
}

/// In upper case, and without the word "MTP" after a hyphen.
std::string without_mtp(std::string_view stem) {
  std::string upper = to_upper(stem);
  const std::size_t at = (upper + "-").rfind("-MTP-");
  return at == std::string::npos ? upper : upper.erase(at, 4);
}

/// A GGUF model's name up to its quant, in upper case between hyphens: "-QWEN3.8-27B-" for
/// "Qwen3.8-27B-UD-Q4_K_XL.gguf".
std::string family_of(std::string_view path) {
  const std::string name = "-" + without_mtp(base_name(stem_of(path))).substr(is_mtp_file(path) ? 4 : 0);
  const std::size_t length = name.size() - quant_of(name).size();
  return length == 0 ? name + "-" : name.substr(0, length - 1) + "-";
}

/// `part` is a file's or a folder's name, in upper case.
bool is_named_as_drafter(const std::string& part) {
  const std::string words = "-" + (part.ends_with(".GGUF") ? std::string(without_extension(part)) : part) + "-";
  const std::string first = words.substr(1, words.find_first_of("-_", 1) - 1);
  const auto begins = [&first](std::string_view word) {
    return first.starts_with(word) && first.size() <= word.size() + 3;
  };
  return std::ranges::any_of(kDrafterWords, begins) || contains(words, "-DSPARK-") || contains(words, "-DRAFT-");
}

/// Vision projectors, separate MTP layers, draft models and importance matrices are GGUF files too.
bool is_gguf_model(std::string_view path) {
  const std::filesystem::path upper = to_upper(path);
  const std::string name = upper.filename();
  // A model may have "imatrix" in its name too, but after a quant.
  const bool is_imatrix = name.starts_with("IMATRIX") || (name.ends_with("IMATRIX.GGUF") && quant_of(name) == name);
  return name.ends_with(".GGUF") && !is_mtp_file(path) && !contains(name, "MMPROJ") && !is_imatrix &&
         std::none_of(upper.begin(), upper.end(), is_named_as_drafter);
}

/// A fine-tune's name may mention a drafter too, so this counts against a file only where there is another choice.
bool mentions_drafter(std::string_view name) {
  const std::string upper = to_upper(name);
  return std::ranges::any_of(kDrafterWords, [&upper](const char* word) { return contains(upper, word); });
}

bool is_safetensors(const File& file) {
  return to_upper(file.path).ends_with(".SAFETENSORS") && !contains(file.path, "/");
}

Models file_models(const ModelId& id, std::span<const File> files) {
  Models models;
  for (const File& file : files) {
    const std::string upper = to_upper(file.path);
    if (!is_gguf_model(file.path) && !upper.ends_with(".NINFER") && !contains(upper, kNinferPart)) continue;
    models[std::string(stem_of(file.path))].push_back(file);
  }
  for (auto& [stem, parts] : models) std::ranges::sort(parts, {}, &File::path);

  const auto is_suspect = [](const auto& model) { return mentions_drafter(model.first); };
  if (!mentions_drafter(id.quant) && !std::ranges::all_of(models, is_suspect)) std::erase_if(models, is_suspect);
  if (id.quant.empty() && std::ranges::any_of(files, is_safetensors)) {
    std::erase_if(models, [&](const auto& model) { return is_suspect(model) && contains(model.first, "/"); });
  }
  return models;
}

/// Of two names that differ only by a `-mtp`, keeps the larger model. That is the one with the MTP layer, unless the
/// `-mtp` file holds nothing else.
std::vector<std::string> without_twins(const Models& models, std::vector<std::string> stems) {
  const auto rank = [&models](const std::string& stem) {
    std::uint64_t bytes = 0;
    for (const File& part : models.at(stem)) bytes += part.size;
    return std::pair(bytes, stem.size());
  };
  std::erase_if(stems, [&, all = stems](const std::string& stem) {
    return std::ranges::any_of(all, [&](const std::string& other) {
      return without_mtp(other) == without_mtp(stem) && rank(other) > rank(stem);
    });
  });
  return stems;
}

/// The models that `wanted` names: by their whole name if any, else by their quant, else by the end of their name.
std::vector<std::string> matches(const Models& models, std::string_view wanted) {
  if (is_model_file(wanted)) wanted = without_extension(wanted);
  const std::string name = to_upper(wanted);
  std::array<std::vector<std::string>, 3> found;
  for (const auto& [stem, parts] : models) {
    const std::string upper = to_upper(stem);
    const std::string plain = without_mtp(stem);
    const auto ends_with_name = [&name](const std::string& text) {
      return text.ends_with("-" + name) || text.ends_with("/" + name);
    };
    if (upper == name || to_upper(without_extension(parts[0].path)) == name) found[0].push_back(stem);
    if (quant_of(upper) == name || quant_of(plain) == name) found[1].push_back(stem);
    if (ends_with_name(upper) || ends_with_name(plain)) found[2].push_back(stem);
  }
  const auto closest = std::ranges::find_if(found, [](const auto& stems) { return !stems.empty(); });
  return closest != found.end() ? without_twins(models, *closest) : std::vector<std::string>();
}

std::vector<std::string> default_matches(Models models) {
  const auto is_wide = [](const auto& model) { return is_unquantized(without_mtp(model.first)); };
  if (!std::ranges::all_of(models, is_wide)) std::erase_if(models, is_wide);
  std::vector<std::string> stems;
  for (const auto& [stem, parts] : models) stems.push_back(stem);
  if (stems = without_twins(models, stems); stems.size() == 1) return stems;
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

std::vector<File> choose_model(const ModelId& id, const Models& models) {
  const std::vector<std::string> found = id.quant.empty() ? default_matches(models) : matches(models, id.quant);
  if (found.size() != 1) {
    const std::string cause =
        id.quant.empty() ? " has several models" : (found.empty() ? " has no " : " has more than one ") + id.quant;
    throw Error(id.repository + cause + "; pass " + id.repository + ":QUANT with one of " + list_quants(models));
  }
  std::vector<File> chosen = models.at(found[0]);
  check_parts(id, chosen);
  return chosen;
}

/// Empty if there are no weights.
std::vector<File> safetensors_folder(const ModelId& id, std::span<const File> files) {
  std::vector<File> chosen;
  std::ranges::copy_if(files, std::back_inserter(chosen), is_safetensors);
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

/// Turns Ollama's spelling, and an address from a browser, into `owner/repo[:quant]`.
std::string without_host(std::string_view text) {
  const auto skip = [&text](std::string_view prefix) {
    const bool found = text.starts_with(prefix);
    if (found) text.remove_prefix(prefix.size());
    return found;
  };
  const std::string_view whole = text;
  skip("https://");
  if (!skip("hf.co/") && !skip("huggingface.co/") && !skip("hf://")) return std::string(whole);
  std::string id(text.substr(0, text.find('?')));
  for (const std::string_view ending : {"/", "/tree/main", ":latest"}) {
    if (id.ends_with(ending)) id.resize(id.size() - ending.size());
  }
  for (const std::string_view before_file : {"/blob/main/", "/resolve/main/"}) {
    if (contains(id, before_file)) id.replace(id.find(before_file), before_file.size(), ":");
  }
  return id;
}

}  // namespace

std::optional<ModelId> ModelId::parse(std::string_view typed) {
  const std::string id = without_host(typed);
  const std::string_view text = id;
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
  const Models models = file_models(id, files);
  if (models.empty()) {
    const std::vector<File> folder = safetensors_folder(id, files);
    if (folder.empty()) throw Error(id.repository + " has no GGUF model, .ninfer model or safetensors weights");
    if (!id.quant.empty()) throw Error(id.repository + " has no GGUF model; leave out ':" + id.quant + "'");
    return folder;
  }
  return choose_model(id, models);
}

std::vector<File> select_drafter_files(const ModelId& id, std::span<const File> files) {
  const bool has_folder = id.quant.empty() && std::ranges::any_of(files, is_safetensors);
  // The files that are most plainly named as such a drafter.
  for (const std::string_view word : {"DFLASH2", "DFLASH", ""}) {
    Models models;
    for (const File& file : files) {
      const std::string upper = to_upper(file.path);
      if (upper.ends_with(".GGUF") && contains(upper, word)) models[std::string(stem_of(file.path))].push_back(file);
    }
    if (word.empty() && (has_folder || !mentions_drafter(id.repository))) break;
    for (auto& [stem, parts] : models) std::ranges::sort(parts, {}, &File::path);
    if (!models.empty()) return choose_model(id, models);
  }
  // A folder with a tokenizer is a whole model, which is not worth a download to find that out.
  const auto config = std::ranges::find(files, "config.json", &File::path);
  const bool is_model =
      std::ranges::count(files, "tokenizer.json", &File::path) > 0 && !mentions_drafter(id.repository);
  if (!has_folder || config == files.end() || is_model) {
    throw Error(id.repository + " has no DFlash2 drafter" + (id.quant.empty() ? "" : " as " + id.quant));
  }
  std::vector<File> chosen;
  std::ranges::copy_if(files, std::back_inserter(chosen), is_safetensors);
  check_parts(id, chosen);
  chosen.insert(chosen.begin(), *config);
  return chosen;
}

std::vector<File> select_projector(std::span<const File> files) {
  for (const char* ending : {"-F16.GGUF", "-BF16.GGUF", "-Q8_0.GGUF", ".GGUF"}) {
    for (const File& file : files) {
      const std::string name = to_upper(file.path);
      if (contains(name, "MMPROJ") && name.ends_with(ending) && !contains(name, "/")) return {file};
    }
  }
  return {};
}

std::vector<File> select_mtp_files(std::string_view model_path, std::span<const File> files) {
  const std::string family = family_of(model_path);
  // The layer of another model of the same size would load, and draft badly. So among several models, names decide.
  const bool has_other_models = std::ranges::any_of(
      files, [&family](const File& file) { return is_gguf_model(file.path) && family_of(file.path) != family; });
  std::vector<File> found;
  std::ranges::copy_if(files, std::back_inserter(found), [&](const File& file) {
    if (is_mtp_file(file.path)) return !has_other_models || family.starts_with(family_of(file.path));
    return to_upper(file.path).ends_with(".GGUF") && is_same_model(base_name(file.path), base_name(model_path)) &&
           stem_of(base_name(file.path)).size() > stem_of(base_name(model_path)).size();
  });
  // The smallest file drafts fastest, and its errors cost only a little acceptance.
  std::ranges::sort(found, {}, [&family](const File& file) {
    return std::tuple(is_mtp_file(file.path), family_of(file.path) != family, is_unquantized(stem_of(file.path)),
                      file.size, file.path);
  });
  return found;
}

bool is_mtp_file(std::string_view path) {
  const std::string name = to_upper(base_name(path));
  return name.starts_with("MTP-") && name.ends_with(".GGUF");
}

bool is_same_model(std::string_view path, std::string_view other_path) {
  return without_mtp(stem_of(path)) == without_mtp(stem_of(other_path));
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
