#include "coordinator/grammar/compiler.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "coordinator/grammar/grammar_constraint.hpp"

namespace tandem::grammar {
namespace {

constexpr std::size_t kStepsPerSchema = 40'000'000;
constexpr std::size_t kStepsForAllTools = 2 * kStepsPerSchema;
/// A reader runs on the engine's thread. The arguments of a tool with more are bound too, but parsed as free ones are.
constexpr std::size_t kMaxReaderAlternatives = 512;

const std::shared_ptr<const Schema>& any_object() {
  static const auto schema = [] {
    Budget budget(kStepsPerSchema, {});
    return std::make_shared<const Schema>(R"({"type":"object"})", budget);
  }();
  return schema;
}

/// A tool's schema never fails a request.
Grammar::Tool compile_tool(const Callable& tool, Budget& budget, std::vector<std::string>& omissions) {
  if (tool.parameters.empty()) return {any_object()};
  try {
    auto schema = std::make_shared<const Schema>(tool.parameters, budget, &omissions);
    if (std::ranges::count(schema->root().rules, kObject, &Rule::type) == 0) throw Unenforceable("no object fits it");
    return {std::move(schema), true};
  } catch (const Unenforceable& error) {
    omissions = {fmt::format("all of it, since {}", error.what())};
    return {any_object()};
  }
}

ArgumentReader reader_for(const std::shared_ptr<const Schema>& schema) {
  return [schema, cursor = ArgumentsCursor(schema->root())](char byte, std::string& json) mutable {
    if (!cursor.push(byte, &json)) return ArgumentProgress::kInvalid;
    return cursor.is_complete() ? ArgumentProgress::kComplete : ArgumentProgress::kOpen;
  };
}

}  // namespace

Compiler::Compiler(const Tokenizer& tokenizer, std::vector<int> stop_tokens)
    : tokens_(new TokenTables{tokenizer, std::move(stop_tokens)}) {}

CompiledShape Compiler::compile(const Shape& shape, const std::stop_token& cancelled) const {
  const auto grammar =
      std::make_shared<Grammar>(Grammar{.starts_in_reasoning = shape.starts_in_reasoning,
                                        .allows_text = shape.allows_text,
                                        .allows_other_tools = shape.allows_text && shape.allows_other_calls,
                                        .single_call = shape.single_call});
  if (shape.json_schema) {
    Budget budget(kStepsPerSchema, cancelled);
    grammar->json = std::make_unique<const Schema>(*shape.json_schema, budget);
  }
  CompiledShape compiled;
  std::size_t steps_left = kStepsForAllTools;
  for (const Callable& callable : shape.calls) {
    const std::size_t steps = std::min(steps_left, kStepsPerSchema);
    Budget budget(steps, cancelled);
    std::vector<std::string> omissions;
    const Grammar::Tool& tool = grammar->tools[callable.name] = compile_tool(callable, budget, omissions);
    steps_left -= steps - budget.left();
    compiled.readers.erase(callable.name);  // Of two tools with one name, the later counts.
    if (tool.is_bound && tool.arguments->alternatives() <= kMaxReaderAlternatives) {
      compiled.readers[callable.name] = reader_for(tool.arguments);
    }
    if (omissions.empty()) continue;
    compiled.omissions.push_back(
        fmt::format("Not enforced of the schema of the tool {:.100}: {}", callable.name, fmt::join(omissions, "; ")));
  }
  compiled.constraints = [grammar, tokens = tokens_] { return std::make_shared<GrammarConstraint>(grammar, tokens); };
  return compiled;
}

}  // namespace tandem::grammar
