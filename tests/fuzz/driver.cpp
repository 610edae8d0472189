// The main() of every fuzz target.
//
// Usage: TARGET [--runs N] [--seconds S] [--seed N]   mutates until either limit is reached
//        TARGET FILE...                               runs saved inputs
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <sstream>

#include "common/error.hpp"
#include "tests/fuzz/fuzz.hpp"
#include "tests/fuzz/mutator.hpp"

// With these, a sanitizer's report ends in SIGABRT, and so in save_and_die().
extern "C" const char* __asan_default_options() { return "abort_on_error=1"; }                      // NOLINT
extern "C" const char* __ubsan_default_options() { return "abort_on_error=1:print_stacktrace=1"; }  // NOLINT

namespace tandem::fuzz {
namespace {

constexpr unsigned kHangSeconds = 60;
constexpr std::size_t kPoolLimit = 512;

struct Options {
  std::uint64_t runs = std::numeric_limits<std::uint64_t>::max();
  std::chrono::seconds duration{60};
  std::uint64_t seed = 1;
  std::vector<std::string> files;
};

// What the signal handler needs.
std::string finding_path;
std::string finding_notice;
std::string_view current_input;

void save_and_die(int signal) {
  const int file = open(finding_path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
  if (write(file, current_input.data(), current_input.size()) >= 0) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, finding_notice.data(), finding_notice.size());
  }
  _exit(128 + signal);
}

void save_findings_as(const std::filesystem::path& path) {
  finding_path = std::filesystem::absolute(path);
  finding_notice = "The input that failed is in " + finding_path + "\n";
  static std::vector<char> stack(1 << 18);  // The handler must run after a stack overflow too.
  const stack_t own_stack{.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  sigaltstack(&own_stack, nullptr);
  struct sigaction action{};
  action.sa_handler = save_and_die;
  action.sa_flags = SA_ONSTACK;
  for (const int signal : {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
    struct sigaction before{};
    sigaction(signal, nullptr, &before);
    if (before.sa_handler == SIG_DFL) sigaction(signal, &action, nullptr);  // A sanitizer's handler says more.
  }
}

/// Returns why the target refused the input, or nothing if it accepted it.
std::optional<std::string> refusal_of(const std::string& input) {
  // A block of the exact size, so that AddressSanitizer sees a read past its end.
  const std::vector<char> block(input.begin(), input.end());
  current_input = {block.data(), block.size()};
  alarm(kHangSeconds);
  std::optional<std::string> refusal;
  try {
    test_one_input(current_input);
  } catch (const Error& error) {
    refusal = error.what();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "An exception other than tandem::Error: %s\n", error.what());
    std::abort();
  }
  alarm(0);
  current_input = {};
  return refusal;
}

/// The start of a refusal without its numbers, which stands for the check that made it.
std::string kind_of(std::string refusal) {
  std::erase_if(refusal, [](char c) { return c != ' ' && (c < 'a' || c > 'z'); });
  return refusal.substr(0, 96);
}

int mutate(Corpus corpus, const Options& options) {
  std::vector<std::string>& pool = corpus.seeds;
  const std::size_t seeds = pool.size();
  if (seeds == 0) throw Error("the target has no seeds");
  for (const std::string& seed : pool) {
    if (const auto refusal = refusal_of(seed)) throw Error("a seed was refused: " + *refusal);
  }
  const std::size_t size_limit = std::ranges::max(pool, {}, &std::string::size).size() + (1 << 15);

  Mutator mutator(options.seed, std::move(corpus.words));
  std::set<std::string> kinds;
  std::uint64_t runs = 0;
  std::uint64_t accepted = 0;
  const auto end = std::chrono::steady_clock::now() + options.duration;
  for (; runs < options.runs && std::chrono::steady_clock::now() < end; ++runs) {
    std::string input = mutator.next(pool, seeds);
    input.resize(std::min(input.size(), size_limit));
    const auto refusal = refusal_of(input);
    accepted += !refusal;
    // In place of coverage: later edits build on inputs that passed every check, or that reached a new one.
    const bool is_new = refusal && kinds.size() < kPoolLimit && kinds.insert(kind_of(*refusal)).second;
    if (refusal && !is_new) continue;
    if (pool.size() < seeds + kPoolLimit) {
      pool.push_back(std::move(input));
    } else {
      pool[seeds + runs % kPoolLimit] = std::move(input);
    }
  }
  std::printf("Seed %lu: %lu inputs, %lu accepted, %zu kinds of refusal, no finding.\n", options.seed, runs, accepted,
              kinds.size());
  return 0;
}

int replay(const std::vector<std::string>& files) {
  for (const std::string& path : files) {
    const std::ifstream file(path, std::ios::binary);
    if (!file) throw Error("cannot read " + path);
    std::ostringstream bytes;
    bytes << file.rdbuf();
    std::printf("%s: %s\n", path.c_str(), refusal_of(bytes.str()).value_or("accepted").c_str());
  }
  return 0;
}

Options parse(const std::vector<std::string>& words) {
  Options options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (!words[i].starts_with("--")) {
      options.files.push_back(words[i]);
      continue;
    }
    const std::string& flag = words[i];
    if (++i == words.size()) throw Error(flag + " needs a number");
    const std::uint64_t value = std::stoull(words[i]);
    if (flag == "--runs") {
      options.runs = value;
    } else if (flag == "--seconds") {
      options.duration = std::chrono::seconds(value);
    } else if (flag == "--seed") {
      options.seed = value;
    } else {
      throw Error("the flags are --runs, --seconds and --seed, not " + flag);
    }
  }
  return options;
}

}  // namespace
}  // namespace tandem::fuzz

int main(int count, char** words) {
  using namespace tandem::fuzz;
  try {
    const Options options = parse({words + 1, words + count});
    Corpus seeds_and_words = corpus();
    if (!options.files.empty()) return replay(options.files);
    save_findings_as(std::filesystem::path(words[0]).filename() += ".finding");
    return mutate(std::move(seeds_and_words), options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
