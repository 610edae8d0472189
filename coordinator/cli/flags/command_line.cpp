// The only file that includes CLI11, which is slow to compile.
#include "coordinator/cli/flags/command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <map>
#include <sstream>

#include "common/ascii.hpp"
#include "common/os/environment.hpp"
#include "coordinator/cli/flags/config_file.hpp"
#include "coordinator/cli/flags/help.hpp"
#include "coordinator/cli/flags/text_input.hpp"

namespace tandem::cli {
namespace {

constexpr const char* kConfigFlag = "--config";

struct Value {
  std::string text;
  Source source = Source::kNone;
  std::string origin;  ///< How an error names it.
};

/// By the flag's name. The readers run from the strongest source to the weakest, and never replace a value.
using Values = std::map<std::string, Value>;

/// Such as "secret\n" from `echo`, or a line of a file with CRLF. Nothing but line ends stays, to be refused.
std::string without_line_end(const std::string& text) {
  const std::size_t last = text.find_last_not_of("\r\n");
  return last == std::string::npos ? text : text.substr(0, last + 1);
}

std::vector<std::string> names_of(const std::vector<Command>& commands) {
  std::vector<std::string> names(commands.size());
  std::ranges::transform(commands, names.begin(), &Command::name);
  return names;
}

void refuse_extras(const std::vector<std::string>& extras, Flags& flags) {
  if (extras.empty()) return;
  const auto unknown = std::ranges::find_if(extras, [](const std::string& extra) { return extra.starts_with('-'); });
  if (unknown == extras.end()) throw BadFlag("\"" + extras.front() + "\" is one argument too many");
  std::vector<std::string> names;
  for (const Flag& flag : flags.all()) names.push_back(flag.name);
  const std::string name = unknown->substr(0, unknown->find('='));
  throw BadFlag("there is no flag " + name + suggest(name, names));
}

/// Throws CLI::CallForHelp or CLI::CallForVersion if the arguments ask for that.
void read_arguments(std::span<const char* const> arguments, Flags& flags, Values& values) {
  if (const auto dashes = std::ranges::find(arguments, std::string_view("--"));
      flags.passed_through != nullptr && dashes != arguments.end()) {
    flags.passed_through->assign(dashes + 1, arguments.end());
    arguments = {arguments.begin(), dashes};
  }
  CLI::App app;
  app.set_version_flag("--version", "");
  app.allow_extras();
  for (const Flag& flag : flags.all()) {
    CLI::Option* option = flag.is_switch() ? app.add_flag(flag.name) : app.add_option(flag.name);
    if (!flag.is_positional()) option->take_last();
  }
  app.parse(static_cast<int>(arguments.size()), arguments.data());
  std::vector<std::string> extras = app.remaining();
  std::erase(extras, "--");
  refuse_extras(extras, flags);
  std::map<std::string, std::string> typed;
  for (const Flag& flag : flags.all()) {
    const CLI::results_t& results = app.get_option(flag.name)->results();
    if (!results.empty()) typed[flag.name] = results.back();
  }
  flags.on_typed(typed);
  for (const auto& [name, text] : typed) values.emplace(name, Value{text, Source::kCommandLine, name});
}

void read_environment(Flags& flags, Values& values) {
  for (const Flag& flag : flags.all()) {
    const std::string text = flag.section_only ? "" : without_line_end(environment({flag.variable().c_str()}));
    // Kubernetes sets TANDEM_PORT=tcp://... in every pod beside a Service named "tandem".
    if (text.empty() || (flag.name.ends_with("-port") && text.starts_with("tcp://"))) continue;
    values.emplace(flag.name, Value{text, Source::kEnvironment, flag.variable()});
  }
}

/// The one that is named, else the user's own if it exists, else nothing.
std::string config_path(const Values& values) {
  if (values.contains(kConfigFlag)) return values.at(kConfigFlag).text;
  const std::string path = environment({"XDG_CONFIG_HOME"}, environment({"HOME"}) + "/.config") + "/tandem/config.toml";
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? path : "";
}

/// The keys that a section may hold. The top of the file, which has no name, may hold those of any command.
std::vector<std::string> keys_of(const std::vector<Command>& commands, const std::string& section) {
  std::vector<std::string> keys;
  for (const Command& command : commands) {
    if (!section.empty() && section != command.name) continue;
    Flags flags;
    const Action owner = command.declare(flags);
    for (const Flag& flag : flags.all()) keys.push_back(flag.key());
  }
  return keys;
}

/// The setting as it would be spelled on the command line.
std::string text_for(const Flag& flag, const Setting& setting) {
  if (flag.value_name == "A,B") {
    std::string list;
    for (std::string value : setting.values) {
      std::ranges::replace(value, ',', ' ');
      std::istringstream items(value);
      for (std::string item; items >> item;) list += (list.empty() ? "" : ",") + item;
    }
    return list;
  }
  if (setting.values.size() != 1) throw BadFlag(setting.place + ": " + setting.key + " takes one value, not a list");
  const std::string& text = setting.values[0];
  for (const char* number : {"N", "N|auto", "X", "MINUTES"}) {
    if (flag.value_name == number) return plain_number(text);
  }
  return text.starts_with("~/") ? environment({"HOME"}) + text.substr(1) : text;
}

void read_config(const std::vector<Command>& commands, const Command& command, Flags& flags, Values& values) {
  const std::string path = config_path(values);
  if (path.empty()) return;
  std::vector<Setting> settings = read_config_file(path);
  // A command's section overrides the top of the file.
  std::ranges::stable_partition(settings, [](const Setting& setting) { return !setting.section.empty(); });
  for (const Setting& setting : settings) {
    const auto& [section, key, unused, place] = setting;
    const std::vector<std::string> keys = keys_of(commands, section);
    if (keys.empty()) throw BadFlag(place + ": [" + section + "] is no command" + suggest(section, names_of(commands)));
    if (std::ranges::count(keys, key) == 0) throw BadFlag(place + ": there is no setting " + key + suggest(key, keys));
    const auto flag = std::ranges::find(flags.all(), key, &Flag::key);
    if (flag == flags.all().end() || (section.empty() ? flag->section_only : section != command.name)) continue;
    values.emplace(flag->name, Value{text_for(*flag, setting), Source::kConfigFile, key + " in " + place});
  }
}

/// A path may be in any encoding, but not what goes into a prompt, a reply or a header.
std::string checked_text(const Flag& flag, const Value& value) {
  if (flag.value_name == "TEXT" || flag.value_name == "NAME") require_utf8(value.text, value.origin);
  if (flag.value_name != "KEY") return value.text;
  // A header cannot carry space around its value, or a control character.
  std::string key = value.text.substr(0, value.text.find_last_not_of(" \t\r\n") + 1);
  key.erase(0, key.find_first_not_of(" \t"));
  if (std::ranges::any_of(key, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; })) {
    throw BadFlag("holds a line break or another control character, which no client can send");
  }
  return key;
}

bool is_on(const Value& value) {
  const std::string word = to_lower(value.text);
  if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
  if (word == "0" || word == "false" || word == "off" || word == "no") return false;
  throw BadFlag(value.origin + ": \"" + value.text + "\" is neither true nor false");
}

/// Of two flags that exclude each other, the one from the stronger source stays.
void settle_exclusions(const Flag& flag, Values& values) {
  for (const std::string& other : flag.excluded) {
    if (!values.contains(flag.name) || !values.contains(other)) continue;
    const Value& ours = values.at(flag.name);
    const Value& theirs = values.at(other);
    if (ours.source == theirs.source) throw BadFlag(ours.origin + " cannot go with " + theirs.origin);
    values.erase(ours.source < theirs.source ? flag.name : other);
  }
}

void store(Flags& flags, Values values) {
  for (const Flag& flag : flags.all()) {
    if (flag.is_switch() && values.contains(flag.name) && !is_on(values.at(flag.name))) values.erase(flag.name);
  }
  const Values before = values;
  for (const Flag& flag : flags.all()) settle_exclusions(flag, values);
  for (Flag& flag : flags.all()) {
    if (flag.mandatory && !values.contains(flag.name)) throw BadFlag(flag.name + " is required");
    if (!values.contains(flag.name)) continue;
    const Value& value = values.at(flag.name);
    const auto missing = std::ranges::find_if(flag.needed, [&](const auto& other) { return !values.contains(other); });
    if (missing != flag.needed.end()) {
      if (before.contains(*missing) && value.source != Source::kCommandLine) continue;  // Overridden along with it.
      throw BadFlag(value.origin + " needs " + *missing);
    }
    flag.source = value.source;
    try {
      flag.store(checked_text(flag, value));
    } catch (const BadFlag& problem) {
      throw BadFlag(value.origin + ": " + problem.what());
    }
  }
  for (const auto& step : flags.steps()) step();
}

EarlyExit version() { return {.code = 0, .text = "tandem " TANDEM_VERSION "\n"}; }

EarlyExit refusal(const std::string& program, const std::string& problem) {
  return {.code = kExitBadFlags, .text = program + ": " + problem + "\nSee `" + program + " --help`.\n"};
}

Invocation parse_flags(const std::vector<Command>& commands, const Command& command,
                       std::span<const char* const> arguments) {
  Flags flags;
  Action action = command.declare(flags);
  std::string config;
  flags.group("Settings");
  flags.text(kConfigFlag, "FILE", config, "A TOML file of flags [~/.config/tandem/config.toml, if it exists]");
  try {
    Values values;
    read_arguments(arguments, flags, values);
    read_environment(flags, values);
    read_config(commands, command, flags, values);
    store(flags, std::move(values));
    return action;
  } catch (const CLI::CallForHelp&) {
    return EarlyExit{.code = 0, .text = command_help(command, flags)};
  } catch (const CLI::CallForVersion&) {
    return version();
  } catch (const std::exception& problem) {
    return refusal("tandem " + command.name, problem.what());
  }
}

}  // namespace

Invocation parse_command_line(const std::vector<Command>& commands, std::span<const char* const> arguments) {
  if (arguments.size() < 2) return EarlyExit{.code = kExitBadFlags, .text = program_help(commands)};
  const std::string name = arguments[1];
  if (name == "--help" || name == "-h" || name == "help") return EarlyExit{.code = 0, .text = program_help(commands)};
  if (name == "--version") return version();
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) {
    return refusal("tandem", "there is no command " + name + suggest(name, names_of(commands)));
  }
  return parse_flags(commands, *command, arguments.subspan(1));
}

}  // namespace tandem::cli
