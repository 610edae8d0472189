#include <spdlog/spdlog.h>

#include "coordinator/api/routes.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::api {
namespace {

/// Its text, or its bytes as numbers if they are not whole characters.
Json piece(std::string_view bytes) {
  if (to_valid_utf8(bytes) == bytes) return bytes;
  return std::vector<std::uint8_t>(bytes.begin(), bytes.end());
}

}  // namespace

/// Writes the text at once, since a tree would take many times its memory.
void tokenize(const Exchange& exchange) {
  const Field& body = exchange.body;
  const ServedModel& model = exchange.model;
  const AddedTokens allowed = body["parse_special"].boolean().value_or(true) ? AddedTokens::kAll : AddedTokens::kTags;
  const bool with_pieces = body["with_pieces"].boolean().value_or(false);
  const std::vector<int> ids = model.tokenizer.encode(body["content"].required_string(), allowed);
  std::string text = R"({"tokens":[)";
  for (const int& id : ids) {
    if (&id != ids.data()) text += ',';
    text += with_pieces ? fmt::format(R"({{"id":{},"piece":{}}})", id, to_text(piece(model.tokenizer.token_bytes(id))))
                        : std::to_string(id);
  }
  exchange.responder->send({.body = std::move(text += "]}")});
  spdlog::info("/tokenize: answered with {} tokens", ids.size());
}

Json detokenize(const Exchange& exchange) {
  const Tokenizer& tokenizer = exchange.model.tokenizer;
  return {{"content", tokenizer.decode(exchange.body["tokens"].token_ids(tokenizer.size()))}};
}

}  // namespace tandem::api
