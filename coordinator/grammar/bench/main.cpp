// tandem-bench-grammar MODEL: what typical and costly shapes take, in CPU time, with a model's vocabulary.

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <numeric>

#include "common/formats/open.hpp"
#include "common/model/model_file.hpp"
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
constexpr int kRepeats = 200;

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
    fmt::print("Indexing {} tokens, once: {:.0f} ms\n", tokenizer_.size(),
               milliseconds([&] { first->fill_mask(mask_, {}); }));
    fmt::print("A check runs on the engine's thread for every token. A mask runs elsewhere, for a refused token.\n\n");
    fmt::print("{:<28}{:>12}{:>12}{:>14}{:>14}\n", "", "compile ms", "check µs", "mean mask ms", "worst mask ms");
  }

  void measure(const char* name, const Shape& shape, const std::string& reply) {
    ConstraintSource source;
    const double compiling = milliseconds([&] { source = compiler_.compile(shape).constraints; });
    const std::vector<int> tokens = tokenizer_.encode(reply);
    double checking = milliseconds([&] {
      for (int repeat = 0; repeat < kRepeats; ++repeat) {
        const auto constraint = source();
        for (const int token : tokens) {
          if (!constraint->accept(token)) accept_with_mask(*constraint, token, name);
        }
      }
    });
    checking *= 1e3 / kRepeats / static_cast<double>(tokens.size());
    std::vector<double> masks;
    const auto constraint = source();
    for (const int token : tokens) masks.push_back(milliseconds([&] { accept_with_mask(*constraint, token, name); }));
    const double mean = std::reduce(masks.begin(), masks.end()) / static_cast<double>(masks.size());
    fmt::print("{:<28}{:>12.2f}{:>12.2f}{:>14.1f}{:>14.1f}\n", name, compiling, checking, mean,
               std::ranges::max(masks));
  }

 private:
  void accept_with_mask(engine::Constraint& constraint, int token, const char* name) {
    constraint.fill_mask(mask_, {});
    if (!constraint.accept(token)) throw Error(fmt::format("{} refuses its sample reply", name));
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
