#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/grammar/budget.hpp"
#include "coordinator/grammar/schema/digest.hpp"

namespace tandem::grammar {

/// Null unless `schema` is an object with that keyword. A null value counts as absent, except for `const`.
const Json* find_keyword(const Json& schema, std::string_view keyword);

/// A JSON schema as its client wrote it. Its parts are known by their addresses.
class Document {
 public:
  /// With `omissions`, a keyword that cannot be enforced is left out, and the first few are noted there. Throws
  /// Unenforceable.
  Document(std::string_view text, Budget& budget, std::vector<std::string>* omissions);
  ~Document();

  [[nodiscard]] const Json& root() const { return *root_; }
  /// Whether it has unevaluatedItems or unevaluatedProperties anywhere.
  [[nodiscard]] bool has_unevaluated() const { return has_unevaluated_; }
  /// What the value of a $ref or $dynamicRef points to. Throws UnenforceableKeyword.
  [[nodiscard]] const Json& resolve(const Json& reference) const;
  /// Returns only if the part may be left out.
  void give_up(const Json& part, std::string_view problem) const;

 private:
  void index(const Json& part, const std::string* base, bool holds_names, int depth);

  Budget& budget_;
  std::vector<std::string>* omissions_;
  std::unique_ptr<const Json> root_;
  std::map<std::string, const Json*> targets_;       ///< By URI: those with an $id, and as URI#NAME the anchors.
  std::map<const Json*, const std::string*> bases_;  ///< The URI that each reference is relative to.
  std::map<std::string, int> dynamic_anchors_;       ///< How often each name occurs.
  bool has_unevaluated_ = false;
};

/// Whether any part of the schema has a description.
bool has_descriptions(std::string_view schema);

}  // namespace tandem::grammar
