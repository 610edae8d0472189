#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "coordinator/text/argument_reader.hpp"
#include "coordinator/text/markup.hpp"
#include "coordinator/text/reply.hpp"
#include "coordinator/text/tool_types.hpp"

namespace tandem {

struct CallRules {
  ToolTypes tools;            ///< With none, everything is text.
  bool single_call = false;   ///< What follows the first call is dropped.
  ArgumentReaders readers{};  ///< For the tools whose arguments a grammar binds.
};

/// How much text is still to come.
enum class Ending : std::uint8_t {
  kNotYet,
  kNatural,  ///< The model ended its turn.
  kCutOff,   ///< A limit or a stop string ended it.
};

/// Turns what follows the reasoning into text and calls. docs/api.md states the rules.
class CallParser {
 public:
  explicit CallParser(CallRules rules) : rules_(std::move(rules)) {}

  void push(std::string_view text, Ending ending, Reply& reply);

  [[nodiscard]] const CallRules& rules() const { return rules_; }
  [[nodiscard]] bool in_call() const { return state_ >= State::kCall; }

 private:
  enum class State : std::uint8_t { kText, kAfterCall, kDone, kCall, kValueStart, kValue, kBoundCall, kBrokenCall };

  /// The parameter that is being read.
  struct Value {
    std::string name{};
    ParameterType type{};
    std::string text{};
    bool streaming = false;  ///< Its name and opening quote are out.
    int open_blocks = 0;     ///< Markup quoted in it at the start of a line, and not closed yet.
    int open_inline = 0;     ///< The same in the middle of the current line.
  };

  // Each reads one unit from `ahead` and acts on it, unless it must wait.
  void read_text(Lookahead& ahead, Reply& reply);
  void read_call_end(Lookahead& ahead);
  void read_call(Lookahead& ahead, Reply& reply);
  void read_value_start(Lookahead& ahead);
  void read_value(Lookahead& ahead, Reply& reply);
  void read_bound_call(Lookahead& ahead, Reply& reply);

  [[nodiscard]] bool must_wait() const { return starved_ && ending_ != Ending::kNatural; }
  [[nodiscard]] bool turn_ends(const Lookahead& ahead) const;
  std::string_view take_call_opening(Lookahead& ahead) const;
  bool take_value_end(Lookahead& ahead) const;
  void track_quoted_markup(const Lookahead& ahead);
  void add_text(char c, Reply& reply);
  void track_fence();
  void add_to_value(char c, Reply& reply);
  void write_name(Reply& reply) const;
  void end_value(Reply& reply);
  void close_arguments(Reply& reply);
  void end_call(Reply& reply);
  void finish(Reply& reply);

  CallRules rules_;
  State state_ = State::kText;
  Ending ending_ = Ending::kNotYet;
  bool starved_ = false;
  std::string unread_;

  std::string space_;  ///< Held back, since it is dropped next to a call.
  std::string line_;   ///< The text's current line, without its indentation.
  std::string fence_;  ///< What opened the code block that the text is in.
  bool follows_call_ = false;
  bool follows_quoted_wrapper_ = false;  ///< The line before ended with a <tool_call> that stayed text.

  ParameterTypes parameters_;
  std::map<std::string, std::string> values_;  ///< Those that the open call already has.
  Value value_;
  ArgumentReader reader_;
};

}  // namespace tandem
