#include "coordinator/hub/repository.hpp"

#include <doctest/doctest.h>

#include "common/error.hpp"

namespace tandem::hub {
namespace {

using doctest::Contains;

std::string select(const std::string& quant, const std::vector<std::string>& paths) {
  std::vector<File> files;
  for (const std::string& path : paths) files.push_back({.path = path});
  std::string chosen;
  for (const File& file : select_files({"o/r", quant}, files)) chosen += (chosen.empty() ? "" : " ") + file.path;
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

TEST_CASE("the vision projector is fetched only when it is wanted") {
  const std::vector<File> files{{"m-Q8_0.gguf"}, {"mmproj-BF16.gguf"}, {"mmproj-F16.gguf"}, {"mmproj-F32.gguf"}};
  CHECK(select_files({"o/r", ""}, files).size() == 1);
  const std::vector<File> chosen = select_files({"o/r", "", true}, files);
  REQUIRE(chosen.size() == 2);
  CHECK(chosen[1].path == "mmproj-F16.gguf");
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
