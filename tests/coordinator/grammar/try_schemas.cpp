// Lets tests/e2e/test_json_schema.py try schemas without a server. Each line of input is a JSON object:
//   schema   as text
//   tool     whether it is that of a tool f, which must be called, or else an output schema
//   replies  texts that a model sets out to write
//   babbles  how many replies a model that knows nothing writes
// The line of output has `refusal`, or else `received` and `babbled`: the JSON that a client gets for each reply, or
// null if the reply does not finish. It also counts the babbles that got `stuck`.

#include <iostream>
#include <nlohmann/json.hpp>

#include "coordinator/grammar/compiler.hpp"
#include "coordinator/text/output_parser.hpp"
#include "tests/coordinator/grammar/spelling.hpp"
#include "tests/coordinator/text/vocabulary.hpp"

namespace tandem::testing {
namespace {

using nlohmann::json;

constexpr int kMaxBabble = 400;

json try_schema(const json& task, const grammar::Compiler& compiler, const Tokenizer& tokenizer) {
  const auto schema = task.at("schema").get<std::string>();
  const bool is_tool = task.at("tool");
  const grammar::CompiledShape compiled = compiler.compile(
      is_tool ? grammar::Shape{.calls = {{"f", schema}}, .single_call = true} : grammar::Shape{.json_schema = schema});
  if (!compiled.omissions.empty()) throw grammar::Unenforceable(compiled.omissions[0]);
  const auto receive = [&](const std::string& reply) {
    if (!is_tool) return reply;
    OutputParser parser(false, {.tools = {{"f", {}}}, .readers = compiled.readers});
    parser.push(reply);
    parser.finish(Ending::kNatural);
    return parser.blocks().at(0).text;
  };
  json result = {{"received", json::array()}, {"babbled", json::array()}};
  for (const std::string& reply : task.at("replies").get<std::vector<std::string>>()) {
    result["received"].push_back(allows(*compiled.constraints(), tokenizer, reply) ? json(receive(reply)) : json());
  }
  int stuck = 0;
  for (int seed = 0; seed < task.at("babbles").get<int>(); ++seed) {
    const Babble reply = babble(*compiled.constraints(), tokenizer, seed, kMaxBabble, seed % 2 * 12);
    result["babbled"].push_back(reply.end == Babble::End::kFinished ? json(receive(reply.text)) : json());
    stuck += reply.end == Babble::End::kStuck ? 1 : 0;
  }
  result["stuck"] = stuck;
  return result;
}

}  // namespace
}  // namespace tandem::testing

int main() {
  const tandem::Tokenizer tokenizer(tandem::small_vocabulary({}));
  const tandem::grammar::Compiler compiler(tokenizer, {tandem::testing::kStopToken});
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << tandem::testing::try_schema(nlohmann::json::parse(line), compiler, tokenizer) << '\n';
    } catch (const tandem::grammar::Unenforceable& error) {
      std::cout << nlohmann::json{{"refusal", error.what()}} << '\n';
    }
  }
}
