// tandem-bench-grammar MODEL: what typical and costly shapes take with a model's vocabulary.

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <future>
#include <numeric>

#include "common/formats/open.hpp"
#include "common/limits.hpp"
#include "common/model/model_file.hpp"
#include "coordinator/engine/engine.hpp"
#include "coordinator/grammar/bench/timed_cluster.hpp"
#include "coordinator/grammar/compiler.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::grammar {
namespace {

constexpr const char* kRecord =
    R"({"type":"object","required":["name","age","tags","kind"],"properties":{"name":{"type":"string"},)"
    R"("age":{"type":"integer","minimum":0},"tags":{"type":"array","items":{"type":"string"},"uniqueItems":true},)"
    R"("kind":{"enum":["a","b"]},"born":{"type":"string","format":"date"}}})";
constexpr const char* kRecordText =
    R"({"name": "Ada Lovelace", "age": 36, "tags": ["maths", "poetry"], "kind": "a", "born": "1815-12-10"})";
constexpr const char* kSentence = R"("A short summary of the matter at hand")";
constexpr const char* kCallText =
    "<tool_call>\n<function=tool0>\n<parameter=path0>\nmain.py\n</parameter>\n"
    "<parameter=text>\nfor i in range(3):\n    print(i)\n</parameter>\n</function>\n</tool_call>";
constexpr int kRepeats = 20;
constexpr int kBystanderTokens = 200;
constexpr const char* kLegend = R"(In CPU time:
  compile    on the request's own thread
  check      on the engine's thread, for each token
  mask       on a thread of its own, for a declined token
  round      what checking 8 tokens adds to a round of 10 ms
  bystander  what a free reply loses beside a bound one whose every token needs a mask, on the real engine
             with simulated rounds of 10 ms
)";

