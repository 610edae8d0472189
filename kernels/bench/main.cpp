// tandem-bench-ops: times the CUDA backend's ops at the shapes of the 27B model. It needs no model file.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "common/error.hpp"
#include "common/quant/gpu_bytes.hpp"
#include "kernels/bench/reports.hpp"

namespace tandem::kernels::bench {
namespace {

constexpr int kLongestContext = 262'144;

const std::map<std::string, MatrixShape (Geometry::*)() const> kProductShapes{
    {"gate-up", &Geometry::gate_up},      {"down", &Geometry::down},           {"gdn-in", &Geometry::gdn_in},
    {"attn-in", &Geometry::attention_in}, {"mixer-out", &Geometry::mixer_out}, {"head", &Geometry::head}};

struct Flags {
  int device = 0;
  std::string kernels = "auto";
  std::vector<std::string> avoided;
  int ranks = 1;
  std::string op;
  std::vector<std::string> types;
  std::vector<int> shape;
  bool compact = false;
  std::string kv_type = "int8";
  int top_k = 1;
  Rows rows;
  bool every_count = false;
  std::string filter;
};

void add_op_flags(CLI::App& command, Flags& flags) {
  std::vector<std::string> ops{"add-norm", "gdn", "attention", "sample"};
  for (const auto& [name, shape] : kProductShapes) ops.push_back(name);
  std::vector<std::string> types;
  for (const BlockType type : kBlockTypes) types.emplace_back(block_info(type).name);

  command.add_option("op", flags.op, "What to time")->required()->check(CLI::IsMember(ops));
  command
      .add_option("--type", flags.types,
                  "A product's weights, Q6_K for the head and Q4_K for the others by default; "
                  "several, such as Q4_K,IQ4_XS, share its rows")
      ->delimiter(',')
      ->check(CLI::IsMember(types));
  command.add_option("--shape", flags.shape, "A product's outputs and columns, such as 5120x8704")
      ->delimiter('x')
      ->expected(2)
      ->check(CLI::Range(1, kLongestContext));
  command.add_flag("--compact", flags.compact, "Keep a product's low-bit weights near their size in the file");
  command.add_option("--kv-dtype", flags.kv_type, "Attention's KV")
      ->check(CLI::IsMember({"f16", "int8", "rk8v4", "rk4v4"}));
  command.add_option("--depth", flags.rows.depth, "Tokens before attention's rows")
      ->check(CLI::Range(0, kLongestContext));
  command.add_option("--top-k", flags.top_k, "Of sample; 1 is greedy")->check(CLI::Range(1, kMaxCandidates));
  command.add_flag("--prefill", flags.rows.prefill, "Run gdn or attention as a prefill even if the rows fit a round");
}

void refuse_unused_flags(const CLI::App& command, const std::string& op) {
  const bool product = kProductShapes.contains(op);
  const std::pair<const char*, bool> uses[] = {{"--type", product},
                                               {"--shape", product},
                                               {"--compact", product},
                                               {"--kv-dtype", op == "attention"},
                                               {"--depth", op == "attention"},
                                               {"--top-k", op == "sample"},
                                               {"--prefill", op == "attention" || op == "gdn"}};
  for (const auto& [flag, used] : uses) {
    if (!used && command.count(flag) > 0) throw Error(fmt::format("{} does not apply to {}; leave it out", flag, op));
  }
}

MatrixShape product_shape(const Flags& flags) {
  MatrixShape shape = (Geometry{flags.ranks}.*kProductShapes.at(flags.op))();
  shape.compact = flags.compact;
  if (flags.shape.empty()) return shape;
  if (flags.shape[0] % 16 != 0 || flags.shape[1] % kColumnMultiple != 0) {
    throw Error(fmt::format("--shape needs a multiple of 16 outputs and of {} columns", kColumnMultiple));
  }
  return {flags.shape[0], flags.shape[1], shape.role, shape.compact};
}

std::vector<BlockType> product_types(const Flags& flags) {
  if (flags.types.empty()) return {flags.op == "head" ? BlockType::kQ6_K : BlockType::kQ4_K};
  std::vector<BlockType> types;
  for (const std::string& name : flags.types) {
    types.push_back(kBlockTypes.at(std::ranges::find(kBlockInfos, name, &BlockInfo::name) - kBlockInfos.begin()));
  }
  return types;
}

std::unique_ptr<Workload> make_workload(Card& card, const Flags& flags) {
  const Geometry model{flags.ranks};
  if (flags.op == "add-norm") return make_add_norm(card, model);
  if (flags.op == "gdn") return make_gdn(card, model);
  if (flags.op == "attention") {
    const auto type = std::ranges::find(kKvTypeNames, flags.kv_type) - kKvTypeNames.begin();
    return make_attention(card, model, static_cast<KvType>(type));
  }
  if (flags.op == "sample") return make_sampling(card, model, flags.top_k);
  const std::vector<BlockType> types = product_types(flags);
  if (flags.compact && std::ranges::none_of(types, has_compact_form)) {
    throw Error("--compact needs a --type of under 4 bits, such as IQ3_S");
  }
  return make_product(card, product_shape(flags), types);
}

Rows point_rows(Rows rows, const Workload& workload) {
  rows.prefill = rows.prefill || rows.width > kMaxSequenceRows;
  if (rows.sequences > 1 && rows.prefill) {
    throw Error(fmt::format("--sequences needs a round: at most {} --rows, and no --prefill", kMaxSequenceRows));
  }
  if ((rows.sequences > 1 || workload.rounds_only()) && rows.count() > kMaxRoundRows) {
    throw Error(fmt::format("this call takes at most {} rows in all; lower --rows", kMaxRoundRows));
  }
  return rows;
}

void avoid_routes(Backend& backend, const std::vector<std::string>& names) {
  const std::vector<std::string> routes = backend.optional_routes();
  for (const std::string& name : names) {
    if (std::ranges::find(routes, name) != routes.end()) continue;
    throw Error(fmt::format("this card has no route \"{}\"; --avoid takes: {}", name, fmt::join(routes, ", ")));
  }
  backend.avoid_routes(names);
}

int run(int argc, char** argv) {
  Flags flags;
  CLI::App app("Times the GPU's ops at the shapes of the 27B model, with cold caches.");
  app.option_defaults()->always_capture_default();
  app.require_subcommand(1)->fallthrough();
  app.add_option("--device", flags.device, "The GPU's index");
  app.add_option("--kernels", flags.kernels, "The GPU's kernels")->check(CLI::IsMember({"auto", "volta"}));
  app.add_option("--avoid", flags.avoided, "Routes to replace by their stand-ins, such as \"GEMM attention\"")
      ->delimiter(',');
  app.add_option("--tp", flags.ranks, "Time one rank's part of this many")->check(CLI::IsMember({1, 2, 4}));

  CLI::App* point = app.add_subcommand("point", "One op at one size");
  add_op_flags(*point, flags);
  point->add_option("--rows", flags.rows.width, "Tokens of each sequence")->check(CLI::Range(1, kLongestChunk));
  point->add_option("--sequences", flags.rows.sequences, "Sequences in the round")->check(CLI::Range(1, kMaxSlots));
  CLI::App* sweep = app.add_subcommand("sweep", "One op from 1 to 4,096 rows; exits with 2 if its time has a cliff");
  add_op_flags(*sweep, flags);
  sweep->add_flag("--all", flags.every_count, "Every row count, and not only those at the edges of tiles");
  CLI::App* suite = app.add_subcommand("suite", "Every op of a pass, and their sum");
  suite->add_option("--filter", flags.filter, "Only the ops whose names contain this");
  CLI11_PARSE(app, argc, argv);
  if (!*suite) refuse_unused_flags(*point ? *point : *sweep, flags.op);

  Card card(flags.device, flags.kernels == "volta");
  avoid_routes(card.backend(), flags.avoided);
  fmt::print("{}\n", card.describe());
  if (*suite) {
    print_suite(card, Geometry{flags.ranks}, flags.filter);
    return 0;
  }
  const std::unique_ptr<Workload> workload = make_workload(card, flags);
  if (*sweep) return print_sweep(*workload, flags.rows.depth, flags.rows.prefill, flags.every_count) > 0 ? 2 : 0;
  print_point(*workload, point_rows(flags.rows, *workload));
  return 0;
}

}  // namespace
}  // namespace tandem::kernels::bench

int main(int argc, char** argv) {
  try {
    return tandem::kernels::bench::run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "tandem-bench-ops: {}\n", error.what());
    return 1;
  }
}
