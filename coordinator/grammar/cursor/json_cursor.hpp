#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "coordinator/grammar/cursor/number_prefix.hpp"
#include "coordinator/grammar/cursor/string_prefix.hpp"

namespace tandem::grammar {

/// Validates JSON as it is written, and refuses the first byte after which the value could not fit its schema.
///
/// JSON has one parse, so there is one stack of open containers. Each level lists the rules that its value may still
/// satisfy, and the work for a byte follows the length of that list alone. Copies share the stack, and are cheap.
class JsonCursor {
 public:
  enum class Spelling : std::uint8_t { kJson, kJsonOrPython };

  /// The options must outlive the cursor.
  explicit JsonCursor(const Options& root, Spelling spelling = Spelling::kJson);

  /// After it has returned false, the cursor is of no more use.
  bool push(char byte);
  /// Ends a number that is being written. Returns whether a value has just ended.
  bool end_value();
  [[nodiscard]] bool is_complete() const;
  /// True only if any plain text (see kMaxPlainChars) may come next.
  [[nodiscard]] bool takes_plain_text() const;

  /// From here on, takes only the usual spellings and layouts, and no member that the schema has not asked for.
  void steer() { is_steered_ = true; }
  /// How many containers are open.
  [[nodiscard]] int depth() const { return level_->depth; }
  /// About how many simple checks the next byte takes.
  [[nodiscard]] std::size_t cost() const;

 private:
  enum class Phase : std::uint8_t {
    kBeforeValue,
    kAfterOpening,
    kAfterValue,
    kBeforeName,
    kAfterName,
    kString,
    kName,
    kNumber,
    kLiteral,
  };

  /// A rule that a value has not broken so far.
  struct Candidate {
    const Rule* rule = nullptr;
    int progress = 0;  ///< A string's state, an array's counted items, or an object's required members.
    int object = 0;    ///< For a name, the index of its object's candidate.

    auto operator<=>(const Candidate&) const = default;
  };

  /// If the item or member that is being written fits `options`, its container goes on as `outcome`.
  struct Expectation {
    const Options* options = nullptr;
    Candidate outcome{};
  };

  /// An open container, or at depth 0 the place of the whole value.
  struct Level {
    std::shared_ptr<const Level> parent{};
    Type type = kNull;
    int depth = 0;
    std::vector<Candidate> candidates{};
    std::vector<Expectation> expectations{};
    int size = 0;
    Digest digest = 0;
    Digest name = 0;   ///< Of the member that is being written.
    DigestSet used{};  ///< The members' names, or the items where they may have to be unique.
  };

  Level& change_level();
  bool push_space(char byte);
  bool push_between_values(char byte);
  [[nodiscard]] bool is_quote(char byte) const;

  bool begin_value(char byte);
  bool begin_literal(std::string_view literal, Type type);
  void find_candidates(Type type);
  [[nodiscard]] const DigestSet& unavailable() const;
  bool push_string(char byte);
  bool keep_fitting_numbers();
  bool finish_value(Digest digest);

  bool open(Type type);
  bool close();
  bool expect_item();
  bool find_names(bool is_due);
  bool finish_name();

  std::shared_ptr<const Level> level_;
  std::vector<Candidate> candidates_;  ///< For the scalar or name that is being written. A scalar's are ascending.
  StringPrefix string_;
  NumberPrefix number_;
  std::string_view literal_;  ///< What is left of it.
  Phase phase_ = Phase::kBeforeValue;
  Spelling spelling_;
  bool is_steered_ = false;
  bool is_indenting_ = false;
  int spaces_ = 0;
};

}  // namespace tandem::grammar
