#include "coordinator/cli/commands/stats_log.hpp"
#include "tests/coordinator/cli/parsing.hpp"

namespace tandem::cli {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a command line of NInfer's starts, and each flag without effect is warned of") {
  const ServeOptions options = accepted({"model.ninfer",
                                         "--device",
                                         "1",
                                         "--spec",
                                         "dflash",
                                         "--kv-dtype",
                                         "fp8",
                                         "--lm-head-draft",
                                         "--host-state-slots",
                                         "8",
                                         "--device-state-slots",
                                         "2",
                                         "--pending-timeout-ms",
                                         "30000",
                                         "--default-thinking-budget",
                                         "512",
                                         "--log-stats-interval-ms",
                                         "5000",
                                         "--max-request-mib",
                                         "384"});
  CHECK(options.placement.devices == std::vector{1});
  CHECK(options.speculation.mode == "dflash");
  CHECK(options.cluster.model.kv_type == KvType::kInt8);
  CHECK(options.defaults.queue_timeout == 30s);
  CHECK(options.defaults.thinking_budget == 512);
  CHECK(options.stats_interval == 5s);
  CHECK(options.flag_warnings.size() == 4);
  CHECK(accepted({"--spec", "mtp", "--kv-dtype", "int8"}).flag_warnings.empty());
  CHECK(accepted({"--device", "0", "--devices", "2,3"}).placement.devices == std::vector{2, 3});
}

TEST_CASE("the progress line counts new tokens, and not cached ones") {
  using Phase = engine::RequestProgress::Phase;
  engine::Activity before;
  before.requests = {{.id = 1, .phase = Phase::kWriting, .prompt_tokens_done = 9, .completion_tokens = 10}};
  engine::Activity now;
  CHECK(describe_progress(before, now, 2s).empty());
  now.requests = {{.id = 1, .phase = Phase::kWriting, .prompt_tokens_done = 9, .completion_tokens = 15},
                  {.id = 2, .phase = Phase::kReading, .prompt_tokens_done = 700, .cached_tokens = 500},
                  {.id = 3}};
  CHECK(describe_progress(before, now, 2s) ==
        "Requests: 1 reading, 1 writing, 1 waiting; 100 tokens/s read, 2.5 tokens/s written");
}

}  // namespace
}  // namespace tandem::cli
