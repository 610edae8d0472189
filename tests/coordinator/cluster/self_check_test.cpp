#include "coordinator/cluster/self_check.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "coordinator/cluster/worker_group.hpp"

namespace tandem::cluster {
namespace {

using Routes = std::vector<std::string>;

/// Two ranks, each with a route that fails on it unless the name is empty.
struct CheckedRanks {
  SelfCheck start(const std::string& mode = "auto") {
    asked.clear();
    return run_self_check(
        mode, {folder.path(), self_check_key(options), kPassedSelfCheck}, [&](const proto::Check& check) {
          asked.push_back(check.avoided_routes);
          std::vector<proto::Checked> answers;
          for (const std::string& route : failing) {
            proto::Checked& answer = answers.emplace_back(proto::Checked{check.avoided_routes, {}, 20, 0.001});
            if (route.empty() || std::ranges::count(check.avoided_routes, route) > 0) continue;
            answer.avoided_routes.push_back(route);
            answer.replacements.push_back("an op passes without " + route);
          }
          return answers;
        });
  }

  /// Whether a start runs the check.
  bool checks(const std::string& mode = "auto") {
    start(mode);
    return !asked.empty();
  }

  Routes failing{"", ""};
  std::vector<Routes> asked;
  PrivateFolder folder;
  ClusterOptions options{.placement = {.ranks = 2, .devices = {{.name = "V100"}, {.name = "V100"}}},
                         .worker_program = FAKE_WORKER};
};

TEST_CASE("a pass is remembered until a card, the driver or the model's types change") {
  CheckedRanks ranks;
  CHECK_FALSE(ranks.checks("off"));
  CHECK(ranks.checks());
  CHECK_FALSE(ranks.checks());
  CHECK(ranks.start().summary == "20 ops agree with the CPU within 0.10%");
  CHECK(ranks.checks("always"));
  ClusterOptions& options = ranks.options;
  for (std::string* part : {&options.placement.devices[1].uuid, &options.placement.driver, &options.kernels,
                            &options.model_name, &options.model.drafter.path}) {
    *part = "other";
    CHECK(ranks.checks());
  }
  options.model.kv_type = KvType::kF16;
  CHECK(ranks.checks());
}

TEST_CASE("all ranks avoid a route that fails on one, and check that again at each start") {
  CheckedRanks ranks;
  ranks.start();
  ranks.failing = {"", "cuBLAS"};
  const SelfCheck check = ranks.start("always");
  CHECK(check.avoided_routes == Routes{"cuBLAS"});
  CHECK(check.replacements == Routes{"on rank 1, an op passes without cuBLAS"});
  CHECK(ranks.asked == std::vector<Routes>{{}, {"cuBLAS"}});

  ranks.failing = {"one", "other"};
  CHECK(ranks.start().avoided_routes == Routes{"one", "other"});
  CHECK(ranks.asked.back() == Routes{"one", "other"});
}

}  // namespace
}  // namespace tandem::cluster
