#include "coordinator/cluster/cluster.hpp"

#include <doctest/doctest.h>

#include <csignal>

#include "common/error.hpp"

namespace tandem::cluster {
namespace {

using doctest::Contains;

ClusterOptions options_for(const std::string& fault) {
  return {.placement = {.ranks = 2},
          .model = {.model_path = fault},
          .model_max_context = 1024,
          .worker_metrics_port = 9000,
          .worker_program = FAKE_WORKER};
}

void check_all_gone(const std::vector<WorkerStatus>& workers) {
  for (const WorkerStatus& worker : workers) CHECK(kill(worker.pid, 0) != 0);
}

TEST_CASE("a cluster starts, steps, and leaves nothing behind") {
  auto cluster = start_cluster(options_for("none"));
  const ClusterStatus status = cluster->status();
  CHECK(status.memory.max_context == 1024);
  CHECK(status.collective == "mailbox");
  const std::string& endpoint_and_port = status.workers.at(1).metrics_url;
  CHECK(endpoint_and_port.ends_with(" 9001"));
  CHECK_FALSE(exists(std::filesystem::path(endpoint_and_port.substr(sizeof "ipc:/")).parent_path()));

  cluster->wake();
  CHECK_FALSE(cluster->wait());
  for (const std::uint64_t step : {3, 4}) {
    cluster->send(proto::Ping{});
    CHECK(cluster->wait().value().digest == step);
  }
  cluster.reset();
  check_all_gone(status.workers);
}

TEST_CASE("a fault in a step names its cause and kills every rank") {
  for (const auto& [fault, cause] : {std::pair{"exits", "rank 1 exited with code 3"},
                                     {"hangs", "1 did not answer within 0.2 s"},
                                     {"miscounts", "rank 1 answered step 4 during step 3"},
                                     {"disagrees", "different tokens"}}) {
    ClusterOptions options = options_for(fault);
    if (options.model.model_path == "hangs") options.step_timeout = std::chrono::milliseconds(200);
    const auto cluster = start_cluster(options);
    cluster->send(proto::Ping{});
    CHECK_THROWS_WITH_AS(cluster->wait(), Contains(cause), Error);
    check_all_gone(cluster->status().workers);
  }
}

TEST_CASE("a worker's death is noticed while idle") {
  const auto cluster = start_cluster(options_for("none"));
  kill(cluster->status().workers[0].pid, SIGTERM);
  CHECK_THROWS_WITH_AS(cluster->wait(), Contains("rank 0 was ended by signal 15"), Error);
  check_all_gone(cluster->status().workers);
}

TEST_CASE("a restart brings new workers under the same plan") {
  const auto cluster = start_cluster(options_for("none"));
  kill(cluster->status().workers[1].pid, SIGKILL);
  CHECK_THROWS_AS(cluster->run(proto::Ping{}), Error);
  cluster->wake();
  CHECK_THROWS_WITH(cluster->restart([] { throw Error("stop"); }), "stop");
  const ClusterStatus status = cluster->restart([] {});
  CHECK(status.workers.at(1).pid != cluster->status().workers[1].pid);
  CHECK(status.memory.pages == cluster->status().memory.pages);
  CHECK(cluster->run(proto::Ping{}).digest == 3);
}

TEST_CASE("a restart leaves peer access only if the link was at fault, whoever noticed") {
  const auto route_after = [](const char* fault, proto::Route route = proto::Route::kAuto) {
    ClusterOptions options = options_for(fault);
    options.model.route = route;
    const auto cluster = start_cluster(options);
    CHECK_THROWS_AS(cluster->run(proto::Ping{}), Error);
    return cluster->restart([] {}).collective;
  };
  CHECK(route_after("disagrees") == "host");
  CHECK(route_after("loses a write") == "host");
  CHECK(route_after("loses a write", proto::Route::kMailbox) == "mailbox");
  CHECK(route_after("breaks") == "mailbox");
  CHECK(route_after("exits") == "mailbox");
}

TEST_CASE("a start that fails says why") {
  ClusterOptions options = options_for("fails");
  CHECK_THROWS_WITH_AS(start_cluster(options), "rank 1: the file is damaged", Error);
  options.worker_program += "-missing";
  CHECK_THROWS_WITH_AS(start_cluster(options), Contains("cannot run"), Error);
}

TEST_CASE("the worker program lists the cards") {
  const plan::Placement placement = plan::find_placement({}, FAKE_WORKER);
  CHECK(placement.ranks == 1);
  CHECK(placement.devices.at(0).free_bytes == 16'000'000'000);
  CHECK(placement.notice == "Running 1 rank instead of 2: only 1 usable GPU was found (GPU 0 is too old)");
}

}  // namespace
}  // namespace tandem::cluster
