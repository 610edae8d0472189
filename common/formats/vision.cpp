#include <algorithm>
#include <cctype>
#include <cmath>
#include <string_view>
#include <utility>

#include "common/error.hpp"
#include "common/formats/gguf/container.hpp"
#include "common/formats/open.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;

void check_tower(const fs::path& path, const VisionConfig& config) {
  const auto expect = [&](bool holds, const std::string& what, int stated) {
    if (holds) return;
    throw Error(path.string() + " has a vision tower with " + what + " of " + std::to_string(stated) +
                ", which Tandem cannot run. Use the tower of a Qwen3.5, 3.6 or 3.8 model.");
  };
  // The upper limits keep every tensor's size inside an int, and a row within what the kernels normalize.
  const auto expect_up_to = [&](const std::string& what, int stated, int limit) {
    expect(stated > 0 && stated <= limit, what, stated);
  };
  expect_up_to("a depth", config.depth, 1 << 8);
  expect_up_to("a width", config.width, 1 << 12);
  expect_up_to("an MLP size", config.mlp_size, 1 << 15);
  expect_up_to("an output size", config.output_size, 1 << 13);
  expect_up_to("a position table", config.positions, 1 << 16);
  expect(config.heads > 0 && config.width % config.heads == 0, "a head count", config.heads);
  const int head_dim = config.width / config.heads;
  expect(head_dim % 8 == 0 && head_dim <= kMaxVisionHeadDim, "a head size", head_dim);
  const auto side = static_cast<int>(std::lround(std::sqrt(config.positions)));
  expect(side * side == config.positions, "a position table", config.positions);
  if (!(config.epsilon > 0)) throw_damaged(path, "its vision tower's norm epsilon is not positive");
}

class OwnTower final : public VisionFile {
 public:
  OwnTower(const fs::path& path, const ModelFile& model) : model_(model) { check_tower(path, model.config().vision); }

  [[nodiscard]] const VisionConfig& config() const override { return model_.config().vision; }
  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const override {
    return model_.values("visual." + name, count);
  }

 private:
  const ModelFile& model_;
};

std::string mmproj_name(std::string name) {
  constexpr std::pair<std::string_view, std::string_view> kParts[] = {{"blocks.", "v.blk."},
                                                                      {".norm1.", ".ln1."},
                                                                      {".norm2.", ".ln2."},
                                                                      {"attn.qkv", "attn_qkv"},
                                                                      {"attn.proj", "attn_out"},
                                                                      {"mlp.linear_fc1", "ffn_up"},
                                                                      {"mlp.linear_fc2", "ffn_down"},
                                                                      {"patch_embed.proj", "v.patch_embd"},
                                                                      {"pos_embed", "v.position_embd"},
                                                                      {"merger.norm", "v.post_ln"},
                                                                      {"merger.linear_fc1", "mm.0"},
                                                                      {"merger.linear_fc2", "mm.2"}};
  for (const auto& [logical, stored] : kParts) {
    if (const std::size_t at = name.find(logical); at != std::string::npos) name.replace(at, logical.size(), stored);
  }
  return name;
}

class Mmproj final : public VisionFile {
 public:
  explicit Mmproj(const fs::path& path) : tensors_(path) {
    const GgufFile file(path);
    const auto refuse = [&](const std::string& problem) {
      throw Error(path.string() + " " + problem + ". Give --mmproj the mmproj-*.gguf file of this model.");
    };
    if (file.text("general.architecture") != "clip") refuse("is not a vision projector");
    const std::string projector = file.has("clip.projector_type") ? file.text("clip.projector_type") : "unknown";
    if (projector != "qwen3vl_merger") refuse("holds a projector of type '" + projector + "'");
    const auto size = [&](const std::string& key) { return file.integer("clip.vision." + key); };
    if (size("patch_size") != kPatchPixels || file.integer_or("clip.vision.spatial_merge_size", 2) != 2) {
      refuse("cuts pictures into other patches");
    }
    file.add_tensors(tensors_);
    config_ = {.depth = size("block_count"),
               .width = size("embedding_length"),
               .mlp_size = size("feed_forward_length"),
               .heads = size("attention.head_count"),
               .positions = tensors_.rows("v.position_embd.weight"),
               .output_size = size("projection_dim"),
               .epsilon = file.real("clip.vision.attention.layer_norm_epsilon")};
    check_tower(path, config_);
    for (int block = 0; block < config_.depth; ++block) {
      if (tensors_.contains("v.deepstack." + std::to_string(block) + ".fc1.weight")) {
        refuse("has the deepstack layers of Qwen3-VL");
      }
    }
  }