/// Of CPU time, which other load on the machine does not change.
template <typename Work>
double milliseconds(const Work& work) {
  const std::clock_t start = std::clock();
  work();
  return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

/// `count` times `pattern`, in which {0} is the index.
std::string numbered(int count, std::string_view pattern) {
  std::string list;
  for (int index = 0; index < count; ++index)
    list += (index == 0 ? "" : ",") + fmt::format(fmt::runtime(pattern), index);
  return list;
}

Shape matching(std::string_view pattern) {
  return {.json_schema = fmt::format(R"({{"type":"string","pattern":"{}"}})", pattern)};
}

Shape tools(int count) {
  Shape shape;
  for (int index = 0; index < count; ++index) {
    shape.calls.push_back({fmt::format("tool{}", index),
                           fmt::format(R"({{"required":["path{0}"],"properties":{{"path{0}":{{"type":"string"}},)"
                                       R"("text":{{"type":"string"}},"limit":{{"type":"integer"}}}}}})",
                                       index)});
  }
  return shape;
}

class Benchmark {
 public:
  explicit Benchmark(const std::string& model) : tokenizer_(open_model(model)->text_assets()) {
    const auto first = compiler_.compile({.json_schema = R"({"type":"null"})"}).constraints();
    const double indexing = milliseconds([&] { first->fill_mask(mask_, {}); });
    fmt::print("Indexing {} tokens takes {:.0f} ms, once.\n\n{}\n", tokenizer_.size(), indexing, kLegend);
    fmt::print("{:<26}{:>12}{:>10}{:>14}{:>15}{:>9}{:>11}\n", "", "compile ms", "check µs", "mean mask ms",
               "worst mask ms", "round", "bystander");
  }

  void measure(const char* name, const Shape& shape, const std::string& reply) {
    ConstraintSource source;
    const double compiling = milliseconds([&] { source = compiler_.compile(shape).constraints; });
    const std::vector<int> tokens = tokenizer_.encode(reply);
    const double check = check_ms(source, tokens);
    std::vector<double> masks;
    const auto constraint = source();
    for (const int token : tokens) masks.push_back(milliseconds([&] { accept_with_mask(*constraint, token); }));
    const double mean = std::reduce(masks.begin(), masks.end()) / static_cast<double>(masks.size());
    const double alone = bystander_seconds(nullptr, tokens);
    fmt::print("{:<26}{:>12.2f}{:>10.1f}{:>14.1f}{:>15.1f}{:>+8.2f}%{:>+10.1f}%\n", name, compiling, 1e3 * check, mean,
               std::ranges::max(masks), 100 * (kMaxDrafts + 1) * check / TimedCluster::kRound.count(),
               100 * (bystander_seconds(source, tokens) / alone - 1));
  }

 private:
  void accept_with_mask(engine::Constraint& constraint, int token) {
    constraint.fill_mask(mask_, {});
    if (!constraint.accept(token)) throw Error("a shape refuses its sample reply");
  }

  /// For one token. The time of any masks is left out.
  double check_ms(const ConstraintSource& source, const std::vector<int>& tokens) {
    double masking = 0;
    const double total = milliseconds([&] {
      for (int repeat = 0; repeat < kRepeats; ++repeat) {
        const auto constraint = source();
        for (const int token : tokens) {
          if (!constraint->accept(token)) masking += milliseconds([&] { accept_with_mask(*constraint, token); });
        }
      }
    });
    return (total - masking) / kRepeats / static_cast<double>(tokens.size());
  }

  /// Unless `source` is null, bound replies of these `tokens` follow one another beside the bystander's.
  double bystander_seconds(const ConstraintSource& source, const std::vector<int>& tokens) const {
    const int never_allowed = tokenizer_.encode("<|im_start|>").at(0);
    TimedCluster cluster({{std::vector<int>(kBystanderTokens)}, {tokens, never_allowed}});
    std::promise<double> end;
    engine::EngineOptions options;
    options.vocabulary.token_bytes.resize(tokenizer_.size());
    engine::Engine engine(cluster, std::move(options));
    const auto submit = [&](int script, int length, engine::EventSink sink) {
      engine::Request request;
      request.prompt = {0};
      request.sampling.seed = script;
      request.max_tokens = length;
      if (script > 0) request.constraint = source();
      engine.submit(std::move(request), std::move(sink));
    };
    submit(0, kBystanderTokens, [&](const engine::Event& event) {
      if (!std::holds_alternative<engine::Output>(event)) end.set_value(cluster.seconds());
    });
    const int replies = source ? kBystanderTokens / static_cast<int>(tokens.size()) / 2 + 1 : 0;
    for (int reply = 0; reply < replies; ++reply)
      submit(1, static_cast<int>(tokens.size()), [](const engine::Event&) {});
    return end.get_future().get();
  }

  Tokenizer tokenizer_;
  Compiler compiler_{tokenizer_, tokenizer_.encode("<|im_end|>")};
  std::vector<std::uint32_t> mask_ = std::vector<std::uint32_t>((tokenizer_.size() + 31) / 32);
};

void run(const std::string& model) {
  Benchmark benchmark(model);
  benchmark.measure("any object", {.json_schema = R"({"type":"object"})"}, kRecordText);
  benchmark.measure("record", {.json_schema = kRecord}, kRecordText);
  benchmark.measure("record after reasoning", {.starts_in_reasoning = true, .json_schema = kRecord},
                    std::string("The user wants a record, so I will write one.\n</think>\n\n") + kRecordText);
  benchmark.measure("string of bounded length", {.json_schema = R"({"type":"string","maxLength":200})"}, kSentence);
  benchmark.measure("URI", {.json_schema = R"({"type":"string","format":"uri"})"}, R"("https://example.org/a?b=c")");
  benchmark.measure("1 tool", tools(1), kCallText);
  benchmark.measure("500 tools", tools(500), kCallText);
  benchmark.measure("at most 100 lines", matching(R"(^(.*\\n?){1,100}$)"), kSentence);
  benchmark.measure("at most 50 words", matching(R"(^(?:\\w+\\s*){1,50}$)"), kSentence);
  const std::string options = numbered(400, R"({{"properties":{{"a":{{"maxLength":1{0}0}},"k":{{"const":{0}}}}}}})");
  benchmark.measure("400-way anyOf", {.json_schema = R"({"anyOf":[)" + options + "]}"},
                    fmt::format(R"({{"a": {}, "k": 7}})", kSentence));
  const std::string members = numbered(500, R"("p{0}":{{"type":"string"}})");
  benchmark.measure("250 of 500 members", {.json_schema = R"({"maxProperties":250,"properties":{)" + members + "}}"},
                    R"({"p499": "a", "p0": "b"})");
}

}  // namespace
}  // namespace tandem::grammar

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw tandem::Error("usage: tandem-bench-grammar MODEL");
    tandem::grammar::run(argv[1]);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
