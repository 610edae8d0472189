#include "coordinator/bench/owner_page.hpp"

#include <doctest/doctest.h>

namespace tandem::bench {
namespace {

using doctest::Contains;

OwnerPage page_of_two_v100s() {
  plan::Device card{0, "Tesla V100-SXM2-16GB", 16160 * plan::kMib, 15800 * plan::kMib, 70, "c0ffee", {{3, 6}}, 3, 16};
  OwnerPage page{"1.0", "64 layers", {.ranks = 2, .devices = {card, card}, .driver = "570.86.15"}, "down 754G\n"};
  page.placement.devices[1].index = 3;
  Report& report = page.report.emplace();
  report.model = "alices-finetune";
  report.cluster.memory.ranks.resize(2);
  report.cluster.workers = {{0, 1, "http://alices-box:8081/metrics"}};
  report.cluster.collective = "mailbox";
  report.cluster.probe = "6 us, 45.0 GB/s; nccl: /home/alice/lib/libnccl.so.2: cannot open";
  report.cluster.launch_configuration = "2 blocks per SM";
  report.cluster.self_check = {"27 ops agree", {"on rank 1, an op passes without cuBLAS"}};
  report.measurements = {{.depth = 4096, .concurrency = 1, .prefill_tokens_per_second = 2345, .round_ms = 17.5}};
  return page;
}

TEST_CASE("the page has the cards, the checks, the rates, and the figures beside the projection") {
  const std::string text = to_markdown(page_of_two_v100s());
  for (const char* part :
       {"Driver: 570.86.15", "| Tesla V100-SXM2-16GB | sm_70 | 15800 of 16160 | 3.0 x16 | GPU 3: 6 NVLinks |",
        "GPU 0: no peer access", "Link: mailbox", "45.0 GB/s;", "Self-check: 27 ops agree", "without cuBLAS",
        "2 blocks per SM", "down 754G", "| Prefill of 4,096 tokens, tok/s | 2345.0 |",
        "| Round at 4,096 tokens, ms | 17.5 |", "| Round at 85,000 tokens, ms | - |"}) {
    CHECK(text.c_str() == Contains(part));
  }
  for (const char* secret : {"alice", "c0ffee"}) CHECK(text.find(secret) == std::string::npos);
}

TEST_CASE("paths of every spelling are left out, and rates stay") {
  CHECK(without_paths("in /home/bob/x, '~/y'\n(./z) bob/models/s and B/s/bob at 5 GB/s.") ==
        "in [path] [path]\n[path] [path] and [path] at 5 GB/s.");
}

}  // namespace
}  // namespace tandem::bench
