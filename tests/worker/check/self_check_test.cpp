#include "worker/check/self_check.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <random>

#include "common/quant/random_blocks.hpp"
#include "tests/worker/check/faulty_backend.hpp"
#include "tests/worker/small_config.hpp"
#include "worker/step/warm_up.hpp"

namespace tandem::worker::self_check {
namespace {

using doctest::Contains;
using kernels::WeightRole;
using Call = FaultyBackend::Call;
using Routes = std::vector<std::string>;

constexpr int kWidth = 256;
constexpr int kOutputs = 16;

ModelConfig small_model() { return small_config(2, /*vocab_rows=*/512, /*max_positions=*/256); }

struct SmallRank {
  SmallRank() {
    add(WeightRole::kProjection, BlockType::kQ4_K);
    add(WeightRole::kGated, BlockType::kQ8_0);
    add(WeightRole::kTable, BlockType::kQ6_K);
  }

  void add(WeightRole role, BlockType type) {
    const std::byte* data = blocks.emplace_back(random_blocks(type, kOutputs * kWidth, [] { return 0.1F; })).data();
    samples.add({role, {{{type, kOutputs, kWidth, data}, integers_from(0, kOutputs)}}, {{0, kWidth}}});
  }

  /// Only the cases whose names hold `part`.
  proto::Checked check(const char* part = "", kernels::KvType kv_type = kernels::KvType::kInt8,
                       const Routes& avoid = {}) {
    std::vector<Case> cases = all_cases(shape, kv_type, samples);
    std::erase_if(cases, [&](const Case& each) { return each.op.find(part) == std::string::npos; });
    return run(backend, cases, avoid);
  }

