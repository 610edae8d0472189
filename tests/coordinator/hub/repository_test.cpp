#include "coordinator/hub/repository.hpp"

#include <doctest/doctest.h>

#include "common/error.hpp"

namespace tandem::hub {
namespace {

using doctest::Contains;

std::string select(const std::string& quant, const std::vector<std::string>& paths,
                   decltype(&select_files) choose = select_files) {
  std::vector<File> files;
  for (const std::string& path : paths) files.push_back({.path = path});
  std::string chosen;
  for (const File& file : choose({"o/r", quant}, files)) chosen += (chosen.empty() ? "" : " ") + file.path;
  return chosen;
}

TEST_CASE("ids are told from paths") {
  const ModelId id = ModelId::parse("unsloth/Qwen3.5-0.8B-GGUF:Q8_0").value();
  CHECK(id.repository == "unsloth/Qwen3.5-0.8B-GGUF");
  CHECK(id.quant == "Q8_0");
  for (const char* path : {"model", "/a/b", "./a", "../a", "a/..", "a/b/c", "a/", "models/a.gguf", "a/b?c", "a--b/c"}) {
    CAPTURE(path);
    CHECK_FALSE(ModelId::parse(path));
  }
}

TEST_CASE("a drafter is found alone or beside its model, and needs no tokenizer") {
  const auto drafter = [](const char* quant, const std::vector<std::string>& paths) {
    return select(quant, paths, select_drafter_files);
  };
  CHECK(drafter("", {"README.md", "model.safetensors", "config.json"}) == "config.json model.safetensors");
  const std::vector<std::string> paths{"Q-27B-Q8_0.gguf", "dflash-Q-27B-Q8_0.gguf", "Q-27B-DFlash2-BF16.gguf",
                                       "Q-27B-DFlash2-Q4_K_M.gguf", "Q-27B-DFlash2-Q8_0.gguf"};
  CHECK(drafter("", paths) == paths[3]);
  CHECK(drafter("Q8_0", paths) == paths[4]);
  CHECK(drafter("", {paths[0], paths[1]}) == paths[1]);
  CHECK_THROWS_WITH(drafter("", {paths[0]}), Contains("has no DFlash2 drafter"));
  CHECK_THROWS_WITH(drafter("", {"config.json", "model.safetensors", "tokenizer.json"}), Contains("has no DFlash2"));
}

TEST_CASE("a quant picks one GGUF model") {
  const std::vector<std::string> paths{"BF16/Qwen3.8-BF16-00002-of-00002.gguf",
                                       "BF16/Qwen3.8-BF16-00001-of-00002.gguf",
                                       "MTP/mtp-Qwen3.8-Q4_0.gguf",
                                       "Qwen3.8-Q4_K_M.gguf",
                                       "Qwen3.8-UD-Q4_K_M.gguf",
                                       "Qwen3.8-UD-Q6_K_XL.gguf",
                                       "imatrix_unsloth.gguf",
                                       "mmproj-F16.gguf"};
  CHECK(select("", paths) == paths[3]);
  CHECK(select("q4_k_m", paths) == paths[3]);
  CHECK(select("UD-Q4_K_M", paths) == paths[4]);
  CHECK(select(paths[4], paths) == paths[4]);
  CHECK(select("Q6_K_XL", paths) == paths[5]);
  CHECK(select("BF16", paths) == paths[1] + " " + paths[0]);
  for (const char* absent : {"F16", "Q4_0", "Q6_K"}) {
    CHECK_THROWS_WITH_AS(select(absent, paths), Contains("one of BF16, Q4_K_M, UD-Q4_K_M, UD-Q6_K_XL"), Error);
  }
  CHECK(select("", {"only.gguf"}) == "only.gguf");
  CHECK_THROWS_WITH(select("Q8_0", {"a-Q8_0.gguf", "b-Q8_0.gguf"}), Contains("one of a-Q8_0, b-Q8_0"));
  CHECK_THROWS_WITH(select("BF16", {paths[1]}), Contains("lacks other parts"));
}

TEST_CASE("a .ninfer model comes with its parts") {
  CHECK(select("", {"README.md", "m.ninfer.part-0001", "m.ninfer", "m.ninfer.conversion.json"}) ==
        "m.ninfer m.ninfer.part-0001");
  CHECK(select("nvfp4", {"qwen3_8_27b.ninfer", "qwen3_8_27b_nvfp4.NINFER"}) == "qwen3_8_27b_nvfp4.NINFER");
  CHECK_FALSE(ModelId::parse("models/absent.ninfer"));
}

TEST_CASE("the vision projector is taken in F16") {
  const std::vector<File> files{{"m-Q8_0.gguf"}, {"mmproj-BF16.gguf"}, {"mmproj-F16.gguf"}, {"mmproj-F32.gguf"}};
  CHECK(select_projector(files).at(0).path == "mmproj-F16.gguf");
}

TEST_CASE("Ollama's spelling and a browser's address are ids") {
  const auto read = [](const char* text) {
    const ModelId id = ModelId::parse(text).value();
    return id.repository + " " + id.quant;
  };
  CHECK(read("hf.co/o/r:Q8_0") == "o/r Q8_0");
  CHECK(read("huggingface.co/o/r:latest") == "o/r ");
  CHECK(read("https://huggingface.co/o/r/tree/main") == "o/r ");
  CHECK(read("https://huggingface.co/o/r/resolve/main/BF16/m.gguf?download=true") == "o/r BF16/m.gguf");
  CHECK_FALSE(ModelId::parse("https://other.example/o/r"));
}

TEST_CASE("a drafter is never taken for the model") {
  for (const char* other : {"dflash-Q-27B-Q8_0.gguf", "DFlash2-Q-27B-Q8_0.gguf", "dspark-Q-27B-Q8_0.gguf",
                            "eagle3-Q-27B-Q8_0.gguf", "Q-27B-dspark-Q8_0.gguf", "Q-27B-draft-Q8_0.gguf",
                            "drafters/small-Q8_0.gguf", "gguf/Q-27B-DFlash2-Q8_0.gguf", "Q-27B-imatrix.gguf"}) {
    CAPTURE(other);
    CHECK(select("Q8_0", {other, "Q-27B-Q8_0.gguf"}) == "Q-27B-Q8_0.gguf");
    CHECK(select("", {other, "Q-27B-Q2_0.gguf"}) == "Q-27B-Q2_0.gguf");
    CHECK_THROWS_WITH(select("Q8_0", {other, "Q-27B-Q2_0.gguf"}), Contains("with one of Q2_0"));
    CHECK(select("", {other, "config.json", "tokenizer.json", "m.safetensors"}).ends_with("m.safetensors"));
  }
  for (const char* tune :
       {"Q-27B-DFlash-Q8_0.gguf", "Q-27B-MTP-Q8_0.gguf", "Draftsman-Q8_0.gguf", "Q-Q8_0-imatrix.gguf"}) {
    CHECK(select("", {tune, "dflash-Q-Q8_0.gguf"}) == tune);
  }
}

TEST_CASE("a 16-bit file is the default only where there is nothing smaller") {
  CHECK(select("", {"m-F16.gguf", "m-Q2_0.gguf"}) == "m-Q2_0.gguf");
  CHECK_THROWS_WITH(select("", {"m-F16.gguf", "m-PQ2_0.gguf", "m-Q2_0.gguf"}), Contains("one of F16, PQ2_0, Q2_0"));
  CHECK(select("", {"m-F32.gguf", "m-BF16.gguf"}) == "m-BF16.gguf");
}

TEST_CASE("a quant picks the twin that has the MTP layer") {
  const std::vector<std::string> paths{"m-IQ3_S.gguf", "m-IQ3_S-mtp.gguf", "m-IQ2_S.gguf"};
  CHECK(select("IQ3_S", paths) == paths[1]);
  CHECK(select("IQ3_S", {paths[1]}) == paths[1]);
  CHECK(select("", {paths[0], paths[1]}) == paths[1]);
  CHECK(select(paths[0], paths) == paths[0]);
  const std::vector<File> layer_alone{{paths[0], 12'000}, {paths[1], 350}};
  CHECK(select_files({"o/r", "IQ3_S"}, layer_alone).at(0).path == paths[0]);
}

TEST_CASE("an MTP file goes with the model of its name") {
  const auto best = [](const char* model, const std::vector<File>& files) {
    const std::vector<File> found = select_mtp_files(model, files);
    return found.empty() ? "" : found[0].path;
  };
  std::vector<File> files{{"mtp-Qwen3.8-BF16.gguf"}, {"mtp-Qwen3.8-Q8_0.gguf"}, {"MTP/mtp-Qwen3.8-Q4_0.gguf"}};
  CHECK(best("renamed.gguf", files) == files[2].path);
  files.insert(files.end(), {{"Qwen3.8-Q8_0.gguf"}, {"Qwen3.6-Q8_0.gguf"}, {"Qwen3.6-IQ3_S-mtp.gguf"}});
  CHECK(best("Qwen3.8-UD-Q4_K_XL.gguf", files) == files[2].path);
  CHECK(best("BF16/Qwen3.8-Tuned-BF16-00001-of-00002.gguf", files) == files[2].path);
  CHECK(best("Qwen3.6-Q8_0.gguf", files).empty());
  CHECK(best("Q8_0.gguf", {{"Q4_K_M.gguf"}, {"mtp-Q4_0.gguf"}}) == "mtp-Q4_0.gguf");
  CHECK(best("Qwen3.6-IQ3_S.gguf", files) == "Qwen3.6-IQ3_S-mtp.gguf");
}

TEST_CASE("a safetensors folder needs its configuration and tokenizer") {
  const std::vector<std::string> paths{"README.md", "config.json", "model.safetensors", "tokenizer.json",
                                       "other/model.safetensors"};
  CHECK(select("", paths) == "tokenizer.json config.json model.safetensors");
  CHECK_THROWS_WITH(select("Q8_0", paths), Contains("leave out ':Q8_0'"));
  CHECK_THROWS_WITH(select("", {"config.json", "model.safetensors"}), Contains("no tokenizer.json"));
  CHECK_THROWS_WITH(select("", {"README.md"}), Contains("no GGUF model, .ninfer model or safetensors"));
}

TEST_CASE("names that would leave the cache are refused") {
  const std::string hash(40, 'a');
  CHECK_NOTHROW(check_names({hash, {{"a/b c.gguf", 1, hash}}}));
  for (const char* path : {"../a.gguf", "a/../../b.gguf", "/a.gguf", "a\\b.gguf", "a\n.gguf"}) {
    CHECK_THROWS_WITH(check_names({hash, {{path, 1, hash}}}), Contains("unsafe"));
  }
  CHECK_THROWS_AS(check_names({"..", {}}), Error);
  CHECK_THROWS_AS(check_names({hash, {{"a.gguf", 1, "../a"}}}), Error);
}

}  // namespace
}  // namespace tandem::hub
