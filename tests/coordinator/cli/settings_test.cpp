// The help, suggestions, the environment and the config file.
#include <doctest/doctest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "coordinator/cli/commands/perplexity.hpp"
#include "coordinator/cli/flags/talk_options.hpp"
#include "tests/coordinator/cli/parsing.hpp"

namespace tandem::cli {
namespace {

struct Variable {
  Variable(const char* variable, const std::string& value) : name(variable) { ::setenv(name, value.c_str(), 1); }
  ~Variable() { ::unsetenv(name); }

  const char* name;
};

/// The user's own.
struct ConfigFile {
  explicit ConfigFile(const std::string& text) {
    std::filesystem::create_directories(home / "tandem");
    std::ofstream(home / "tandem/config.toml") << text;
  }
  ~ConfigFile() { std::filesystem::remove_all(home); }

  std::filesystem::path home = std::filesystem::temp_directory_path() / ("tandem-config-" + std::to_string(::getpid()));
  Variable variable{"XDG_CONFIG_HOME", home};
};

void check_refused(const std::vector<const char*>& flags, const std::string& words, const char* command = "serve") {
  const auto exit = std::get<EarlyExit>(parse(flags, command));
  CHECK(exit.code == kExitBadFlags);
  CHECK_MESSAGE(exit.text.find(words) != std::string::npos, exit.text);
}

TEST_CASE("the command line overrides the environment, which overrides the config file") {
  const ConfigFile file(R"(# A comment
model = "my model.gguf"
port = 1000
max_context = 2000
tp = 1
devices = [3, 4]
cors = true
greedy = true
rounds = 9

[serve]
tp = 2

[bench]
max-context = 1
)");
  const Variable port("TANDEM_PORT", "1001");
  const Variable greedy("TANDEM_GREEDY", "off");
  const ServeOptions options = accepted({});
  CHECK(options.model == "my model.gguf");
  CHECK(options.port == 1001);
  CHECK(options.cluster.memory.max_context == 2000);
  CHECK(options.placement.ranks == 2);
  CHECK(options.placement.devices == std::vector{3, 4});
  CHECK(options.cors);
  CHECK_FALSE(options.defaults.greedy);
  CHECK(accepted({"--port", "1002"}).port == 1002);
  CHECK_FALSE(accepted({"--cors=false"}).cors);
  CHECK(accepted({"--config", "/dev/null"}).model.empty());
}

TEST_CASE("a value in the config file is read as TOML says, or as typed if it has no quotes") {
  const std::pair<std::string, const char*> files[] = {{R"(model-id = "[dev] a, b [4 bit]")", "[dev] a, b [4 bit]"},
                                                       {"\xEF\xBB\xBFmodel-id = 'a#b' # caf\xE9\r\n", "a#b"},
                                                       {R"("model_id"="caf\u00e9")", "café"},
                                                       {"model-id = \"\"\"\r\na\\\r\n  b\"\"\"\r\n", "ab"},
                                                       {"serve.model-id = 'dotted'\nmodel-id = 'top'", "dotted"},
                                                       {"serve = { model-id = 'inline', port = 1 }", "inline"},
                                                       {"model-id = 3.80 # A version.", "3.80"},
                                                       {"; INI\n[default]\nmodel-id = modèle 2\ncors", "modèle 2"},
                                                       {"[serve]\ncors = on\n[chat]\n[serve]\nmodel-id = `a`", "a"}};
  for (const auto& [text, id] : files) {
    const ConfigFile file(text);
    CHECK(accepted({}).model_id == id);
  }
  for (const char* list : {"[\n  3, # First.\n  4,\n]", "3, 4", "3 4", "'3,4'", "'3', '4'"}) {
    const ConfigFile file(std::string("max-context = 32_768\ndevices = ") + list);
    CHECK(accepted({}).placement.devices == std::vector{3, 4});
    CHECK(accepted({}).cluster.memory.max_context == 32768);
  }
}

TEST_CASE("a mistake in the config file is named by its line") {
  for (const char* mistake :
       {"port = 2", "api-key = \"open", "api-key = “curly”", "api-key = 'a' b", "api-key = 'caf\xE9'",
        "api-key = ['a', 'b']", "[serve", "= 1", "devices = [1,", "tp = many", "prot = 1"}) {
    const ConfigFile file(std::string("port = 1\n\n") + mistake + "\n");
    check_refused({}, "config.toml, line 3");
  }
  const ConfigFile utf16(std::string("\xFF\xFEt\0p\0", 6));
  check_refused({}, "save it as UTF-8");
}

TEST_CASE("a key loses the space around it, and text must be UTF-8") {
  const Variable key("TANDEM_API_KEY", " secret\r\n");
  const Variable port("TANDEM_PORT", "1\r");
  CHECK(accepted({}).api_key == "secret");
  CHECK(accepted({}).port == 1);
  check_refused({"--api-key", "two\nlines"}, "line break");
  check_refused({"--prompt", "caf\xE9"}, "--prompt is not UTF-8", "run");
  const Variable blank("TANDEM_API_KEY", "\n");
  check_refused({}, "TANDEM_API_KEY: must not be empty");
}

TEST_CASE("a reply's max-tokens does not cut the text of perplexity") {
  const auto limit = [](const char* text) {
    const ConfigFile file(text);
    return accepted_by(add_perplexity_flags, {"model", "text"}, "perplexity").max_tokens.value_or(0);
  };
  const Variable variable("TANDEM_MAX_TOKENS", "7");
  CHECK(limit("max-tokens = 8") == 0);
  CHECK(limit("[perplexity]\nmax-tokens = 9") == 9);
}

TEST_CASE("a flag displaces weaker settings that it excludes, and what needs them") {
  const ConfigFile file("cache-dir = '/cache'\ncache-dir-mib = 5\n");
  CHECK(accepted({}).cluster.memory.disk_mib == 5);
  CHECK(accepted({"--no-prefix-reuse"}).cluster.cache_dir.empty());
  check_refused({"--no-prefix-reuse", "--cache-dir", "x"}, "cannot go with --cache-dir");
}

TEST_CASE("a bad setting is named with its origin") {
  check_refused({"--config", "/absent.toml"}, "cannot read the config file /absent.toml");
  const std::pair<const char*, const char*> files[] = {{"max-contxt = 5", "did you mean max-context?"},
                                                       {"[sevre]\nport = 1", "did you mean serve?"},
                                                       {"[bench]\nport = 1", "no setting port"},
                                                       {"port = 'x'", "port in /"},
                                                       {"cors = 'maybe'", "neither true nor false"}};
  for (const auto& [text, words] : files) {
    const ConfigFile file(text);
    check_refused({}, words);
  }
  const Variable ranks("TANDEM_TP", "many");
  check_refused({}, "TANDEM_TP: \"many\"");
}

TEST_CASE("the address that Kubernetes puts in TANDEM_PORT is no setting") {
  const Variable port("TANDEM_PORT", "tcp://127.0.0.1:80");
  CHECK(accepted({}).port == 8080);
}

TEST_CASE("a mistyped flag or command gets a suggestion") {
  check_refused({"--max-contxt", "5"}, "did you mean --max-context?");
  check_refused({"--prot=5"}, "did you mean --port?");
  check_refused({"--ctx-size", "5"}, "did you mean --max-context?");
  check_refused({"-np", "5"}, "did you mean --max-concurrency?");
  check_refused({"-m", "model.gguf"}, "give the model without a flag");
  check_refused({"--zzzzzz"}, "there is no flag --zzzzzz\n");
  check_refused({"one.gguf", "two.gguf"}, "\"two.gguf\" is one argument too many");
  check_refused({}, "did you mean serve?", "server");
}

TEST_CASE("every flag is in its command's help, and has a variable of its own") {
  for (const Command& command : all_commands()) {
    std::set<std::string> taken = {"TANDEM_CUDA", "TANDEM_FLAGS", "TANDEM_LAUNCH", "TANDEM_LOG", "TANDEM_TOOLCHAIN"};
    const std::string help = std::get<EarlyExit>(parse({"--help"}, command.name.c_str())).text;
    Flags flags;
    const Action owner = command.declare(flags);
    for (const Flag& flag : flags.all()) {
      CAPTURE(flag.name);
      CHECK(help.find("\n  " + flag.name) != std::string::npos);
      CHECK(taken.insert(flag.variable()).second);
    }
  }
}

TEST_CASE("chat starts its own server only for what the command line says") {
  const auto chat = [](const std::vector<const char*>& flags) { return accepted_by(add_chat_flags, flags, "chat"); };
  const Variable model("TANDEM_MODEL", "usual.gguf");
  CHECK_FALSE(chat({}).own_server);
  CHECK(chat({"other.gguf"}).own_server);
  CHECK(chat({"--tp", "1"}).own_server);
  CHECK(chat({"--url", "localhost:1/v1/"}).url == "http://localhost:1");
  check_refused({"--url", "localhost:1", "--tp", "1"}, "--tp cannot go with --url", "chat");
}

}  // namespace
}  // namespace tandem::cli
