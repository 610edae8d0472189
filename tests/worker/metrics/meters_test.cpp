#include "worker/metrics/meters.hpp"

#include <doctest/doctest.h>
#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>

#include "worker/device/nvml.hpp"

namespace tandem::worker {
namespace {

TEST_CASE("NVLinks are counted by the card that they lead to") {
  const nvml::Card first("0000:3B:00.0");
  CHECK(first.nvlinks_to(nvml::Card("0000:5E:00.0")) == 2);
  CHECK(first.nvlinks_to(first) == 0);
}

TEST_CASE("only the first saturation is logged") {
  const auto log = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(8);
  const std::unique_ptr<Device> device = open_device({.backend = "cpu", .kernels = "auto"});
  Meters meters("127.0.0.1", 0);
  const auto norm_with = [&](float weight) {
    alignas(16) std::array<Half, 8> row{};
    row.fill(to_half(1));
    const std::vector<float> weights(row.size(), weight);
    meters.begin_step();
    device->backend().norm({{row.data(), 8}, {weights.data(), 8, 0}, 1, {row.data(), 8}});
    meters.end_step({1, proto::Round{}}, *device);
    return log->last_formatted();
  };
  spdlog::default_logger()->sinks().push_back(log);
  CHECK(norm_with(0).empty());
  CHECK(norm_with(1e6).at(0) == doctest::Contains("8 values were clamped"));
  CHECK(norm_with(1e6).size() == 1);
  spdlog::default_logger()->sinks().pop_back();
}

}  // namespace
}  // namespace tandem::worker
