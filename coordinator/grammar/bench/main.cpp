// tandem-bench-grammar MODEL: the time to compile typical shapes for a model's vocabulary, and to mask a token.

#include <fmt/format.h>

#include <algorithm>
#include <ctime>

#include "common/formats/open.hpp"
#include "common/model/model_file.hpp"
#include "coordinator/grammar/compiler.hpp"

namespace tandem::grammar {
namespace {

constexpr const char* kRecord =
    R"({"type":"object","required":["name","age","tags","kind"],"properties":{"name":{"type":"string"},)"
    R"("age":{"type":"integer"},"tags":{"type":"array","items":{"type":"string"}},"kind":{"enum":["a","b"]}}})";
constexpr const char* kRecordText = R"({"name": "Ada Lovelace", "age": 36, "tags": ["maths", "poetry"], "kind": "a"})";
constexpr const char* kCallText =
    "<tool_call>\n<function=tool0>\n<parameter=path0>\nmain.py\n</parameter>\n"
    "<parameter=text>\nfor i in range(3):\n    print(i)\n</parameter>\n</function>\n</tool_call>";

/// Of CPU time over all threads, which other load on the machine does not change.
template <typename Work>
double milliseconds(const Work& work) {
  const std::clock_t start = std::clock();
  work();
  return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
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

/// Each shape gets a compiler of its own, which has only indexed the vocabulary.
void measure(const Tokenizer& tokenizer, const char* name, const Shape& shape, const std::string& reply) {
  Compiler compiler(tokenizer, {tokenizer.encode("<|im_end|>")});
  const double indexing = milliseconds([&] { compiler.compile({.json_schema = R"({"type":"null"})"}); });
  const double first = milliseconds([&] { compiler.compile(shape); });
  std::shared_ptr<engine::Constraint> constraint;
  const double again = milliseconds([&] { constraint = compiler.compile(shape)(); });
  std::vector<std::uint32_t> words((tokenizer.size() + 31) / 32);
  std::vector<double> times;
  for (const int token : tokenizer.encode(reply)) {
    times.push_back(milliseconds([&] {
      constraint->fill_mask(words);
      if (!constraint->accept(token)) throw Error(fmt::format("{} refuses its sample reply", name));
    }));
  }
  std::ranges::sort(times);
  fmt::print("{:<24}{:>10.0f}{:>10.0f}{:>10.1f}{:>14.3f}{:>14.3f}\n", name, indexing, first, again,
             times[times.size() / 2], times.back());
}

void run(const std::string& model) {
  const Tokenizer tokenizer(open_model(model)->text_assets());
  fmt::print("{:<24}{:>10}{:>10}{:>10}{:>14}{:>14}\n", "CPU ms", "index", "compile", "cached", "median token",
             "worst token");
  measure(tokenizer, "json_object", {.json_schema = R"({"type":"object"})"}, kRecordText);
  measure(tokenizer, "record", {.json_schema = kRecord}, kRecordText);
  measure(tokenizer, "record after reasoning", {.starts_in_reasoning = true, .json_schema = kRecord},
          std::string("The user wants a record, so I will write one.\n</think>\n\n") + kRecordText);
  measure(tokenizer, "string of bounded length", {.json_schema = R"({"type":"string","maxLength":200})"},
          R"("A short summary of the matter at hand.")");
  measure(tokenizer, "1 tool", tools(1), kCallText);
  measure(tokenizer, "64 tools", tools(64), kCallText);
  measure(tokenizer, "500 tools, names only", tools(500), kCallText);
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
