#include "coordinator/cli/flags/help.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <sstream>

namespace tandem::cli {
namespace {

constexpr std::size_t kWidth = 110;
constexpr std::size_t kCommandColumn = 14;
constexpr std::size_t kFlagColumn = 34;

/// A term, and its description wrapped at `column`.
std::string entry(const std::string& term, const std::string& description, std::size_t column) {
  std::string text;
  std::string line = "  " + term + " ";
  const auto break_line = [&] {
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    line.clear();
  };
  if (line.size() >= column) break_line();
  std::istringstream words(description);
  for (std::string word; words >> word;) {
    if (line.size() > column && line.size() + word.size() > kWidth) break_line();
    line.resize(std::max(line.size(), column), ' ');
    line += word + " ";
  }
  break_line();
  return text;
}

std::size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

/// What people who come from llama-server or vLLM type.
std::string name_here(const std::string& foreign) {
  static const std::map<std::string, std::string> names = {
      {"-m", "MODEL"},
      {"--model", "MODEL"},
      {"-hf", "MODEL"},
      {"-c", "--max-context"},
      {"--ctx-size", "--max-context"},
      {"--max-model-len", "--max-context"},
      {"-np", "--max-concurrency"},
      {"--parallel", "--max-concurrency"},
      {"--max-num-seqs", "--max-concurrency"},
      {"--alias", "--model-id"},
      {"--served-model-name", "--model-id"},
      {"--tensor-parallel-size", "--tp"},
      {"-ctk", "--kv-dtype"},
      {"--cache-type-k", "--kv-dtype"},
      {"--kv-cache-dtype", "--kv-dtype"},
      {"-ub", "--prefill-chunk"},
      {"--ubatch-size", "--prefill-chunk"},
      {"--n-predict", "--default-max-tokens"},
      {"--cache-ram", "--host-kv-mib"},
      {"--repeat-penalty", "--repetition-penalty"},
      {"--sleep-idle-seconds", "--sleep-after"},
      {"-p", "--prompt"},
  };
  const auto found = names.find(foreign);
  return found == names.end() ? foreign : found->second;
}

}  // namespace

std::string program_help(const std::vector<Command>& commands) {
  std::string text =
      "Tandem serves Qwen3.5, 3.6 and 3.8 models on two GPUs.\n\n"
      "Usage: tandem COMMAND [flags]\n\nCommands:\n";
  for (const Command& command : commands) text += entry(command.name, command.summary, kCommandColumn);
  return text + "\n`tandem COMMAND --help` lists a command's flags, and `tandem --version` prints the version.\n";
}

std::string command_help(const Command& command, Flags& flags) {
  std::string text = command.summary + ".\n\nUsage: tandem " + command.name;
  std::vector<std::string> groups;
  for (const Flag& flag : flags.all()) {
    if (flag.is_positional()) text += flag.mandatory ? " " + flag.name : " [" + flag.name + "]";
    if (std::ranges::count(groups, flag.group) > 0) continue;
    groups.insert(flag.is_positional() ? groups.begin() : groups.end(), flag.group);
  }
  text += flags.passed_through == nullptr ? " [flags]\n" : " [flags] [-- ARGS]\n";
  for (const std::string& group : groups) {
    text += "\n" + (group.empty() ? "Flags" : group) + ":\n";
    for (const Flag& flag : flags.all()) {
      if (flag.group != group) continue;
      text += entry(flag.value_name.empty() ? flag.name : flag.name + " " + flag.value_name, flag.help, kFlagColumn);
    }
  }
  return text +
         "\nDefaults are in brackets. A flag such as --max-context can also be set as TANDEM_MAX_CONTEXT, or as\n"
         "max-context in the config file. The command line overrides the environment, which overrides the file.\n";
}

std::string suggest(const std::string& typed, const std::vector<std::string>& names) {
  const std::string wanted = name_here(typed);
  const std::string stem = wanted.substr(std::min(wanted.find_first_not_of('-'), wanted.size()));
  std::size_t best_distance = std::clamp<std::size_t>(stem.size() / 2, 1, 2) + 1;
  std::string best;
  for (const std::string& name : names) {
    std::size_t distance = edit_distance(wanted, name);
    if (stem.size() > 3 && name.find(stem) != std::string::npos) distance = std::min<std::size_t>(distance, 2);
    if (distance >= best_distance) continue;
    best_distance = distance;
    best = name;
  }
  if (best.empty()) return "";
  return best == "MODEL" ? "; give the model without a flag" : "; did you mean " + best + "?";
}

}  // namespace tandem::cli