  [[nodiscard]] const VisionConfig& config() const override { return config_; }

  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const override {
    const std::string stored = mmproj_name(name);
    if (stored != "v.patch_embd.weight") return tensors_.values(stored, count);
    // Each of the two frames has a tensor of its own.
    constexpr int kPlane = kPatchPixels * kPatchPixels;
    const std::vector<float> frames[] = {tensors_.values(stored, count / 2), tensors_.values(stored + ".1", count / 2)};
    std::vector<float> joined;
    joined.reserve(count);
    for (int first = 0; first + kPlane <= count / 2; first += kPlane) {
      for (const std::vector<float>& frame : frames) {
        joined.insert(joined.end(), frame.begin() + first, frame.begin() + first + kPlane);
      }
    }
    return joined;
  }

 private:
  GgufTensors tensors_;
  VisionConfig config_;
};

/// The mmproj files in a folder, in the order of their names.
std::vector<fs::path> mmproj_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    std::string name = entry.path().filename().string();
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (name.ends_with(".gguf") && name.find("mmproj") != std::string::npos) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

/// Whether the names differ only in the precision at their end, as mmproj-F16.gguf and mmproj-BF16.gguf do.
bool same_tower(const fs::path& a, const fs::path& b) {
  const auto base = [](const fs::path& path) {
    const std::string stem = path.stem().string();
    return stem.substr(0, stem.find_last_of("-."));
  };
  return base(a) == base(b);
}

fs::path find_mmproj(const fs::path& model_path) {
  const fs::path folder = fs::is_directory(model_path) ? model_path : fs::absolute(model_path).parent_path();
  std::vector<fs::path> files = mmproj_files(folder);
  // Repositories keep a split model in a folder of its own, and the tower above it.
  if (files.empty() && model_path.filename().string().find("-of-") != std::string::npos) {
    files = mmproj_files(folder.parent_path());
  }
  if (files.empty()) {
    throw Error(model_path.string() + " has no vision tower, and no mmproj-*.gguf file lies beside it. " +
                "Give that file with --mmproj, or drop --vision.");
  }
  if (!same_tower(files.front(), files.back())) {
    throw Error("Both " + files.front().string() + " and " + files.back().string() +
                " could be the model's vision tower. Choose one with --mmproj.");
  }
  return files.front();
}

}  // namespace

std::unique_ptr<VisionFile> open_mmproj(const fs::path& path) { return std::make_unique<Mmproj>(path); }

std::unique_ptr<VisionFile> open_vision(const fs::path& model_path, const ModelFile& model,
                                        const fs::path& mmproj_path) {
  const bool own = mmproj_path.empty() && model.config().vision.depth != 0;
  const fs::path path = own ? model_path : mmproj_path.empty() ? find_mmproj(model_path) : mmproj_path;
  std::unique_ptr<VisionFile> file = own ? std::make_unique<OwnTower>(path, model) : open_mmproj(path);
  if (file->config().output_size != model.config().hidden_size) {
    throw Error(path.string() + " holds the vision tower of a model of hidden size " +
                std::to_string(file->config().output_size) + ", not " + std::to_string(model.config().hidden_size) +
                ". Give --mmproj the mmproj-*.gguf file of this model.");
  }
  return file;
}

}  // namespace tandem
