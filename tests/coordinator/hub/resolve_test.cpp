#include "coordinator/hub/resolve.hpp"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <future>
#include <sstream>

#include "common/error.hpp"
#include "coordinator/hub/default_model.hpp"
#include "tests/coordinator/hub/mock_hub.hpp"

namespace tandem::hub {
namespace {

namespace fs = std::filesystem;
using doctest::Contains;
using State = MockHub::State;

constexpr std::uint64_t kGib = 1U << 30U;
constexpr std::array kTwoCards{15 * kGib, 15 * kGib};

MockHub::File weights() {
  std::string contents;
  for (int i = 0; i < 10'000; ++i) contents += "0123456789";
  return {contents, "aca9e593cc629cbaa94cd5a07dc029424aad93e5129e5d11f8dcd2f139c16cc0"};  // By sha256sum.
}

MockHub::File empty_object() { return {"{}", "9e26dfeeb6e641a33dae4961196235bdb965b21b"}; }  // By git hash-object.

fs::path resolve_model(const std::string& model, std::span<const std::uint64_t> gpu_bytes = {}, bool update = false) {
  return ModelSource(model, gpu_bytes, update).path();
}

std::string read_file(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

/// Points stdin and stderr at a descriptor for as long as it lives.
class Streams {
 public:
  explicit Streams(int descriptor) {
    dup2(descriptor, STDIN_FILENO);
    dup2(descriptor, STDERR_FILENO);
    close(descriptor);
  }
  ~Streams() {
    dup2(stdin_, STDIN_FILENO);
    dup2(stderr_, STDERR_FILENO);
    close(stdin_);
    close(stderr_);
  }

 private:
  int stdin_ = dup(STDIN_FILENO);
  int stderr_ = dup(STDERR_FILENO);
};

/// A mock hub with one GGUF model, and an environment that knows only that hub and an empty HF_HOME.
struct Fixture {
  Fixture() {
    clearenv();
    setenv("HF_HOME", home.c_str(), 1);
    setenv("HF_ENDPOINT", (hub.url() + "/").c_str(), 1);
    fs::create_directories(home);
    hub.change([](State& state) { state.files = {{"m-Q4_K_M.gguf", weights()}}; });
  }
  ~Fixture() { fs::remove_all(home); }

  void announce_size(std::uint64_t size) {
    hub.change([&](State& state) { state.files.begin()->second.announced_size = size; });
  }

  MockHub hub;
  fs::path home = fs::temp_directory_path() / ("tandem-hub-test-" + std::to_string(getpid()));
  fs::path repository = home / "hub/models--o--r";
  fs::path snapshot = repository / "snapshots" / State().commit;
  fs::path partial = repository / "blobs" / (weights().hash + ".incomplete");
};

TEST_CASE_FIXTURE(Fixture, "local paths never reach the hub") {
  CHECK(resolve_model(home) == home);
  CHECK_THROWS_WITH_AS(resolve_model("models/absent.gguf"), Contains("no such file"), Error);
  CHECK(hub.count("GET") == 0);
}

TEST_CASE_FIXTURE(Fixture, "a GGUF lands in the standard layout, once") {
  const fs::path path = resolve_model("o/r:Q4_K_M");
  CHECK(path == snapshot / "m-Q4_K_M.gguf");
  CHECK(read_file(path) == weights().contents);
  CHECK(fs::read_symlink(path) == "../../blobs/" + weights().hash);
  CHECK(read_file(repository / "refs/main") == State().commit);

  hub.change([](State& state) { state.commit = std::string(40, 'b'); });
  CHECK(resolve_model("o/r") == repository / "snapshots" / std::string(40, 'b') / "m-Q4_K_M.gguf");
  CHECK(hub.count("/resolve/") == 1);
}

TEST_CASE_FIXTURE(Fixture, "a safetensors folder is listed across pages") {
  hub.change([](State& state) {
    state.files = {{"README.md", empty_object()},
                   {"config.json", empty_object()},
                   {"model.safetensors", weights()},
                   {"tokenizer.json", empty_object()}};
  });
  setenv("HF_HUB_CACHE", (home / "elsewhere").c_str(), 1);
  const fs::path folder = resolve_model("o/r");
  CHECK(folder == home / "elsewhere/models--o--r/snapshots" / State().commit);
  CHECK(read_file(folder / "tokenizer.json") == "{}");
  CHECK(read_file(folder / "model.safetensors") == weights().contents);
  CHECK_FALSE(fs::exists(folder / "README.md"));
}

TEST_CASE_FIXTURE(Fixture, "a drafter is downloaded, and then found in the cache") {
  CHECK_THROWS_WITH(ModelSource::drafter("o/r", false), Contains("has no DFlash2 drafter"));
  hub.change([](State& state) { state.files = {{"config.json", empty_object()}, {"model.safetensors", weights()}}; });
  CHECK(read_file(ModelSource::drafter("o/r", false) / "model.safetensors") == weights().contents);
  setenv("HF_HUB_OFFLINE", "1", 1);
  CHECK(ModelSource::drafter("o/r", false) == snapshot);
}

TEST_CASE_FIXTURE(Fixture, "a broken transfer goes on where it stopped") {
  hub.change([](State& state) { state.transfers_to_break = 2; });
  CHECK(read_file(resolve_model("o/r")) == weights().contents);
  CHECK(hub.count("Range: bytes=50000-") == 1);
  CHECK(hub.count("Range: bytes=75000-") == 1);
}

TEST_CASE_FIXTURE(Fixture, "an earlier run's download is resumed") {
  fs::create_directories(partial.parent_path());
  std::ofstream(partial) << "0123";
  SUBCASE("by a range") {}
  SUBCASE("from the start, if the server knows no ranges") {
    hub.change([](State& state) { state.ignores_ranges = true; });
  }
  CHECK(read_file(resolve_model("o/r")) == weights().contents);
  CHECK(hub.count("Range: bytes=4-") == 1);
  CHECK_FALSE(fs::exists(partial));
}

TEST_CASE_FIXTURE(Fixture, "a file with a wrong checksum is not kept") {
  hub.change([](State& state) { state.files.begin()->second.contents[7] = 'x'; });
  CHECK_THROWS_WITH_AS(resolve_model("o/r"), Contains("checksum"), Error);
  CHECK(fs::is_empty(repository / "blobs"));
  CHECK_FALSE(fs::exists(snapshot));
}

TEST_CASE_FIXTURE(Fixture, "two downloads at once fetch a file once") {
  auto other = std::async(std::launch::async, [] { return resolve_model("o/r"); });
  const fs::path path = resolve_model("o/r");
  CHECK(other.get() == path);
  CHECK(hub.count("/resolve/") == 1);
}

TEST_CASE_FIXTURE(Fixture, "the token goes to the hub and not to where it redirects") {
  MockHub storage;
  storage.change([](State& state) {
    state.files = {{"m-Q4_K_M.gguf", weights()}};
    state.transfers_to_break = 1;
  });
  hub.change([&](State& state) {
    state.required_token = "secret";
    state.redirect_files_to = storage.url();
  });
  CHECK_THROWS_WITH_AS(resolve_model("o/r"), Contains("set HF_TOKEN"), Error);
  SUBCASE("from the variable") { setenv("HF_TOKEN", "secret", 1); }
  SUBCASE("from the file") { std::ofstream(home / "token") << "secret\n"; }
  CHECK(read_file(resolve_model("o/r")) == weights().contents);
  CHECK(storage.count("Range: bytes=50000-") == 1);
  CHECK(storage.count("secret") == 0);
}

TEST_CASE_FIXTURE(Fixture, "the cache serves without the hub") {
  fs::path path;
  {
    MockHub short_lived;
    short_lived.change([](State& state) { state.files = {{"m-Q8_0.gguf", weights()}}; });
    setenv("HF_ENDPOINT", short_lived.url().c_str(), 1);
    path = resolve_model("o/r:Q8_0");
  }
  CHECK(resolve_model("o/r:Q8_0") == path);
  CHECK_THROWS_WITH_AS(resolve_model("o/r:Q4_K_M"), Contains("check the network"), Error);

  setenv("HF_ENDPOINT", hub.url().c_str(), 1);
  setenv("HF_HUB_OFFLINE", "true", 1);
  CHECK(resolve_model("o/r:Q8_0") == path);
  CHECK_THROWS_WITH_AS(resolve_model("o/r:Q4_K_M"), Contains("HF_HUB_OFFLINE"), Error);
  CHECK(hub.count("GET") == 0);
}

TEST_CASE_FIXTURE(Fixture, "a newer upload is fetched only on request, and only if it can be stored") {
  const fs::path old = resolve_model("o/r");
  hub.change([](State& state) {
    state.commit = std::string(40, 'b');
    state.files = {{"m-Q4_K_M.gguf", empty_object()}};
  });
  CHECK(resolve_model("o/r") == old);
  announce_size(fs::space(home).capacity + 1);
  CHECK(resolve_model("o/r", {}, /*update=*/true) == old);
  CHECK(hub.count("/resolve/") == 1);
  announce_size(2);
  CHECK(read_file(resolve_model("o/r", {}, /*update=*/true)) == "{}");
  CHECK(read_file(resolve_model("o/r")) == "{}");
}

TEST_CASE_FIXTURE(Fixture, "a cache that cannot take a new commit serves the old one") {
  const fs::path old = resolve_model("o/r");
  hub.change([](State& state) { state.commit = std::string(40, 'b'); });
  std::ofstream(repository / "snapshots" / std::string(40, 'b')) << "in the folder's way";
  CHECK(resolve_model("o/r") == old);
}

TEST_CASE_FIXTURE(Fixture, "a cached quant does not stand in for the one that the id names") {
  hub.change([](State& state) { state.files.emplace("m-Q8_0.gguf", empty_object()); });
  CHECK(resolve_model("o/r:Q8_0") == snapshot / "m-Q8_0.gguf");
  CHECK(resolve_model("o/r") == snapshot / "m-Q4_K_M.gguf");
}

TEST_CASE_FIXTURE(Fixture, "an MTP file and a projector are fetched on demand, and then found in the cache") {
  const fs::path model = resolve_model("o/r");
  hub.change([](State& state) {
    state.commit = std::string(40, 'b');
    state.files = {{"m-Q4_K_M.gguf", {"newer", std::string(64, 'c')}},
                   {"mmproj-F16.gguf", empty_object()},
                   {"MTP/mtp-m-Q4_0.gguf", empty_object()}};
  });
  const fs::path newer = repository / "snapshots" / std::string(40, 'b');
  for (const char* offline : {"0", "1"}) {
    setenv("HF_HUB_OFFLINE", offline, 1);
    ModelSource source("o/r");
    CHECK(source.path() == model);
    CHECK(source.projector() == newer / "mmproj-F16.gguf");
    CHECK(source.mtp_files() == std::vector{newer / "MTP/mtp-m-Q4_0.gguf"});
  }
}

TEST_CASE_FIXTURE(Fixture, "an MTP file is found beside a local model") {
  fs::create_directories(home / "MTP");
  for (const char* name : {"a-Q8_0.gguf", "b-Q8_0.gguf", "MTP/mtp-a-Q4_0.gguf"}) std::ofstream(home / name) << "GGUF";
  CHECK(ModelSource(home / "a-Q8_0.gguf").mtp_files() == std::vector{home / "MTP/mtp-a-Q4_0.gguf"});
  CHECK(ModelSource(home / "b-Q8_0.gguf").mtp_files().empty());
}

TEST_CASE_FIXTURE(Fixture, "a rate limit is waited out, unless the cache can serve or the wait is too long") {
  const auto limit = [&](const char* part, const char* header) {
    hub.change([&](State& state) { state.rate_limits[part] = std::string(header) + "\r\n"; });
  };
  limit("/revision/", "Retry-After: 7200");
  CHECK_THROWS_WITH_AS(resolve_model("o/r"), Contains("7200 s"), Error);
  limit("/resolve/", R"(RateLimit: "resolvers";r=0;t=3599)");
  CHECK_THROWS_WITH_AS(resolve_model("o/r"), Contains("3600 s"), Error);
  limit("/tree/", "Retry-After: 1");
  const fs::path path = resolve_model("o/r");
  limit("/revision/", "Retry-After: 300");
  CHECK(resolve_model("o/r") == path);
}

TEST_CASE_FIXTURE(Fixture, "nothing is fetched that cannot be stored") {
  SUBCASE("for lack of room") {
    announce_size(fs::space(home).capacity + 1);
    CHECK_THROWS_WITH_AS(resolve_model("o/r"), Contains("make room"), Error);
  }
  SUBCASE("under an unsafe name") {
    hub.change([](State& state) { state.files = {{"../m.gguf", weights()}}; });
    CHECK_THROWS_WITH_AS(resolve_model("o/r"), Contains("unsafe"), Error);
  }
  SUBCASE("in a cache that is no folder") {
    std::ofstream(home / "hub") << "a file";
    CHECK_THROWS_WITH_AS(resolve_model("o/r"), Contains("set HF_HOME"), Error);
  }
  CHECK(hub.count("/resolve/") == 0);
}

TEST_CASE("the default is the best 27B that fits") {
  const auto quant = [](std::vector<std::uint64_t> mebibytes) {
    for (std::uint64_t& size : mebibytes) size <<= 20U;
    return ModelId::parse(default_model(mebibytes).id).value().quant;
  };
  CHECK(quant({15500, 15500}) == "Q4_K_M");
  CHECK(quant({23500}) == "Q4_K_M");
  CHECK(quant({15500}) == "IQ3_S");
  CHECK(quant({31500, 8100}) == "IQ3_S");
  CHECK(quant({11500}) == "IQ2_S");
  CHECK(quant({11000}) == "IQ2_XS");
  CHECK(quant({7800}) == "PTQ1_0");
  CHECK(quant({7200}) == "PTQ1_0");
  CHECK(quant({5800}) == "Q8_0");
  CHECK(default_model({}).id == kSmallModel);
  CHECK(default_model(std::vector{15 * kGib}).reason == Contains("Q4_K_M would need 19.9 GB"));
}

TEST_CASE("a small card's default picks its file, with the MTP layer") {
  std::vector<File> files;
  for (const std::string quant : {"IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"}) {
    for (const char* ending : {".gguf", "-mtp.gguf"}) files.push_back({"Qwen3.8-27B-GSQ-RCO-" + quant + ending});
  }
  const ModelId id = ModelId::parse(default_model(std::vector{23 * kGib / 2}).id).value();
  CHECK(select_files(id, files).at(0).path == "Qwen3.8-27B-GSQ-RCO-IQ2_S-mtp.gguf");
}

TEST_CASE_FIXTURE(Fixture, "a small default is downloaded unasked, and then taken from the cache") {
  const Streams no_terminal(open("/dev/null", O_RDWR));
  hub.change([](State& state) { state.files = {{"m-Q8_0.gguf", weights()}}; });
  const fs::path path = resolve_model("");
  CHECK(resolve_model("") == path);
  CHECK(hub.count("/resolve/") == 1);
}

TEST_CASE_FIXTURE(Fixture, "a large default is downloaded only after a yes") {
  announce_size(fs::space(home).capacity + 10 * kGib);  // So that a download ends at the check for room.
  const Contains advice(("Pass " + default_model(kTwoCards).id).c_str());
  {
    const Streams no_terminal(open("/dev/null", O_RDWR));
    CHECK_THROWS_WITH_AS(resolve_model("", kTwoCards), advice, Error);
  }
  const int keyboard = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE(unlockpt(keyboard) == 0);
  const Streams terminal(open(ptsname(keyboard), O_RDWR | O_NOCTTY));
  const std::string_view answers = "what?\nn\nyes\n";
  REQUIRE(write(keyboard, answers.data(), answers.size()) == std::ssize(answers));
  CHECK_THROWS_WITH_AS(resolve_model("", kTwoCards), advice, Error);
  CHECK_THROWS_WITH_AS(resolve_model("", kTwoCards), Contains("make room"), Error);
  close(keyboard);
}

}  // namespace
}  // namespace tandem::hub
