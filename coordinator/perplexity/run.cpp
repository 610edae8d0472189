// Version 1, in little-endian 32-bit words: after the magic come the version, the windows' size and stride, the
// model's name (length, bytes) and the tokens (count, ids). Each token but the first then has its log-probability and
// its alternatives (count, then pairs of id and log-probability).
#include "coordinator/perplexity/run.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <fstream>
#include <limits>
#include <system_error>
#include <utility>

#include "common/error.hpp"
#include "common/limits.hpp"
#include "common/os/mapped_file.hpp"
#include "common/os/process.hpp"

namespace tandem::perplexity {
namespace {

constexpr std::string_view kMagic = "TANDEMPL";
constexpr int kVersion = 1;
constexpr int kMaxInt = std::numeric_limits<int>::max();

[[noreturn]] void throw_unwritable(const std::filesystem::path& path, const std::string& cause) {
  throw Error(fmt::format("cannot write {}: {}; give another --save", path.string(), cause));
}

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : file_(path), rest_(file_.text()) {
    if (!rest_.starts_with(kMagic)) throw Error(path.string() + " was not written by `tandem perplexity --save`");
    take(kMagic.size());
  }

  std::string_view take(std::size_t bytes) {
    if (bytes > rest_.size()) fail("truncated");
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }

  int integer(int least, int most) {
    const auto value = word<int>();
    if (value < least || value > most) fail("damaged");
    return value;
  }

  float logprob() {
    const auto value = word<float>();
    if (!(value < 1)) fail("damaged");  // Rounding can take a certain token just above 0.
    return value;
  }

  void expect_end() const {
    if (!rest_.empty()) fail("damaged");
  }

 private:
  template <typename Word>
  Word word() {
    Word value;
    take(sizeof(Word)).copy(reinterpret_cast<char*>(&value), sizeof(Word));
    return value;
  }

  [[noreturn]] void fail(std::string_view state) const {
    throw Error(fmt::format("{} is {}; save that run again", file_.path().string(), state));
  }

  MappedFile file_;
  std::string_view rest_;
};

}  // namespace

RunWriter::RunWriter(std::filesystem::path path)
    : path_(std::move(path)), unfinished_(fmt::format("{}.{}.unfinished", path_.string(), process_id())) {
  std::error_code ignored;
  if (std::filesystem::exists(path_, ignored)) {
    std::string start(kMagic.size(), ' ');
    std::ifstream(path_, std::ios::binary).read(start.data(), std::ssize(start));
    if (start != kMagic) throw_unwritable(path_, "it exists, and is not a saved run");
  }
  if (!std::ofstream(unfinished_)) throw_unwritable(path_, std::generic_category().message(errno));
  std::filesystem::remove(unfinished_, ignored);
}

void RunWriter::save(const Run& run) const {
  std::ofstream file(unfinished_, std::ios::binary);
  const auto put = [&](auto... words) { (file.write(reinterpret_cast<const char*>(&words), sizeof(words)), ...); };
  file << kMagic;
  put(kVersion, run.windows.size, run.windows.stride, static_cast<int>(run.model.size()));
  file << run.model;
  put(static_cast<int>(run.tokens.size()));
  for (const int token : run.tokens) put(token);
  for (const proto::Sample& score : run.scores) {
    put(score.logprob, static_cast<int>(score.top.size()));
    for (const proto::TokenLogprob& alternative : score.top) put(alternative.token, alternative.logprob);
  }
  file.close();
  std::error_code cause(file ? 0 : errno, std::generic_category());
  if (file) std::filesystem::rename(unfinished_, path_, cause);
  if (file && !cause) return;
  std::error_code ignored;
  std::filesystem::remove(unfinished_, ignored);
  throw_unwritable(path_, cause.message());
}

Run load_run(const std::filesystem::path& path) {
  Reader reader(path);
  if (const int version = reader.integer(1, kMaxInt); version != kVersion) {
    throw Error(fmt::format("{} has version {}; update Tandem, or save that run again", path.string(), version));
  }
  Run run;
  run.windows.size = reader.integer(1, kMaxInt - 1);
  run.windows.stride = reader.integer(1, run.windows.size);
  run.model = reader.take(reader.integer(0, kMaxInt));
  for (int left = reader.integer(2, kMaxInt); left > 0; --left) run.tokens.push_back(reader.integer(0, kMaxInt));
  for (std::size_t i = 1; i < run.tokens.size(); ++i) {
    proto::Sample& score = run.scores.emplace_back(proto::Sample{run.tokens[i], reader.logprob(), {}});
    score.top.resize(reader.integer(1, kMaxTopLogprobs));
    for (proto::TokenLogprob& alternative : score.top) alternative = {reader.integer(0, kMaxInt), reader.logprob()};
  }
  reader.expect_end();
  return run;
}

}  // namespace tandem::perplexity
