#include "common/os/mapped_file.hpp"
#include "coordinator/perplexity/report.hpp"
#include "tests/common/formats/fuzzing.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {

Corpus corpus() {
  const std::filesystem::path path = write_file("run", "TANDEMPL");
  const proto::Sample score{.token = 1, .logprob = -1, .top = {{2, -0.5F}, {1, -1}}};
  perplexity::RunWriter(path).save({"model", {8, 4}, {0, 1, 1}, {score, score}});
  return {.seeds = {std::string(MappedFile(path).text())}};
}

void test_one_input(std::string_view input) {
  const perplexity::Run run = perplexity::load_run(write_file("run", input));
  require(perplexity::compare(run, run).same_best == 1, "a run agrees with itself");
}

}  // namespace tandem::fuzz
