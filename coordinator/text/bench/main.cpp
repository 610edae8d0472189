// tandem-bench-tokenizer MODEL [TEXT_FILE...]: one thread's speed on the files, and on the worst inputs known.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "common/formats/open.hpp"
#include "common/model/model_file.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem {
namespace {

template <typename Work>
double best_seconds(const Work& work) {
  auto best = std::chrono::duration<double>::max();
  for (int run = 0; run < 3; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

void measure(const Tokenizer& tokenizer, const std::string& name, std::string text) {
  std::size_t tokens = 0;
  // One more byte makes the text new to the tokenizer, which remembers what it has encoded.
  const double seconds = best_seconds([&] { tokens = tokenizer.encode(text += '.').size(); });
  const double again = best_seconds([&] { tokens = tokenizer.encode(text).size(); });
  fmt::print("{:<28}{:>10} bytes{:>10} tokens{:>9.1f} ms{:>7.2f} M tokens/s{:>9.1f} ms again\n", name, text.size(),
             tokens, seconds * 1e3, static_cast<double>(tokens) / seconds / 1e6, again * 1e3);
}

std::string read_file(const std::string& path) {
  std::ostringstream text;
  if (!(text << std::ifstream(path).rdbuf())) throw Error("cannot read " + path);
  return text.str();
}

void run(const std::string& model, const std::vector<std::string>& files) {
  const TextAssets assets = open_model(model)->text_assets();
  const double seconds = best_seconds([&] { const Tokenizer built(assets); });
  fmt::print("{} tokens and {} merges, built in {:.0f} ms\n", assets.tokens.size(), assets.merges.size(),
             seconds * 1e3);

  const Tokenizer tokenizer(assets);
  for (const std::string& file : files) measure(tokenizer, std::filesystem::path(file).filename(), read_file(file));
  for (const auto& [name, unit] : {std::pair{"one word", "tokenizer"}, {"spaces", " "}, {"marks", "\u0301\u0323"}}) {
    for (const std::size_t megabytes : {1, 4}) {
      std::string text;
      while (text.size() < megabytes * 1'000'000) text += unit;
      measure(tokenizer, name, text);
    }
  }
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) try {
  if (argc < 2) throw tandem::Error("usage: tandem-bench-tokenizer MODEL [TEXT_FILE...]");
  tandem::run(argv[1], {argv + 2, argv + argc});
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