  ShardShape shape{small_model(), 0, 1, 512, 0, 1};
  std::vector<std::vector<std::byte>> blocks;
  MatrixSamples samples;
  FaultyBackend backend;
};

void change(const Call& call, int row, int column, const std::function<float(float)>& edit) {
  if (call.out.data != nullptr) {
    call.out.row(row)[column] = to_half(edit(to_float(call.out.row(row)[column])));
  } else {
    const_cast<float*>(call.sums.row(row))[column] = edit(call.sums.row(row)[column]);
  }
}

void corrupt_last_value(const Call& call) {
  change(call, call.rows - 1, call.columns - 1, [](float value) { return value + 4; });
}

TEST_CASE("a sound backend passes, although the reference takes short cuts") {
  SmallRank rank;
  const proto::Checked checked = rank.check();
  CHECK(checked.ops == 15);
  CHECK(checked.largest_error < 1e-3);
  CHECK(checked.avoided_routes.empty());
  for (const auto type : {kernels::KvType::kF16, kernels::KvType::kRk8V4, kernels::KvType::kRk4V4}) {
    CHECK(rank.check("attention", type).largest_error < 1e-3);
  }
}

TEST_CASE("one corrupted value fails the check, which names the op") {
  const std::vector<std::pair<const char*, bool (*)(const Call&)>> faults{
      {"round product with Q4_K weights", [](const Call& call) { return call.op == "linear" && call.rows == 40; }},
      {"prefill product with Q4_K weights", [](const Call& call) { return call.op == "linear" && call.rows > 512; }},
      {"round gated product with Q8_0 weights", [](const Call& call) { return call.op == "gated" && call.rows == 5; }},
      {"embedding from Q6_K weights", [](const Call& call) { return call.op == "embed"; }},
      {"round attention over int8 KV at depth 128",
       [](const Call& call) { return call.op == "attention" && !call.prefill && call.position > 128; }},
      {"prefill attention over int8 KV at depth 128",
       [](const Call& call) { return call.op == "attention" && call.prefill && call.position > 0; }},
      {"prefill Gated DeltaNet", [](const Call& call) { return call.op == "gdn" && call.prefill; }},
      {"round Gated DeltaNet", [](const Call& call) { return call.op == "gdn" && !call.prefill; }},
      {"residual norm", [](const Call& call) { return call.op == "add_norm"; }},
      {"sampling", [](const Call& call) { return call.op == "pick"; }}};
  SmallRank rank;
  for (const auto& [op, is_hit] : faults) {
    rank.backend.tamper = [hit = is_hit](const Call& call) {
      if (hit(call)) corrupt_last_value(call);
    };
    CHECK_THROWS_WITH_AS(rank.check(op), Contains((std::string("the self-check failed: ") + op).c_str()), Error);
  }
}

TEST_CASE("the experts' choice and each of their types are checked") {
  SmallRank rank;
  rank.shape.model.experts = {256, 8};
  MatrixShare share{WeightRole::kExperts, {}, {{0, kWidth}}, 3};
  for (const BlockType type : {BlockType::kQ5_K, BlockType::kQ5_K, BlockType::kQ8_0}) {
    const std::byte* data = rank.blocks.emplace_back(random_blocks(type, kWidth * kWidth, [] { return 0.1F; })).data();
    share.parts.push_back({{type, kWidth, kWidth, data}, integers_from(0, kWidth)});
  }
  rank.samples.add(share);
  const proto::Checked checked = rank.check("experts");
  CHECK(checked.ops == 5);
  CHECK(checked.largest_error < 1e-3);
  for (const auto& [op, name] : {std::pair{"route", "choice of experts"},
                                 {"experts", "product of experts with Q8_0"},
                                 {"gated experts", "gated product of experts with Q5_K"}}) {
    rank.backend.tamper = [hit = op](const Call& call) {
      if (call.op == hit) corrupt_last_value(call);
    };
    CHECK_THROWS_WITH_AS(rank.check(name), Contains((std::string("the self-check failed: ") + name).c_str()), Error);
  }
}

TEST_CASE("a route that fails is replaced, and no other") {
  SmallRank rank;
  const auto break_long_products = [&](const std::function<void(const Call&)>& fault, const Routes& stand_in) {
    rank.backend.tamper = [&rank, fault, stand_in](const Call& call) {
      const auto is_avoided = [&](const std::string& route) { return rank.backend.avoids(route); };
      if (call.rows > 512 && !std::ranges::all_of(stand_in, is_avoided)) fault(call);
    };
    const proto::Checked checked = rank.check("Q4_K");
    CHECK(checked.avoided_routes == stand_in);
    CHECK(rank.backend.avoided == stand_in);
    return checked.replacements.at(0);
  };
  CHECK(break_long_products(corrupt_last_value, {"fast products"}) == Contains("but passes without fast products"));
  CHECK(break_long_products([](const Call&) { throw Error("no such kernel"); }, {"fast attention"}) ==
        Contains("fails: no such kernel"));
  CHECK(break_long_products([](const Call& call) { change(call, 0, 0, [](float) { return NAN; }); },
                            {"fast products", "fast attention"}) == Contains("not finite"));

  rank.backend.tamper = [](const Call&) {};
  CHECK(rank.check("Q4_K", kernels::KvType::kInt8, {"fast products"}).avoided_routes == Routes{"fast products"});
}

TEST_CASE("rounding and truncated sums several times a V100's are no failure") {
  SmallRank rank;
  std::mt19937 random(1);
  std::normal_distribution<float> rounding(0, 0.002F);
  rank.backend.tamper = [&](const Call& call) {
    for (int row = 0; row < call.rows; ++row) {
      for (int column = 0; column < call.columns; ++column) {
        change(call, row, column, [&](float value) { return value * (0.994F + rounding(random)); });
      }
    }
  };
  const proto::Checked checked = rank.check();
  CHECK(checked.largest_error > 0.005);
  CHECK(checked.largest_error < kLargestError / 2);
}

TEST_CASE("outliers, dead rows and damage in the weights are not the card's fault") {
  Values reference = noise(4096, 0);
  reference[7] = 3000;
  std::fill_n(reference.begin() + 1024, 512, 1e-7F);
  reference[9] = std::numeric_limits<float>::infinity();
  Values result = reference;
  result[7] += 3;
  std::fill_n(result.begin() + 1024, 512, 0);
  result[9] = NAN;
  CHECK(relative_error(result, reference) < kLargestError / 2);
  CHECK(relative_error(Values(64, 0), Values(64, 1e-5F)) < kLargestError / 2);
  CHECK(relative_error(Values(64, 0), Values(64, 1)) == 1);
}

TEST_CASE("one matrix of each kind is checked") {
  SmallRank rank;
  const std::size_t cases = rank.samples.cases().size();
  rank.add(WeightRole::kProjection, BlockType::kQ4_K);
  CHECK(rank.samples.cases().size() == cases);
  rank.add(WeightRole::kProjection, BlockType::kIQ4_XS);
  CHECK(rank.samples.cases().back().op == "prefill product with IQ4_XS weights of 256 columns");
}

TEST_CASE("the warm-up reaches cuBLAS with a whole chunk, within the pages") {
  using Lengths = std::vector<int>;
  CHECK(warm_up_lengths({.max_context = 9000, .pages = 999, .prefill_chunk = 4096}) == Lengths{126, 193, 513, 4096});
  CHECK(warm_up_lengths({.max_context = 9000, .pages = 4, .prefill_chunk = 4096}) == Lengths{126, 193, 254});
  CHECK(warm_up_lengths({.max_context = 10, .pages = 999, .prefill_chunk = 4096}) == Lengths{62});
}

}  // namespace
}  // namespace tandem::worker::self_check
