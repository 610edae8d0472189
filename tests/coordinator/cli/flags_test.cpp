#include <doctest/doctest.h>

#include <vector>

#include "tests/coordinator/cli/parsing.hpp"

namespace tandem::cli {
namespace {

TEST_CASE("with no flags, sizes are left to the memory plan") {
  const ServeOptions options = accepted({});
  CHECK(options.model.empty());
  CHECK(options.host == "127.0.0.1");
  CHECK(options.port == 8080);
  CHECK(options.cluster.worker_metrics_port == 8081);
  CHECK(options.cluster.model.kv_type == KvType::kInt8);
  CHECK(options.cluster.model.route == proto::Route::kAuto);
  CHECK_FALSE(options.cluster.memory.max_context);
  CHECK_FALSE(options.placement.ranks);
  CHECK_FALSE(options.defaults.sampling.temperature);
}

TEST_CASE("a repeated flag takes its last value, before or after the model") {
  const ServeOptions options =
      accepted({"--tp",      "2",   "--devices",      "0,1", "model.gguf",     "--tp",        "1",
                "--devices", "3,3", "--draft-tokens", "4",   "--draft-tokens", "auto",        "--max-context=512",
                "--top-p",   "0.1", "--top-p",        "0.5", "--no-lookup",    "--no-lookup", "--greedy",
                "--greedy"});
  CHECK(options.model == "model.gguf");
  CHECK(options.placement.ranks == 1);
  CHECK(options.placement.devices == std::vector{3, 3});
  CHECK_FALSE(options.speculation.draft_tokens);
  CHECK(options.cluster.memory.max_context == 512);
  CHECK(options.defaults.sampling.top_p == 0.5F);
  CHECK_FALSE(options.speculation.lookup);
  CHECK(options.defaults.greedy);
}

TEST_CASE("flags that are translated") {
  CHECK(accepted({"--kv-dtype", "bf16"}).cluster.model.kv_type == KvType::kF16);
  CHECK(accepted({"--rope", "native"}).cluster.model.yarn_factor == 1);
  CHECK(accepted({"--rope", "yarn"}).cluster.model.yarn_factor == 4);
  CHECK(accepted({"--yarn-factor", "1.5", "--rope", "yarn"}).cluster.model.yarn_factor == 1.5F);
  CHECK(accepted({"--max-request-mib", "384"}).limits.body_bytes == 384UL << 20U);
  CHECK(accepted({"--default-reasoning-effort", "high"}).defaults.template_options.reasoning_effort ==
        ReasoningEffort::kMedium);
  CHECK(accepted({"--port", "0"}).cluster.worker_metrics_port == 0);
  CHECK(accepted({"--worker-metrics-port", "0"}).cluster.worker_metrics_port == 0);
  CHECK(accepted({"--step-timeout-ms", "3000"}).cluster.step_timeout == std::chrono::seconds(3));
  CHECK(accepted({"--presence-penalty", "-1.5"}).defaults.sampling.presence_penalty == -1.5F);
  CHECK(accepted({"--no-thinking"}).defaults.template_options.enable_thinking == false);
  CHECK(accepted({"--device-memory-mib", "15500"}).cluster.memory.rank_mib == 15500);
  CHECK_FALSE(accepted({"--no-cuda-graph"}).cluster.cuda_graphs);
}

TEST_CASE("a bad flag exits with 2 and is named") {
  const std::vector<std::vector<const char*>> cases = {{"--nonsense"},
                                                       {"--port", "70000"},
                                                       {"--tp", "0"},
                                                       {"--tp", "two"},
                                                       {"--devices", "0,"},
                                                       {"--devices", "a"},
                                                       {"--kv-dtype", "fp7"},
                                                       {"--draft-tokens", "8"},
                                                       {"--rope", "linear"},
                                                       {"--yarn-factor", "2"},
                                                       {"--yarn-factor", "5", "--rope", "yarn"},
                                                       {"--max-context", "4k"},
                                                       {"--top-p", "1.5"},
                                                       {"--temperature", "nan"},
                                                       {"--max-concurrency", "9"},
                                                       {"--api-key", ""},
                                                       {"--seed", "x"},
                                                       {"--worker-metrics-port", "65535"},
                                                       {"--devices", "0,1", "--backend", "cpu"}};
  for (const auto& flags : cases) {
    const std::string flag = flags.front();
    CAPTURE(flag);
    const auto exit = std::get<EarlyExit>(parse(flags));
    CHECK(exit.code == 2);
    CHECK(exit.text.find(flag) != std::string::npos);
  }
}

TEST_CASE("bench takes lists and the hardware's flags, and refuses what it would ignore") {
  const auto options = accepted_by(add_bench_flags, {"--depths", "1", "--depths", "64,85000", "--tp", "1"}, "bench");
  CHECK(options.plan.depths == std::vector{64, 85000});
  CHECK(options.placement.ranks == 1);
  CHECK(options.layers == 64);

  const std::vector<std::vector<const char*>> cases = {{"--layers", "4", "model.gguf"}, {"--mtp", "mtp.gguf"},
                                                       {"--concurrency", "1,9"},        {"--depths", ""},
                                                       {"--draft-tokens", "auto"},      {"--port", "80"}};
  for (const auto& flags : cases) {
    const std::string flag = flags.front();
    CAPTURE(flag);
    CHECK(std::get<EarlyExit>(parse(flags, "bench")).text.find(flag) != std::string::npos);
  }
}

TEST_CASE("the help and the version exit with 0") {
  CHECK(std::get<EarlyExit>(parse({"--help"})).code == 0);
  const auto version = std::get<EarlyExit>(parse_command_line(all_commands(), std::vector{"tandem", "--version"}));
  CHECK(version.code == 0);
  CHECK(version.text.starts_with("tandem "));
}

}  // namespace
}  // namespace tandem::cli
