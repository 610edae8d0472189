// How a command declares its flags. The help, the TANDEM_* variables and the config file follow from that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadFlags = 2;

inline constexpr int kMaxInt = std::numeric_limits<int>::max();
inline constexpr int kMaxPort = 65535;
inline constexpr int kMaxTokens = 1 << 30;

/// What a flag's `store` throws, such as "must not be empty"; the flag's name is put before it. One that is thrown in
/// `Flags::then` has to name the flags itself.
class BadFlag : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// These throw BadFlag.
std::int64_t to_whole(const std::string& text, std::int64_t least, std::int64_t most);
double to_real(const std::string& text, double least, double most);

/// Where a value comes from. A later one overrides an earlier one.
enum class Source : std::uint8_t { kNone, kConfigFile, kEnvironment, kCommandLine };

struct Flag {
  using Store = std::function<void(const std::string& value)>;

  std::string name;        ///< "--port", or "MODEL" for a positional argument.
  std::string value_name;  ///< For the help. Empty for a switch and for a positional argument.
  std::string help;        ///< Ends with the default in brackets.
  std::string group;
  Store store;  ///< Called once if the flag is given, in the order of declaration.
  std::vector<std::string> needed;
  std::vector<std::string> excluded;
  bool mandatory = false;
  /// Other commands use the name for something else, so the environment and the top of the config file do not set it.
  bool section_only = false;
  Source source = Source::kNone;

  Flag& needs(std::string other);
  Flag& excludes(std::string other);
  Flag& required();

  bool is_positional() const { return !name.starts_with('-'); }
  bool is_switch() const { return !is_positional() && value_name.empty(); }
  std::string key() const;       ///< In the config file: max-context.
  std::string variable() const;  ///< In the environment: TANDEM_MAX_CONTEXT.
};

/// Targets are kept by reference, and are left as they are unless their flag is given.
class Flags {
 public:
  /// The heading in the help for the flags that follow. Using a title again adds to that group.
  void group(std::string title) { group_ = std::move(title); }

  Flag& custom(std::string name, std::string value_name, Flag::Store store, std::string help);
  Flag& positional(std::string name, std::string& target, std::string help);
  /// A flag without a value.
  Flag& toggle(std::string name, std::function<void()> turn_on, std::string help);
  Flag& toggle(std::string name, bool& target, std::string help);
  /// Anything but the empty string.
  Flag& text(std::string name, std::string value_name, std::string& target, std::string help);
  Flag& choice(std::string name, std::string& target, std::vector<std::string> values, std::string help);
  /// `names` are those of the enum's values, in order.
  template <typename Enum>
  Flag& choice(std::string name, Enum& target, std::span<const std::string_view> names, std::string help) {
    return choice(std::move(name), {names.begin(), names.end()}, std::move(help),
                  [&target](std::size_t index) { target = static_cast<Enum>(index); });
  }
  Flag& choice(std::string name, std::vector<std::string> values, std::string help,
               std::function<void(std::size_t index)> choose);
  /// A number from 1, or "auto" to leave it unset.
  Flag& automatic(std::string name, std::optional<int>& target, int most, std::string help);
  /// Numbers with commas between them.
  Flag& list(std::string name, std::vector<int>& target, int least, int most, std::string help);
  Flag& mebibytes(std::string name, std::size_t& bytes, int most, std::string help);

  /// The target is an integer, a duration, or an optional one.
  template <typename Target>
  Flag& whole(std::string name, Target& target, std::int64_t least, std::int64_t most, std::string help) {
    const auto store = [&target, least, most](const std::string& text) { assign(target, to_whole(text, least, most)); };
    return custom(std::move(name), "N", store, std::move(help));
  }

  /// The target is a floating-point number, or an optional one.
  template <typename Target>
  Flag& real(std::string name, Target& target, double least, double most, std::string help) {
    const auto store = [&target, least, most](const std::string& text) { assign(target, to_real(text, least, most)); };
    return custom(std::move(name), "X", store, std::move(help));
  }

  /// Runs when every value is stored: for defaults and checks that involve several flags.
  void then(std::function<void()> step) { steps_.push_back(std::move(step)); }

  /// If it is set, whatever follows "--" goes there unread.
  std::vector<std::string>* passed_through = nullptr;
  /// May rearrange the command line's values, by their flags' names, before any is stored.
  std::function<void(std::map<std::string, std::string>& typed)> on_typed = [](auto& /*typed*/) {};

  Flag* find(std::string_view name);
  Source source_of(std::string_view name);
  bool given(std::string_view name) { return source_of(name) != Source::kNone; }
  std::deque<Flag>& all() { return flags_; }
  const std::vector<std::function<void()>>& steps() const { return steps_; }

 private:
  template <typename Target, typename Number>
  static void assign(Target& target, Number value) {
    target = static_cast<Target>(value);
  }
  template <typename Target, typename Number>
  static void assign(std::optional<Target>& target, Number value) {
    target = static_cast<Target>(value);
  }

  std::string group_;
  std::deque<Flag> flags_;
  std::vector<std::function<void()>> steps_;
};

}  // namespace tandem::cli
