#include "common/model/vision_file.hpp"

#include "common/formats/open.hpp"
#include "common/model/synthetic_model.hpp"
#include "tests/common/formats/gguf_writer.hpp"

namespace tandem {
namespace {

constexpr int kWidth = 8;

/// A tower for the 27B, with only the tensors that these tests read. Its depth tells it from others.
GgufWriter projector(int depth = 1) {
  GgufWriter file;
  file.keys = {{"general.architecture", text("clip")},
               {"clip.projector_type", text("qwen3vl_merger")},
               {"clip.vision.patch_size", integer(kPatchPixels)},
               {"clip.vision.block_count", integer(depth)},
               {"clip.vision.embedding_length", integer(kWidth)},
               {"clip.vision.feed_forward_length", integer(16)},
               {"clip.vision.attention.head_count", integer(1)},
               {"clip.vision.projection_dim", integer(5120)},
               {"clip.vision.attention.layer_norm_epsilon", real(1e-6F)}};
  file.add("v.position_embd.weight", 4, counting(4 * kWidth));
  return file;
}

const ModelFile& blind_model() {
  static const std::unique_ptr<ModelFile> model = make_synthetic_model(kFewestSyntheticLayers);
  return *model;
}

TEST_CASE("An mmproj file is found beside the model, unless one is named") {
  const ModelFolder folder;
  const auto depth = [&](const std::string& model, const std::filesystem::path& mmproj = {}) {
    return open_vision(folder.path() / model, blind_model(), mmproj)->config().depth;
  };
  check_error([&] { return depth("model.gguf"); }, "Give that file with --mmproj");

  folder.write("mmproj-BF16.gguf", projector(2).bytes());
  folder.write("mmproj-F16.gguf", projector(2).bytes());
  CHECK(depth("model.gguf") == 2);
  std::filesystem::create_directory(folder.path() / "Q8_0");
  CHECK(depth("Q8_0/model-00001-of-00002.gguf") == 2);

  const std::filesystem::path other = folder.write("mmproj-other-model-F16.gguf", projector(3).bytes());
  check_error([&] { return depth("model.gguf"); }, "Choose one with --mmproj");
  CHECK(depth("model.gguf", other) == 3);
}

TEST_CASE("A tower that does not fit is refused with the reason") {
  const ModelFolder folder;
  const auto open = [&](const GgufWriter& file) {
    return open_vision("model.gguf", blind_model(), folder.write("mmproj.gguf", file.bytes()));
  };
  const auto check_key = [&](const std::string& key, const std::string& value, const char* mention) {
    GgufWriter file = projector();
    file.keys[key] = value;
    check_error([&] { return open(file); }, mention);
  };
  check_key("general.architecture", text("qwen35"), "is not a vision projector");
  check_key("clip.projector_type", text("gemma3"), "gemma3");
  check_key("clip.vision.patch_size", integer(14), "other patches");
  check_key("clip.vision.projection_dim", integer(1024), "hidden size 1024, not 5120");
  check_key("clip.vision.attention.head_count", integer(0), "a head count of 0");
  check_key("clip.vision.embedding_length", integer(80), "a head size of 80");
  check_key("clip.vision.block_count", integer(1 << 30), "a depth of");

  GgufWriter file = projector();
  check_error([&] { return open(file)->values("blocks.0.norm1.bias", kWidth); }, "no tensor v.blk.0.ln1.bias");
  file.add("v.deepstack.0.fc1.weight", 1, counting(kWidth));
  check_error([&] { return open(file); }, "deepstack");
  file.add("v.position_embd.weight", 5, counting(5 * kWidth));
  check_error([&] { return open(file); }, "a position table of 5");
}

}  // namespace
}  // namespace tandem
