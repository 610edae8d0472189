#include "coordinator/cli/flags/flags.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

namespace tandem::cli {
namespace {

template <typename Number>
Number to_number(const std::string& text, Number least, Number most) {
  std::istringstream input(text);
  Number value{};
  if (input >> value && input.eof() && value >= least && value <= most) return value;
  std::ostringstream problem;
  problem << '"' << text << "\" is not a " << (std::is_integral_v<Number> ? "whole " : "") << "number from " << least
          << " to " << most;
  throw BadFlag(problem.str());
}

}  // namespace

std::int64_t to_whole(const std::string& text, std::int64_t least, std::int64_t most) {
  return to_number(text, least, most);
}

double to_real(const std::string& text, double least, double most) { return to_number(text, least, most); }

Flag& Flag::needs(std::string other) {
  needed.push_back(std::move(other));
  return *this;
}

Flag& Flag::excludes(std::string other) {
  excluded.push_back(std::move(other));
  return *this;
}

Flag& Flag::required() {
  mandatory = true;
  return *this;
}

std::string Flag::key() const {
  std::string key = name.substr(name.find_first_not_of('-'));
  for (char& letter : key) letter = static_cast<char>(std::tolower(letter));
  return key;
}

std::string Flag::variable() const {
  std::string variable = "TANDEM_" + key();
  for (char& letter : variable) letter = letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return variable;
}

Flag& Flags::custom(std::string name, std::string value_name, Flag::Store store, std::string help) {
  Flag& flag = flags_.emplace_back();
  flag.name = std::move(name);
  flag.value_name = std::move(value_name);
  flag.help = std::move(help);
  flag.group = flag.is_positional() ? "Arguments" : group_;
  flag.store = std::move(store);
  return flag;
}

Flag& Flags::positional(std::string name, std::string& target, std::string help) {
  return custom(std::move(name), "", [&target](const std::string& value) { target = value; }, std::move(help));
}

Flag& Flags::toggle(std::string name, std::function<void()> turn_on, std::string help) {
  return custom(
      std::move(name), "", [turn_on = std::move(turn_on)](const std::string&) { turn_on(); }, std::move(help));
}

Flag& Flags::toggle(std::string name, bool& target, std::string help) {
  return toggle(std::move(name), [&target] { target = true; }, std::move(help));
}

Flag& Flags::text(std::string name, std::string value_name, std::string& target, std::string help) {
  const auto store = [&target](const std::string& value) {
    if (value.empty()) throw BadFlag("must not be empty");
    target = value;
  };
  return custom(std::move(name), std::move(value_name), store, std::move(help));
}

Flag& Flags::choice(std::string name, std::string& target, std::vector<std::string> values, std::string help) {
  return choice(std::move(name), values, std::move(help),
                [&target, values](std::size_t index) { target = values[index]; });
}

Flag& Flags::choice(std::string name, std::vector<std::string> values, std::string help,
                    std::function<void(std::size_t)> choose) {
  std::string names;
  for (const std::string& value : values) names += (names.empty() ? "" : "|") + value;
  const auto store = [choose = std::move(choose), values = std::move(values), names](const std::string& value) {
    const auto found = std::ranges::find(values, value);
    if (found == values.end()) throw BadFlag('"' + value + "\" is not one of " + names);
    choose(found - values.begin());
  };
  return custom(std::move(name), names, store, std::move(help));
}

Flag& Flags::automatic(std::string name, std::optional<int>& target, int most, std::string help) {
  const auto store = [&target, most](const std::string& text) {
    target = text == "auto" ? std::nullopt : std::optional(static_cast<int>(to_whole(text, 1, most)));
  };
  return custom(std::move(name), "N|auto", store, std::move(help));
}

Flag& Flags::list(std::string name, std::vector<int>& target, int least, int most, std::string help) {
  const auto store = [&target, least, most](const std::string& list) {
    target.clear();
    std::istringstream input(list + ",");
    try {
      for (std::string item; std::getline(input, item, ',');) {
        target.push_back(static_cast<int>(to_whole(item, least, most)));
      }
    } catch (const BadFlag& problem) {
      throw BadFlag(std::string(problem.what()) + "; give a list such as 1,2");
    }
  };
  return custom(std::move(name), "A,B", store, std::move(help));
}

Flag& Flags::mebibytes(std::string name, std::size_t& bytes, int most, std::string help) {
  const auto store = [&bytes, most](const std::string& text) {
    bytes = static_cast<std::size_t>(to_whole(text, 1, most)) << 20U;
  };
  return custom(std::move(name), "N", store, std::move(help));
}

Flag* Flags::find(std::string_view name) {
  const auto found = std::ranges::find(flags_, name, &Flag::name);
  return found == flags_.end() ? nullptr : &*found;
}

Source Flags::source_of(std::string_view name) {
  const Flag* flag = find(name);
  return flag == nullptr ? Source::kNone : flag->source;
}

}  // namespace tandem::cli
