#include "coordinator/cluster/form_gains.hpp"

#include <doctest/doctest.h>

#include <unistd.h>

namespace tandem::cluster {
namespace {

TEST_CASE("the forms of low-bit weights are timed once, and a small gain counts as none") {
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / ("gains-" + std::to_string(getpid()));
  const StartCache cache(folder, {.cards = "V100"}, kFormGains);
  const proto::Footprint footprint{.leeway = {.matrices = {{1, {{"IQ2_S", 1}, {"IQ3_S", 1}, {"Q2_K", 1}}}}}};
  int timings = 0;
  const auto time = [&] {
    ++timings;
    const proto::FormTimes fast{
        {{"IQ2_S", 9, 6, 1'000'000'000}, {"IQ3_S", 10, 9.9, 1000}, {"Q2_K", 0.01, 0.005, 1000}}};
    proto::FormTimes slow = fast;
    slow.types[0].compact = 10;
    return std::vector{fast, slow};
  };
  const plan::Gains expected{{"IQ2_S", 4}, {"IQ3_S", 0}, {"Q2_K", 0}};
  CHECK(find_form_gains(footprint, cache, time) == expected);
  CHECK(find_form_gains(footprint, cache, time) == expected);
  CHECK(timings == 1);

  cache.write("IQ2_S 4 IQ3_S damaged");
  CHECK(find_form_gains(footprint, cache, time) == expected);
  CHECK(timings == 2);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace tandem::cluster
