#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "common/error.hpp"
#include "kernels/bench/reports.hpp"

namespace tandem::kernels::bench {
namespace {

constexpr std::array<Rows, 6> kPasses{
    {{1, 1}, {1, 5}, {8, 5}, {1, 128, true}, {1, 512, true}, {1, kLongestChunk, true}}};
/// A type of each of the GPU's encodings besides Q4_K's.
constexpr std::array kOtherEncodings{BlockType::kQ5_K,  BlockType::kQ6_K, BlockType::kQ8_0,  BlockType::kIQ4_XS,
                                     BlockType::kNVFP4, BlockType::kFP8,  BlockType::kPQ2_0, BlockType::kInt4,
                                     BlockType::kInt5,  BlockType::kInt6, BlockType::kF16};
/// A type of each compact encoding.
constexpr std::array kCompactEncodings{BlockType::kIQ3_S, BlockType::kIQ2_S,  BlockType::kQ3_K, BlockType::kQ2_K,
                                       BlockType::kPQ2_0, BlockType::kPTQ1_0, BlockType::kQ1_0};
constexpr int kShortRoundDepth = 4096;  ///< A short prefill starts at 0.
constexpr int kLongDepth = 85'000;
constexpr int kNameWidth = 32;
constexpr int kCellWidth = 20;

using PassTimes = std::array<double, kPasses.size()>;

/// The lines of the estimate. Ops that a pass of the 27B file does not use are of no class.
enum Class : std::uint8_t { kProducts, kNorms, kGdn, kHead, kShortAttention, kLongAttention, kNoClass };
constexpr std::array<std::string_view, kNoClass> kClassNames{
    "products", "add-norm", "gdn", "head and sampling", "attention, short", "attention, long"};

struct Entry {
  std::string name;
  std::function<std::unique_ptr<Workload>()> make;
  Class kind = kNoClass;
  int calls_per_pass = 0;
  bool long_context = false;
};

std::vector<Entry> suite_entries(Card& card, const Geometry& model) {
  std::vector<Entry> entries;
  const auto add_product = [&](std::string_view name, MatrixShape shape, BlockType type, Class kind, int calls) {
    entries.push_back({fmt::format("{} {} {}x{}", name, block_info(type).name, shape.outputs, shape.columns),
                       [=, &card] { return make_product(card, shape, {type}); }, kind, calls});
  };
  add_product("gate-up", model.gate_up(), BlockType::kQ4_K, kProducts, Geometry::kLayers);
  add_product("down", model.down(), BlockType::kQ4_K, kProducts, Geometry::kLayers);
  add_product("gdn-in", model.gdn_in(), BlockType::kQ4_K, kProducts, Geometry::kGdnLayers);
  add_product("attn-in", model.attention_in(), BlockType::kQ4_K, kProducts, Geometry::kAttentionLayers);
  add_product("mixer-out", model.mixer_out(), BlockType::kQ4_K, kProducts, Geometry::kLayers);
  add_product("head", model.head(), BlockType::kQ6_K, kHead, 1);
  for (const BlockType type : kOtherEncodings) add_product("down", model.down(), type, kNoClass, 0);
  MatrixShape compact_down = model.down();
  compact_down.compact = true;
  for (const BlockType type : kCompactEncodings) add_product("down compact", compact_down, type, kNoClass, 0);
  entries.push_back({"add-norm", [&] { return make_add_norm(card, model); }, kNorms, 2 * Geometry::kLayers + 1});
  entries.push_back({"gdn", [&] { return make_gdn(card, model); }, kGdn, Geometry::kGdnLayers});
  const auto int8 = [&] { return make_attention(card, model, KvType::kInt8); };
  const auto f16 = [&] { return make_attention(card, model, KvType::kF16); };
  entries.push_back({"attention int8 short", int8, kShortAttention, Geometry::kAttentionLayers});
  entries.push_back({"attention int8 long", int8, kLongAttention, Geometry::kAttentionLayers, true});
  entries.push_back({"attention f16 short", f16});
  entries.push_back({"attention f16 long", f16, kNoClass, 0, true});
  entries.push_back({"sample greedy", [&] { return make_sampling(card, model, 1); }, kHead, 1});
  entries.push_back({"sample top-k 20", [&] { return make_sampling(card, model, 20); }});
  return entries;
}

std::string short_number(double value) { return fmt::format("{:.{}f}", value, value < 1000 ? 1 : 0); }

std::string cell(const Rows& rows, const Measurement& result) {
  const std::string rate = rows.prefill && result.flops > 0 ? fmt::format("{:.0f}T", result.teraflops())
                                                            : fmt::format("{:.0f}G", result.gigabytes_per_second());
  return fmt::format("{:>7} {:>5} {:<6}", short_number(result.microseconds), rate,
                     result.cublas_microseconds ? short_number(*result.cublas_microseconds) : "");
}

/// Prints the entry's line, and returns the microseconds of one call in each pass.
PassTimes run(const Entry& entry) {
  const std::unique_ptr<Workload> workload = entry.make();
  PassTimes times{};
  std::string line = fmt::format("{:<{}}", entry.name, kNameWidth);
  for (std::size_t pass = 0; pass < kPasses.size(); ++pass) {
    Rows rows = kPasses[pass];
    if (rows.prefill && workload->rounds_only()) {
      times[pass] = times.front();  // A prefill needs the logits of its last row only.
      continue;
    }
    rows.depth = entry.long_context ? kLongDepth : rows.prefill ? 0 : kShortRoundDepth;
    const Measurement result = workload->measure(rows);
    times[pass] = result.microseconds;
    line += cell(rows, result);
  }
  fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  std::fflush(stdout);
  return times;
}

void print_heading(std::string_view title, int cell_width) {
  fmt::print("{:<{}}", title, kNameWidth);
  for (const Rows& rows : kPasses) {
    fmt::print("{:^{}}", (rows.prefill ? "prefill " : "round ") + rows.name(), cell_width);
  }
  fmt::print("\n");
}

void print_milliseconds(std::string_view name, const PassTimes& microseconds) {
  fmt::print("{:<{}}", name, kNameWidth);
  for (const double time : microseconds) fmt::print("{:10.2f}   ", time / 1e3);
  fmt::print("\n");
}

void add(PassTimes& total, const PassTimes& times, int factor = 1) {
  for (std::size_t pass = 0; pass < total.size(); ++pass) total[pass] += factor * times[pass];
}

void print_estimate(const std::array<PassTimes, kNoClass>& classes) {
  fmt::print("\nOne pass: each op's time by its calls, without drafts or exchanges between ranks.\n");
  print_heading("ms", 13);
  PassTimes short_total{};
  PassTimes long_total{};
  for (int kind = 0; kind < kNoClass; ++kind) {
    if (classes[kind].front() > 0) print_milliseconds(kClassNames[kind], classes[kind]);
    if (kind != kLongAttention) add(short_total, classes[kind]);
    if (kind != kShortAttention) add(long_total, classes[kind]);
  }
  print_milliseconds("sum, short", short_total);
  print_milliseconds("sum, long", long_total);
}

}  // namespace

void print_suite(Card& card, const Geometry& model, std::string_view filter) {
  std::vector<Entry> entries = suite_entries(card, model);
  std::erase_if(entries, [&](const Entry& entry) { return entry.name.find(filter) == std::string::npos; });
  if (entries.empty()) throw Error(fmt::format("no op's name contains \"{}\"; leave out --filter to see them", filter));

  fmt::print("One rank of {}. Cells: us, then G (GB/s) or T (TFLOP/s), then cuBLAS's us on FP16 weights.\n",
             model.ranks);
  fmt::print("Short: rounds at depth {}, prefills at 0. Long: depth {}.\n", kShortRoundDepth, kLongDepth);
  print_heading("", kCellWidth);
  std::array<PassTimes, kNoClass> classes{};
  for (const Entry& entry : entries) {
    const PassTimes times = run(entry);
    if (entry.kind != kNoClass) add(classes[entry.kind], times, entry.calls_per_pass);
  }
  print_estimate(classes);
}

}  // namespace tandem::kernels::bench
