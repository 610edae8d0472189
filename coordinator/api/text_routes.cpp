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

Json tokenize(const Exchange& exchange) {
  const Field& body = exchange.body;
  const ServedModel& model = exchange.model;
  const AddedTokens allowed = body["parse_special"].boolean().value_or(true) ? AddedTokens::kAll : AddedTokens::kTags;
  const bool with_pieces = body["with_pieces"].boolean().value_or(false);
  Json tokens = Json::array();
  for (const int id : model.tokenizer.encode(body["content"].required_string(), allowed)) {
    tokens.push_back(with_pieces ? Json{{"id", id}, {"piece", piece(model.tokenizer.token_bytes(id))}} : Json(id));
  }
  return {{"tokens", std::move(tokens)}};
}

Json detokenize(const Exchange& exchange) {
  const Tokenizer& tokenizer = exchange.model.tokenizer;
  return {{"content", tokenizer.decode(exchange.body["tokens"].token_ids(tokenizer.size()))}};
}

}  // namespace tandem::api
